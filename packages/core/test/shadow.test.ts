import { AsyncLocalStorage } from 'node:async_hooks'
import { setTimeout as sleep } from 'node:timers/promises'
import { bloomFilter } from 'tiercel'
import { describe, expect, test } from 'vitest'
import { bothStores, eventually, useFleet } from './support/fleet.js'
import { manualClock, range, table } from './support/source.js'

// A difference is then judged after 200 ms.
const fleet = useFleet('standalone', { defaults: { doubleDelete: 0 } })
const SHADOW = { mode: 'shadow', maxStaleness: 200, doubleDelete: 0 }
const VERDICT = 300

function staleEvents(tiercel) {
  const events = []
  tiercel.on('stale', (event) => events.push(event))
  return events
}

describe.each(bothStores(fleet))('%s', (name, instance) => {
  test('each read asks the source once, and is answered by it', async () => {
    const source = table({ 1: 'a', 2: 'b' })
    const cache = (await instance()).cache('rows', { ...SHADOW, loader: source.loader })
    expect([await cache.get(1), await cache.get(1), await cache.getMany([1, 2, 3])]).toEqual([
      'a',
      'a',
      ['a', 'b', undefined],
    ])
    source.set(1, 'new')
    expect(await cache.getEntry(1)).toMatchObject({ value: 'new', tier: 'source' })
    expect([cache.peek(2), await cache.getIfPresent(2), source.loads]).toEqual([undefined, undefined, 6])
    const shadow = { requests: 7, wouldHit: 4 }
    expect(cache.stats()).toMatchObject({ requests: 7, misses: 7, loads: 6, sourceOffload: 0, shadow })
    expect(cache.tiercel.stats().shadow).toMatchObject(shadow)
    cache.resetStats()
    expect(cache.stats().shadow).toEqual({ requests: 0, wouldHit: 0, wouldBeStale: 0 })
  })

  test.each([
    ['its codec', { price: () => 1 }, {}, /is a function/],
    ['its policy', { id: 1 }, { tags: (row) => [row.shop.id] }, /undefined/],
  ])('a value that %s refuses is reported, and still answers the read', async (_by, row, policy, cause) => {
    const tiercel = await instance()
    const cache = tiercel.cache('rows', { ...SHADOW, ...policy, loader: () => row })
    expect(await cache.get(1)).toBe(row)
    expect(await cache.getMany([1, 2])).toEqual([row, row])
    expect([Object.isFrozen(row), cache.stats().shadow.wouldHit]).toEqual([false, 0])
    expect(tiercel.errors[0].message).toMatch(cause)
    cache.setMode('normal')
    await expect(cache.get(1)).rejects.toThrow(cause)
  })

  test('a read that would have shared a load runs its own, and sees a write made meanwhile', async () => {
    const source = table({ 1: 'old' })
    const cache = (await instance()).cache('rows', { ...SHADOW, loader: source.loader })
    const held = source.hold()
    const first = cache.get(1)
    await held.read
    source.set(1, 'new')
    expect(await cache.get(1)).toBe('new')
    held.release()
    expect([await first, cache.stats().shadow.wouldHit]).toEqual(['old', 1])
  })

  test('a write that does not invalidate is reported once, and every read of it is counted', async () => {
    const source = table({ 1: 'old', 2: 'same' })
    const tiercel = await instance()
    const events = staleEvents(tiercel)
    const cache = tiercel.cache('rows', { ...SHADOW, loader: source.loader })
    await cache.getMany([1, 2])
    source.set(1, 'new')
    await cache.getMany([1, 2])
    await cache.get(1)
    await eventually(() => expect(cache.stats().shadow.wouldBeStale).toBe(2))
    await cache.get(1)
    expect(cache.stats().shadow.wouldBeStale).toBe(3)
    expect(events).toEqual([{ cache: 'rows', key: 1, tier: 'local', foundBy: 'shadow', repaired: false }])
    expect(tiercel.lines).toEqual([expect.stringContaining('some write does not invalidate it')])
  })

  test.each([
    ['its key', (cache) => cache.invalidate(1)],
    ['its tag', (cache) => cache.tiercel.invalidateTag('all')],
    ['its cache', (cache) => cache.clear()],
  ])('a write in flight is not blamed when it goes on to invalidate %s', async (_what, invalidate) => {
    const source = table({ 1: 'old' })
    const cache = (await instance()).cache('rows', { ...SHADOW, loader: source.loader, tags: () => ['all'] })
    await cache.get(1)
    source.set(1, 'new')
    expect(await cache.get(1)).toBe('new')
    await invalidate(cache)
    await sleep(VERDICT)
    expect(cache.stats().shadow).toEqual({ requests: 2, wouldHit: 1, wouldBeStale: 0 })
  })

  test('nor is one that invalidates before its commit, which the hold-off covers', async () => {
    const source = table({ 1: 'old' })
    const cache = (await instance()).cache('rows', { ...SHADOW, loader: source.loader, doubleDelete: 200 })
    await cache.invalidate(1)
    await cache.get(1)
    source.set(1, 'new')
    expect(await cache.get(1)).toBe('new')
    await sleep(200 + VERDICT)
    expect(cache.stats().shadow.wouldBeStale).toBe(0)
  })

  test('a value that its loader keeps from the cache is not compared', async () => {
    const loader = (_id, { skipCache }) => skipCache() ?? 'private'
    const cache = (await instance()).cache('rows', { ...SHADOW, loader })
    await cache.set(1, 'public')
    expect(await cache.get(1)).toBe('private')
    await sleep(VERDICT)
    expect(cache.stats().shadow.wouldBeStale).toBe(0)
  })

  test('turned on, it is warm, and serves nothing that it found stale', async () => {
    const source = table({ 1: 'old', 2: 'same' })
    const cache = (await instance()).cache('rows', { ...SHADOW, loader: source.loader })
    await cache.getMany([1, 2])
    source.set(1, 'new')
    await cache.get(1)
    cache.setMode('normal')
    expect([await cache.getEntry(1), await cache.getEntry(2)]).toMatchObject([
      { value: 'new' },
      { tier: 'local' },
    ])
    expect(cache.policy.mode).toBe('normal')
  })

  test('nor what it finds stale just after it was turned on', async () => {
    const source = table({ 1: 'old' })
    const cache = (await instance()).cache('rows', { ...SHADOW, loader: source.loader })
    await cache.warm([1])
    source.set(1, 'new')
    const held = source.hold()
    const read = cache.get(1)
    await held.read
    cache.setMode('normal')
    held.release()
    expect([await read, await cache.get(1)]).toEqual(['new', 'new'])
  })

  test('an entry that is due for a refresh is replaced by the load of the read that finds it', async () => {
    const clock = manualClock()
    const source = table({ 1: 'old' })
    const policy = { ...SHADOW, loader: source.loader, refreshAfterWrite: 200, maxStaleness: '1m' }
    const cache = (await instance({ clock })).cache('rows', policy)
    await cache.get(1)
    source.set(1, 'new')
    clock.advance(250)
    await sleep(250)
    expect([await cache.get(1), await cache.get(1)]).toEqual(['new', 'new'])
    await sleep(50)
    expect([source.loads, cache.stats().shadow.wouldHit]).toEqual([3, 1])
  })

  test("the source's error is the caller's, whatever the cache holds", async () => {
    const clock = manualClock()
    let isUp = true
    const loader = () => (isUp ? 'row' : Promise.reject(new Error('down')))
    const policy = { ...SHADOW, loader, expireAfterWrite: 100, staleIfError: '1m', maxStaleness: '1m' }
    const cache = (await instance({ clock })).cache('rows', policy)
    await cache.get(1)
    isUp = false
    await expect(cache.get(1)).rejects.toThrow('down')
    clock.advance(150)
    await expect(cache.get(1)).rejects.toThrow('down')
  })

  test('nested caches count only the reads that would be made with both on', async () => {
    const source = table({ 1: 'old' })
    const tiercel = await instance()
    const rows = tiercel.cache('rows', { ...SHADOW, loader: source.loader })
    const pages = tiercel.cache('pages', { ...SHADOW, loader: async () => `page of ${await rows.get(1)}` })
    await rows.get(1)
    for (const _ of range(3)) await pages.get('home')
    source.set(1, 'new')
    await rows.invalidate(1)
    expect([await pages.get('home'), await pages.get('home')]).toEqual(['page of new', 'page of new'])
    expect(pages.stats().shadow).toEqual({ requests: 5, wouldHit: 3, wouldBeStale: 0 })
    expect([rows.stats().shadow, source.loads]).toEqual([{ requests: 3, wouldHit: 1, wouldBeStale: 0 }, 6])
  })

  test.each([10, 0])('a stale row under a page is found and ended too, with maxSize %d', async (maxSize) => {
    const source = table({ 1: 'old' })
    const tiercel = await instance()
    const events = staleEvents(tiercel)
    const size = { maxSize: name === 'with Redis' ? maxSize : 10 }
    const rows = tiercel.cache('rows', { ...SHADOW, ...size, loader: source.loader })
    const pages = tiercel.cache('pages', { ...SHADOW, loader: () => rows.get(1) })
    await pages.warm(['home'])
    source.set(1, 'new')
    await pages.get('home')
    await eventually(() => expect(events.map(({ cache }) => cache)).toEqual(['rows', 'pages']), 2000)
    expect([rows.stats().shadow, rows.advice().reads, source.loads]).toEqual([
      { requests: 1, wouldHit: 0, wouldBeStale: 0 },
      1,
      2,
    ])
    for (const cache of [pages, rows]) cache.setMode('normal')
    expect(await pages.get('home')).toBe('new')
  })

  test('a cache that is on follows the rows that it reads from one in shadow', async () => {
    const source = table({ 1: 'old' })
    const tiercel = await instance()
    const rows = tiercel.cache('rows', { ...SHADOW, loader: source.loader })
    const pages = tiercel.cache('pages', { loader: () => rows.get(1) })
    await rows.get(1)
    await pages.get('home')
    expect(await pages.getEntry('home')).toMatchObject({ tier: 'local' })
    source.set(1, 'new')
    await rows.invalidate(1)
    expect(await pages.get('home')).toBe('new')
  })

  test('a row that the filter would have hidden is found, and reported', async () => {
    const source = table({ 1: 'a' })
    const filter = bloomFilter({ capacity: 100, keys: () => [1] })
    const cache = (await instance()).cache('rows', { ...SHADOW, loader: source.loader, filter })
    await cache.filter.rebuild()
    source.set(2, 'b')
    expect([await cache.get(2), await cache.get(3)]).toEqual(['b', undefined])
    await eventually(() =>
      expect(cache.stats().shadow).toEqual({ requests: 2, wouldHit: 2, wouldBeStale: 1 }),
    )
  })

  test('a loader that reads its own key is still a cycle', async () => {
    const cache = (await instance()).cache('rows', { ...SHADOW, loader: (id) => cache.get(id) })
    await cache.set(1, 'held')
    await expect(cache.get(1)).rejects.toMatchObject({ name: 'CycleError' })
  })
})

