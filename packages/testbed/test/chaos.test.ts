import { checkHistory, describeViolation, runChaos, TOPOLOGIES } from '@tiercel/testbed'
import { expect, test } from 'vitest'

test.each(TOPOLOGIES)('a short chaos run on %s breaks no promise', { timeout: 240_000 }, async (topology) => {
  const { operations, shop, hits, violations } = await runChaos({ topology, seed: 1, faults: 15 })
  expect(violations.map(describeViolation)).toEqual([])
  expect(operations).toBeGreaterThan(1000)
  expect(Math.min(shop.sales, shop.puts)).toBeGreaterThan(50)
  for (const tier of ['local', 'redis'])
    expect(hits.reduce((sum, each) => sum + each[tier], 0)).toBeGreaterThan(200)
})

test('a run goes on for its operations, and counts its failovers', { timeout: 120_000 }, async () => {
  const only = ['crash with a lagging replica', 'closed around a failover']
  const result = await runChaos({ topology: 'standalone', seed: 1, faults: 0, operations: 5000, only })
  expect(result.violations.map(describeViolation)).toEqual([])
  expect(result.operations).toBeGreaterThanOrEqual(5000)
  expect(result.faults.length).toBeGreaterThan(0)
  expect(result.failovers.reduce((sum, { total }) => sum + total, 0)).toBe(result.faults.length)
})

test('an unknown fault is refused', async () => {
  const run = runChaos({ topology: 'standalone', seed: 1, faults: 1, only: ['crush'] })
  await expect(run).rejects.toThrow(/No fault is named "crush"; use .*crash/)
})

const write = (process, end, version) => ({ kind: 'write', key: 'k', process, start: end - 1, end, version })
const read = (process, start, version) => ({
  kind: 'read',
  key: 'k',
  process,
  start,
  end: start + 1,
  version,
})
const page = (process, start, version) => ({
  ...read(process, start),
  kind: 'derived read',
  versions: [
    ['other', 7],
    ['k', version],
  ],
})
const abandoned = (end, version) => ({ ...write('C', end, version), kind: 'abandoned' })
const drained = (process, end) => ({ kind: 'drained', process, start: end, end })
const deposed = { kind: 'fault', process: 'Redis', start: 0, end: 500, excuses: 'deposed' }

test.each([
  ['an old read within maxStaleness', false, [write('A', 10, 1), drained('A', 10), read('B', 109, 0)], []],
  ['an old read past it', false, [write('A', 10, 1), drained('A', 10), read('B', 111, 0)], [/bounded/]],
  ['one on a deposed primary', false, [write('A', 10, 1), drained('A', 10), read('B', 111, 0), deposed], []],
  [
    "the writer's own old read",
    false,
    [write('A', 10, 1), read('A', 11, 0), drained('A', 50)],
    [/your writes/],
  ],
  ['an invalidation that is never delivered', false, [write('A', 10, 1), read('A', 11, 1)], [/no lost/]],
  ['a strong read during a write', true, [read('B', 9.5, 0), write('A', 10, 1), drained('A', 10)], []],
  [
    'a strong read after it',
    true,
    [write('A', 10, 1), drained('A', 10), read('B', 11, 0)],
    [/earlier write/],
  ],
  ['a strong read that goes back', true, [read('A', 0, 1), read('B', 2, 0)], [/never go back/]],
  ['a page with a new row', false, [write('A', 10, 1), drained('A', 10), page('B', 111, 1)], []],
  ['a page with an old row', false, [write('A', 10, 1), drained('A', 10), page('B', 111, 0)], [/bounded/]],
  ['a strong page behind a read of its row', true, [read('A', 0, 1), page('B', 2, 0)], [/never go back/]],
  ['an old read just after a dead writer has committed', false, [abandoned(10, 1), read('B', 109, 0)], []],
  ['one past maxStaleness', false, [abandoned(10, 1), read('B', 111, 0)], [/survives its writer/]],
  [
    'a strong read after a queued invalidation',
    true,
    [{ ...write('A', 10, 1), isQueued: true }, drained('A', 50), read('B', 11, 0)],
    [],
  ],
])('the checker judges %s', (_name, isStrong, history, rules) => {
  const violations = checkHistory(history, { maxStaleness: 100, isStrong: () => isStrong, survivors: ['A'] })
  expect(violations.map(({ rule }) => rule)).toEqual(rules.map((rule) => expect.stringMatching(rule)))
})

const at = (time, event) => ({ process: 'A', start: time, end: time + 1, ...event })
const orders = (count) => Array.from({ length: count }, () => at(10, { kind: 'order', key: 'stock/1' }))
const sales = (count, process = 'A') =>
  orders(count).flatMap((order) => [
    { ...order, process },
    { ...order, process, kind: 'answer', isSold: true },
  ])
const left = (value, restock) => at(20, { kind: 'stored', key: 'stock/1', value, restock })
const put = (value, isConfirmed = true) => at(value, { kind: 'put', key: 'drafts/1', value, isConfirmed })
const row = (value, sequence) => at(20, { kind: 'stored', key: 'drafts/1', value, sequence })
const fault = (hazards) => ({ kind: 'fault', process: 'Redis', start: 0, end: 30, ...hazards })
const [restart, freeze] = [fault({ mayLoseWrites: true }), fault({ mayStallFlush: true })]
const loss = (of) => at(40, { kind: 'loss', of })
const doubleCount = at(20, { kind: 'double count' })
const later = (event) => ({ ...event, start: event.start + 60_000, end: event.end + 60_000 })

test.each([
  ['a sale of its stock of 50 and a restock', [...sales(55), left(55, 5), left(0)], undefined],
  ['one sale too many', [...sales(51), left(0), restart], /oversells/],
  ['one after a reported loss', [...sales(51), left(0), restart, loss('stock')], undefined],
  ["one after another's loss", [...sales(51), left(0), restart, loss('drafts')], /oversells/],
  ['one long before a loss', [...sales(51), left(0), later(restart), later(loss('stock'))], /oversells/],
  ['one whose witness has died', [...sales(51, 'B'), left(0), restart], undefined],
  ['a restock that was overwritten', [...sales(10), left(55, 5), left(40)], /exact/],
  ['one with a reported double count', [...sales(10), left(55, 5), left(40), doubleCount], undefined],
  ['too much left, even with that', [...sales(10), left(55, 5), left(46), doubleCount], /exact/],
  ['a sale that was never flushed', [...sales(10), left(41)], /exact/],
  ['an order without an answer', [...sales(10), ...orders(1), left(39)], undefined],
  ['a loss without a cause', [freeze, loss('stock')], /without a cause/],
  ['a confirmed put that is missing', [put(1), put(2), row(1)], /last confirmed put/],
  ['a rejected put that is missing', [put(1), put(2, false), row(1)], undefined],
  [
    'a row that goes back, even with a loss',
    [put(1), put(2), row(2), row(1), restart, loss('drafts')],
    /goes back/,
  ],
  ['a stalled flush that nothing refuses', [put(1), put(2), row(2), row(1), freeze], undefined],
  ['one with a higher sequence', [put(1), put(2), row(2, 7), row(1, 8), freeze], /goes back/],
])('the checker judges %s', (_name, history, rule) => {
  const violations = checkHistory(history, { maxStaleness: 100, isStrong: () => false, survivors: ['A'] })
  expect(violations.map(({ rule }) => rule)).toEqual(rule ? [expect.stringMatching(rule)] : [])
})
