import { hostname } from 'node:os'
import { describe, expect, test } from 'vitest'
import { bothStores, eventually, useFleet } from './support/fleet.js'
import { manualClock, range, table } from './support/source.js'

const fleet = useFleet('standalone', { defaults: { doubleDelete: 0 } })
const HERE = `${hostname()}:${process.pid}`
const loader = (id) => (id === 'none' ? undefined : { secret: 'value', id })

describe.each(bothStores(fleet))('%s', (name, instance) => {
  const inRedis = (state) => (name === 'with Redis' ? state : 'off')

  test('it says what each tier holds, shows no value, and loads and counts nothing', async () => {
    const cache = (await instance()).cache('rows', {
      loader,
      tags: () => ['sale'],
      expireAfterWrite: '10m',
      jitter: 0,
    })
    expect(await cache.explain(1)).toMatchObject({
      ...{ cache: 'rows', key: 1, mode: 'normal', tags: [], dependsOn: [] },
      summary: 'A read would go to the source: no tier has the key.',
      local: { state: 'absent', loading: false },
      redis: { state: inRedis('absent') },
    })
    await cache.getMany([1, 'none'])
    const before = cache.stats()
    const explanation = await cache.explain(1)
    expect(explanation).toMatchObject({ tags: ['sale'], local: { state: 'fresh', hits: 1 } })
    expect(explanation.summary).toMatch(
      /^A read would be a local hit: its entry was loaded .* ago and ends in 10m\.$/,
    )
    expect(explanation).not.toHaveProperty('lastInvalidation')
    expect(JSON.stringify(explanation)).not.toContain('secret')
    expect((await cache.explain('none')).local).toMatchObject({ state: 'fresh', noSuchRow: true })
    expect(cache.stats()).toEqual(before)
  })

  test.each([
    [{ by: 'invalidate' }, (cache) => cache.invalidate(1)],
    [{ by: 'update' }, (cache) => cache.update(1, () => {})],
    [{ by: 'set' }, (cache) => cache.set(1, {})],
    [{ by: 'refresh' }, (cache) => cache.refresh(1)],
    [{ by: 'clear' }, (cache) => cache.clear()],
    [{ by: 'tag', tag: 'sale' }, (cache) => cache.tiercel.invalidateTag(['other', 'sale', 'third'])],
  ])('it names what last invalidated a key: %j', async (expected, write) => {
    const cache = (await instance()).cache('rows', { loader, tags: () => ['sale'] })
    await cache.get(1)
    await write(cache)
    await cache.invalidate(2)
    await cache.get(1)
    const { lastInvalidation } = await cache.explain(1)
    expect(lastInvalidation).toEqual({
      ...expected,
      instance: HERE,
      at: expect.any(String),
      agoMs: expect.any(Number),
    })
    expect(Math.abs(Date.parse(lastInvalidation.at) - Date.now())).toBeLessThan(5000)
  })

  test('it follows dependencies to any depth, in their tenant', async () => {
    const tiercel = await instance()
    const scope = () => 'acme'
    const rows = tiercel.cache('ro.ws', { loader, scope, tags: () => ['sale'] })
    const lists = tiercel.cache('lists', { loader: () => rows.getMany([1, 2]), scope })
    const pages = tiercel.cache('pages', { loader: () => lists.get('top'), scope })
    await pages.get('home')
    // The first read may be answered before its entry is stored.
    await pages.get('home')
    await rows.invalidate(2)
    const explanation = await pages.explain('home', { scope: 'acme' })
    expect(explanation).toMatchObject({ scope: 'acme', tags: ['sale'], local: { state: 'invalidated' } })
    expect(explanation.redis.state).toBe(inRedis('invalidated'))
    expect(explanation.dependsOn).toEqual([
      { cache: 'lists', key: 'top', scope: 'acme' },
      { cache: 'ro.ws', key: '1', scope: 'acme' },
      { cache: 'ro.ws', key: '2', scope: 'acme' },
    ])
    expect(explanation.summary).toMatch(
      /has been invalidated\. It was last ended by an invalidation of "ro.ws" "2", .* ago, on /,
    )
  })

  test('it shows a load, a write, an expired entry and bypass', async () => {
    const clock = manualClock()
    const source = table({ 1: 'row' })
    const cache = (await instance({ clock })).cache('rows', {
      loader: source.loader,
      localExpireAfterWrite: 10,
    })
    const held = source.hold()
    const read = cache.get(1)
    await held.read
    expect((await cache.explain(1)).summary).toBe('A read would wait for a load that is running.')
    held.release()
    await read
    clock.advance(20)
    expect((await cache.explain(1)).local.state).toBe('expired')
    expect((await cache.update(1, () => cache.explain(1))).summary).toContain('the key is being written')
    cache.setMode('bypass')
    expect((await cache.explain(1)).summary).toContain('is in bypass')
  })

  test('it counts each invalidation once, and remembers the latest 10,000', async () => {
    const cache = (await instance()).cache('rows', { loader, hashKeys: true })
    await cache.update('token', () => {})
    expect(await cache.explain('token')).toMatchObject({
      key: expect.stringMatching(/^#/),
      lastInvalidation: { by: 'update' },
    })
    await cache.invalidateMany(range(10_000))
    expect((await cache.explain('token')).lastInvalidation).toBeUndefined()
    expect((await cache.explain(0)).lastInvalidation.by).toBe('invalidate')
    await cache.tiercel.invalidateAfter((changed) => changed.tag(['a', 'b']))
    expect([cache.stats().invalidationsSent, cache.tiercel.stats().invalidationsSent]).toEqual([
      10_001, 10_003,
    ])
  })
})

test("it knows of other instances' writes, and how long they took to arrive", async () => {
  const [writer] = await fleet.caches(1, 'rows', { loader })
  const { relay, tiercel } = await fleet.relayed()
  const reader = tiercel.cache('rows', { loader })
  await reader.get(1)
  relay.delay(100)
  await Promise.all([writer.set(1, {}), writer.update(2, () => {}), writer.invalidate(3)])
  await writer.tiercel.invalidateTag('sale')
  await eventually(() => expect(tiercel.stats().invalidationsReceived).toBe(4))
  const causes = await Promise.all([1, 2, 3].map(async (id) => (await reader.explain(id)).lastInvalidation))
  expect(causes).toMatchObject(['set', 'update', 'invalidate'].map((by) => ({ by, instance: HERE })))
  expect(reader.stats()).toMatchObject({ invalidationsReceived: 3, invalidationsSent: 0 })
  expect(reader.stats().averageArrivalMs).toBeGreaterThan(50)
})

test('the first invalidation of a cache that entries depend on is counted once', async () => {
  const [reader, writer] = await fleet.caches(2, 'rows', { loader: () => 'row' })
  await writer.invalidate(2)
  await reader.tiercel.cache('pages', { loader: () => reader.get(1) }).get('home')
  await eventually(() => expect(reader.stats().invalidationsReceived).toBe(1))
  await writer.invalidate(1)
  await writer.invalidate(3)
  await eventually(async () => expect((await reader.explain(3)).lastInvalidation?.instance).toBeDefined())
  expect(reader.stats().invalidationsReceived).toBe(3)
})

test("an invalidation that is made again, by a reader's stricter settings, is counted once", async () => {
  const [writer] = await fleet.caches(1, 'rows', { doubleDelete: 0 })
  await writer.invalidate(1)
  const [reader] = await fleet.caches(1, 'rows', { loader, doubleDelete: '5s' })
  await reader.get(2)
  await writer.invalidate(2)
  await writer.invalidate(3)
  await eventually(async () => expect((await reader.explain(3)).lastInvalidation?.instance).toBeDefined())
  expect(reader.stats().invalidationsReceived).toBe(2)
})

test('an instance that was not there learns from Redis what ended an entry', async () => {
  const [early] = await fleet.caches(1, 'rows', { loader, tags: () => ['sale'] })
  await early.get(1)
  await early.tiercel.invalidateTag('sale')
  const [late] = await fleet.caches(1, 'rows', { loader })
  expect(await late.explain(1)).toMatchObject({
    redis: { state: 'invalidated' },
    lastInvalidation: { by: 'tag', tag: 'sale', agoMs: expect.any(Number) },
  })
})

test('it answers while Redis is away, and shows the outbox', async () => {
  const { relay, tiercel } = await fleet.relayed({ redisTimeout: 100 })
  const cache = tiercel.cache('rows', { loader })
  relay.silence()
  expect(await cache.invalidate(1)).toBe('queued')
  expect(await cache.explain(1)).toMatchObject({ local: { queued: true }, redis: { state: 'away' } })
})