test("a hit in Redis counts, and its load runs in its caller's context", async () => {
  const request = new AsyncLocalStorage()
  const seen = []
  const loader = () => seen.push(request.getStore()) && 'row'
  const [a, b] = await fleet.caches(2, 'rows', { ...SHADOW, loader })
  await request.run('first', () => a.get(1))
  await eventually(async () => expect((await a.explain(1)).redis.state).toBe('fresh'))
  await request.run('second', () => b.get(1))
  expect([seen, b.stats().shadow.wouldHit]).toEqual([['first', 'second'], 1])
})

test('a getMany is one query, whichever tiers would have answered', async () => {
  const batches = []
  const batchLoader = (ids) => batches.push(ids.toSorted()) && new Map(ids.map((id) => [id, id]))
  const [a, b] = await fleet.caches(2, 'rows', { ...SHADOW, batchLoader })
  await a.warm([1])
  await b.warm([2])
  expect(await a.getMany([1, 2, 3])).toEqual([1, 2, 3])
  expect([batches.slice(2), a.stats().shadow.wouldHit]).toEqual([[[1, 2, 3]], 2])
})

test("a read does not wait for another instance's load", async () => {
  const source = table({ 1: 'row' })
  const [a, b] = await fleet.caches(2, 'rows', { ...SHADOW, loader: source.loader })
  const held = source.hold()
  const first = a.get(1)
  await held.read
  expect([await b.get(1), b.stats().shadow.wouldHit]).toEqual(['row', 1])
  held.release()
  await first
})

