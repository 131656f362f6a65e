import { RedisUnavailableError, UnconfirmedWriteError } from 'tiercel'
import { describe, expect, test } from 'vitest'
import { eventually, useFleet } from './support/fleet.js'
import { gate, manualClock, table } from './support/source.js'

// Under a hold-off, an old entry could end by itself.
const fleet = useFleet('standalone', { defaults: { doubleDelete: 0 } })

const MARKS = [
  ['changed.tag', (changed) => changed.tag('all')],
  ['changed.clear', (changed, cache) => changed.clear(cache)],
]

/** A write that has placed its marker through a relay, and stays open until `end`. */
async function beginWrite(mark, policy) {
  const { relay, tiercel } = await fleet.relayed()
  const cache = tiercel.cache('rows', policy)
  const [marked, ended] = [gate(), gate()]
  const write = tiercel.invalidateAfter((changed) =>
    mark(changed, cache)
      .then(marked.open)
      .then(() => ended.opened),
  )
  await marked.opened
  return { relay, end: () => ended.open() ?? write }
}

describe.each(MARKS)('%s', (_name, mark) => {
  test('nothing that is loaded under the marker outlives a writer that dies after its commit', async () => {
    const source = table({ 1: 'old' })
    const policy = { loader: source.loader, tags: () => ['all'], maxStaleness: 100 }
    const [reader, other] = await fleet.caches(2, 'rows', policy)
    await reader.get(1)
    const { relay } = await beginWrite(mark, policy)
    await eventually(() => expect(reader.peek(1)).toBeUndefined())
    expect(await reader.getEntry(1)).toMatchObject({
      value: 'old',
      remainingMs: expect.toSatisfy((ms) => ms <= 100),
    })
    expect([await other.getIfPresent(1), await other.set(2, 'brought')]).toEqual([undefined, 'skipped'])
    source.set(1, 'new')
    relay.cut()
    await eventually(async () => expect(await reader.get(1)).toBe('new'), 2000)
  })

  test('entries are cached again once the last of two writers has ended', async () => {
    const policy = { loader: () => 'row', tags: () => ['all'], maxSize: 0 }
    const [first, second] = [await beginWrite(mark, policy), await beginWrite(mark, policy)]
    const [reader] = await fleet.caches(1, 'rows', policy)
    const isCached = () => reader.get(1).then(() => reader.getIfPresent(1))
    await first.end()
    expect(await isCached()).toBeUndefined()
    await second.end()
    await eventually(async () => expect(await isCached()).toBe('row'), 2000)
  })
})

test('a marker is renewed while its write runs, lapses with its writer, and still refuses a load from under it', async () => {
  const source = table({ 1: 'old', 2: 'old' })
  const policy = { loader: source.loader, tags: () => ['all'], maxSize: 0 }
  const [reader] = await fleet.caches(1, 'rows', policy)
  const { relay } = await beginWrite(MARKS[0][1], policy)
  const marker = () => fleet.client.hget(`{${fleet.namespace}}:epoch`, 'marked:tall')
  const first = await marker()
  await eventually(async () => expect(await marker()).not.toBe(first))
  relay.cut()
  await reader.get(2)
  const hold = source.hold()
  const slow = reader.get(1)
  await hold.read
  source.set(1, 'new')
  await eventually(async () => expect(await reader.get(2).then(() => reader.getIfPresent(2))).toBe('old'))
  hold.release()
  expect([await slow, await reader.get(1)]).toEqual(['old', 'new'])
}, 20_000)

test('many calls of changed.tag that nobody awaits are one marker, and are invalidated at the end', async () => {
  const [cache] = await fleet.caches(1, 'rows', { loader: () => 'row', tags: (_row, key) => [`row:${key}`] })
  await cache.get(7)
  const serial = async () => Number((await fleet.client.get(`{${fleet.namespace}}:probe`)).split(' ')[1])
  const before = await serial()
  await cache.tiercel.invalidateAfter((changed) => {
    for (let row = 0; row < 100; row++) changed.tag(`row:${row}`)
  })
  expect([(await serial()) - before, await cache.getIfPresent(7)]).toEqual([2, undefined])
  expect(String(await fleet.client.hkeys(`{${fleet.namespace}}:epoch`))).not.toContain('marked:')
})

describe('on a strong cache', () => {
  const strong = (source) => ({
    loader: source.loader,
    tags: () => ['all'],
    consistency: 'strong',
    maxStaleness: 300,
  })

  test.each([
    ['invalidateTag', (cache) => cache.tiercel.invalidateTag('all')],
    ['clear', (cache) => cache.clear()],
  ])(
    '%s waits for a reader that hears late, though its caller knows of no strong cache',
    async (_name, invalidate) => {
      const source = table({ 1: 0 })
      const { relay, tiercel } = await fleet.relayed()
      const reader = tiercel.cache('rows', strong(source))
      const [writer] = await fleet.caches(1, 'rows', {})
      relay.subscriber.delay(30, 'replies')
      for (let row = 1; row <= 4; row++) {
        await eventually(async () => expect(await reader.getEntry(1)).toMatchObject({ tier: 'local' }))
        source.set(1, row)
        await invalidate(writer)
        expect(await reader.get(1)).toBe(row)
      }
    },
  )

  test('a reader that is not registered asks about tags at each read', async () => {
    const source = table({ 1: 'old' })
    const clock = manualClock()
    const { relay, tiercel } = await fleet.relayed({ clock })
    const reader = tiercel.cache('rows', strong(source))
    const [writer] = await fleet.caches(1, 'rows', strong(source))
    await reader.get(1)
    // Its heartbeats and the invalidation's message are lost, and its latest sync is recent.
    relay.subscriber.silence()
    relay.commands.hold('requests', { from: /beat/ })
    clock.advance(1000)
    relay.commands.release()
    await reader.get(1)
    relay.commands.hold('requests')
    source.set(1, 'new')
    await writer.tiercel.invalidateTag('all')
    clock.advance(1)
    const read = reader.get(1)
    relay.commands.release()
    expect(await read).toBe('new')
  })

  test('a read that joins a load under a marker is not given what that load read before it came', async () => {
    const source = table({ 1: 'old' })
    const [reader] = await fleet.caches(1, 'rows', strong(source))
    await reader.get(0)
    const { end } = await beginWrite(MARKS[0][1], strong(source))
    const hold = source.hold()
    const first = reader.get(1)
    await hold.read
    source.set(1, 'new')
    const second = reader.get(1)
    hold.release()
    expect([await first, await second, reader.peek(1)]).toEqual(['old', 'new', undefined])
    await end()
  })

  test('without Redis a write is refused before it runs, unless its marker is not awaited, and is unconfirmed after', async () => {
    const { relay, tiercel } = await fleet.relayed({ redisTimeout: 200 })
    tiercel.cache('rows', strong(table()))
    const unconfirmed = tiercel.invalidateAfter((changed) => changed.tag('all').then(() => relay.cut()))
    await expect(unconfirmed).rejects.toThrow(UnconfirmedWriteError)
    await expect(tiercel.invalidateAfter((changed) => changed.tag('all'))).rejects.toThrow(
      RedisUnavailableError,
    )
    expect(await tiercel.invalidateAfter((changed) => void changed.tag('all'))).toBeUndefined()
  }, 20_000)
})
