import { execFile } from 'node:child_process'
import { readdirSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { promisify } from 'node:util'
import { scratchFolder } from '@tiercel/testbed'
import { expect, test } from 'vitest'
import { leastRefillSeconds } from './overload/avalanche.js'
import { judge } from './pressure/result.js'
import { takeTurns, warmUp } from './speed/rounds.js'
import { tablesOf } from './speed/tables.js'
import { variedInputs } from './speed/varied.js'
import { leastQueries } from './sql/requests.js'
import { peakOutstanding, recoveredAfter } from './trouble.js'
import { range } from './workload.js'

const run = async (program, ...args) =>
  (
    await promisify(execFile)(process.execPath, [
      '--import',
      'tsx',
      join(import.meta.dirname, program),
      ...args,
    ])
  ).stdout

test('the speed benchmark delays each round trip, and names the fastest peer', {
  timeout: 120_000,
}, async () => {
  const out = scratchFolder('speed')
  const flags = 'latency --match ^Redis --only Tiercel|node-redis|no.auto --latency 20 --rounds 1 --ms 10'
  await run('speed/main.ts', ...flags.split(' '), '--out', out)
  const tables = readFileSync(join(out, readdirSync(out)[0]), 'utf8')
  const row = /\| Redis hit \| 1 \| (\S+) \| (\S+) \| (\S+) \| [\d.]+x \| (?:node-redis|layered-loader) \|/
  expect(Math.max(...row.exec(tables).slice(1))).toBeLessThanOrEqual(1000 / 20)
})

test('a peer that is far behind stops early, and each library shows its best configuration', async () => {
  const rates = { Tiercel: 300, peer: 100, 'peer, tuned': 200, close: 190 }
  const runners = Object.entries(rates).map(([name, rate]) => ({
    name,
    rounds: [],
    worker: { ask: async () => ({ rate, operations: rate }) },
  }))
  let seconds = 0
  await takeTurns(runners, 15, 100, async () => (seconds += 0.0057))
  expect(runners.map(({ rounds }) => rounds.length)).toEqual([8, 3, 8, 8])
  const [speed, cpu] = tablesOf([{ entry: { name: 'hit', callers: 1 }, runners }])
  expect(speed).toContain('| hit | 1 | 300 | 200 | 190 | 1.50x | peer |')
  expect(cpu).toContain('| hit | 1 | 19 | 28.5 | 30 |')
})

test('a warm-up ends once the rate is level, but not after only a few calls', async () => {
  const roundsOf = async (rateIn) => {
    let round = 0
    await warmUp({ ask: async () => ({ rate: rateIn(++round), operations: rateIn(round) / 10 }) }, 100)
    return round
  }
  expect(await roundsOf(() => 1e6)).toBe(10)
  expect(await roundsOf((round) => 1e6 * Math.min(round, 8))).toBe(11)
  expect(await roundsOf(() => 4000)).toBe(13)
})

test('a seed decides the varied keys and rows', () => {
  const sample = (seed) => {
    const { key, row } = variedInputs(seed)
    return range(50).map((n) => row(key(n), n))
  }
  expect(sample(1)).toEqual(sample(1))
  expect(Object.keys(sample(1)[0])).not.toEqual(Object.keys(sample(2)[0]))
  expect(new Set(sample(1).map(({ id }) => id)).size).toBe(50)
})

test('the pressure benchmark counts in the database, and writes its report', {
  timeout: 180_000,
}, async () => {
  const out = scratchFolder('pressure')
  await run(
    'pressure/main.ts',
    ...'--scenario cold --seconds 0.25 --rate 400 --processes 1 --only ^no|node-redis|Tiercel$ --out'.split(
      ' ',
    ),
    out,
  )
  const { results } = JSON.parse(readFileSync(join(out, 'pressure.json'), 'utf8'))
  expect(results.map(({ reads }) => reads)).toEqual(Array(3).fill(100))
  expect([results[0].queries, results.at(-1).queries]).toEqual([100, results.at(-1).leastQueries])
  expect(readFileSync(join(out, 'pressure.html'), 'utf8').match(/<polyline/g)).toHaveLength(3)
})

test('the pressure benchmark counts the queries of an ORM', { timeout: 120_000 }, async () => {
  const out = scratchFolder('pressure')
  const flags = '--scenario orm --seconds 0.2 --rate 200 --processes 1 --rows 50 --only'.split(' ')
  await run('pressure/main.ts', ...flags, 'Drizzle, no cache|TypeORM, Tiercel', '--out', out)
  const [bare, cached] = JSON.parse(readFileSync(join(out, 'pressure.json'), 'utf8')).results
  expect([bare.queries, bare.failed, cached.failed]).toEqual([bare.reads, 0, 0])
  expect(cached.queries).toBeLessThan(cached.reads / 2)
})

test('the SQL benchmark prints the share of reads that each run kept', { timeout: 120_000 }, async () => {
  const table = await run('sql/main.ts', ...'--database postgres --rows 100 --requests 300'.split(' '))
  expect(table.match(/\| PostgreSQL \| \w+ \| \w+ \| [1-9]\d\.\d% \| \d+ \| \d+ \| 0 \|/g)).toHaveLength(4)
})

test('shadow mode finds the stale pages of the shop, and nothing else', { timeout: 120_000 }, async () => {
  const table = await run('shadow/main.ts', ...'--seconds 10 --rate 100 --renames 10'.split(' '))
  expect(table).toMatch(/\| pages( \| [\d.%]+){3} \| [1-9]\d* \|\n\| products( \| [\d.%]+){3} \| 0 \|/)
})

test('a read needs a query only if it is the first, or its answer has changed', () => {
  const reads = [
    ['product', 1],
    ['product', 2],
    ['list', 0],
  ]
  const after = (write) =>
    leastQueries(
      [
        [1, 0, 10],
        [2, 1, 20],
      ],
      [...reads, write, ...reads],
    ) - reads.length
  expect(
    [
      ['sell', 1],
      ['reprice', 5, 2],
      ['add', 3, 0, 5],
      ['add', 3, 1, 5],
      ['remove', 1],
    ].map(after),
  ).toEqual([2, 1, 1, 0, 2])
})

test('a read is stale by the time since its version was replaced', () => {
  const reads = [50, 600, 1600].map((at) => [7, 1, at, at, at + 2])
  const log = {
    reads: [...reads, [7, 2, 1700, 1700, 1702]],
    commits: [[7, 2, 0]],
    failed: [],
    hits: undefined,
  }
  expect(judge([log])).toMatchObject({ staleBy100Ms: 2, staleBy1s: 1, leastQueries: 1, p50Ms: 2 })
})

test('the overload benchmark compares the default limit with a fixed one', { timeout: 120_000 }, async () => {
  const flags = '--source fixed --instances 1 --limits 8 --seconds 1'.split(' ')
  const table = await run('overload/main.ts', 'throughput', ...flags)
  expect(table).toMatch(/\| fixed pool \| 1 \| \d+ \| \d+ \| 8 \| [\d.]+x \|/)
})

test('a query is outstanding until it settles', () => {
  const queries = [
    [0, Number.POSITIVE_INFINITY],
    [1, 3],
    [3, 6],
    [4, 5],
    [7, 8],
  ]
  expect(peakOutstanding(queries)).toBe(3)
})

test('reads have recovered after the last bad one, unless the run ended too soon to tell', () => {
  const after = (isBad, tolerated) =>
    recoveredAfter(
      range(10_000).map((at) => [at, isBad(at)]),
      [0, 10_000],
      tolerated,
    )
  expect(after(() => false)).toBe(0)
  expect(after((at) => at < 2000 || at === 6200)).toBe(6.5)
  expect(after((at) => at < 2000 || at === 6200, 0.1)).toBe(2)
  expect(after((at) => at === 9200)).toBe(Number.POSITIVE_INFINITY)
})

test('the least refill of keys that are all read is their number over the capacity', () => {
  expect(leastRefillSeconds(20_000, 0, 1000, 100)).toBeCloseTo(200, 0)
})