test('and what its loader reads is not counted, since that loader would not have run', async () => {
  const source = table({ 1: 'row' })
  const rows = await fleet.caches(2, 'rows', { ...SHADOW, loader: () => 'row' })
  const [first, second] = rows.map((inner) =>
    inner.tiercel.cache('pages', {
      ...SHADOW,
      loader: async (id) => [await inner.get(id), await source.loader(id)],
    }),
  )
  const held = source.hold()
  const loading = first.get(1)
  await held.read
  await second.get(1)
  held.release()
  await loading
  expect([second.stats().shadow, rows[1].stats().shadow]).toMatchObject([
    { requests: 1, wouldHit: 1 },
    { requests: 0, wouldHit: 0 },
  ])
})

test('nothing is blamed under heavy correct writing, with or without a local tier', async () => {
  const source = table(Object.fromEntries(range(5).map((key) => [key, 0])))
  const [writer, ...readers] = await Promise.all(
    [10, 10, 0].map(async (maxSize) =>
      (await fleet.instance()).cache('rows', {
        ...SHADOW,
        maxStaleness: 500,
        maxSize,
        loader: source.loader,
      }),
    ),
  )
  for (const round of range(20)) {
    const read = () => Promise.all(readers.map((cache) => cache.getMany(range(5))))
    await read()
    source.set(round % 5, round + 1)
    await read()
    await writer.invalidate(round % 5)
  }
  await sleep(600)
  for (const cache of readers) expect(cache.stats().shadow).toMatchObject({ requests: 200, wouldBeStale: 0 })
  expect(readers[1].stats().shadow.wouldHit).toBeGreaterThan(100)
})

test('nor is a write whose invalidation is heard before the reply that it has made old', async () => {
  const source = table({ 1: 'old' })
  const [writer] = await fleet.caches(1, 'rows', { loader: source.loader })
  const { relay, tiercel } = await fleet.relayed()
  const cache = tiercel.cache('rows', { ...SHADOW, loader: source.loader, maxStaleness: 500 })
  await cache.warm([0])
  await writer.get(1)
  relay.commands.hold('replies')
  const read = cache.get(1)
  await relay.commands.held('old')
  source.set(1, 'new')
  await writer.invalidate(1)
  await eventually(() => expect(cache.stats().invalidationsReceived).toBe(1))
  relay.commands.release()
  expect(await read).toBe('new')
  await sleep(600)
  expect(cache.stats().shadow).toEqual({ requests: 1, wouldHit: 1, wouldBeStale: 0 })
})

test('an instance that cannot hear the bus blames nobody', async () => {
  const source = table({ 1: 'old' })
  const { relay, tiercel } = await fleet.relayed()
  const cache = tiercel.cache('rows', { ...SHADOW, loader: source.loader })
  await cache.warm([1])
  source.set(1, 'new')
  await cache.get(1)
  relay.silence()
  await sleep(VERDICT)
  expect(cache.stats().shadow).toEqual({ requests: 1, wouldHit: 1, wouldBeStale: 0 })
})

test('what it found stale is invalidated when it closes', async () => {
  const source = table({ 1: 'old' })
  const [shadow, next] = await fleet.caches(2, 'rows', { loader: source.loader })
  await shadow.get(1)
  shadow.setMode('shadow')
  source.set(1, 'new')
  await shadow.get(1)
  expect(await shadow.tiercel.close()).toEqual({ undelivered: 0 })
  expect(await next.get(1)).toBe('new')
})
