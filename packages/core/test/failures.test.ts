import { reservePort, startRedis, startRelay } from '@tiercel/testbed'
import { RedisUnavailableError } from 'tiercel'
import { expect, onTestFinished, test } from 'vitest'
import { eventually, open, useFleet } from './support/fleet.js'
import { block, range, table } from './support/source.js'

const fleet = useFleet()
const healthy = (tiercel) =>
  eventually(() => expect(tiercel.health()).toMatchObject({ status: 'ok', outbox: { size: 0 } }))

/** A Redis that the test may break, and two instances on it that both hold 'old'. */
async function own(options) {
  const redis = await startRedis(options)
  onTestFinished(() => redis.kill())
  const source = table({ 1: 'old' })
  const [a, b] = await fleet.caches(
    2,
    'rows',
    { loader: source.loader, maxStaleness: 200 },
    { redis: redis.url, redisTimeout: 500 },
  )
  await a.get(1)
  await b.get(1)
  return { redis, source, a, b }
}

test.each([
  ['stops', (redis) => redis.kill(), (redis) => redis.restart(), /cannot be reached/],
  ['goes silent', (redis) => redis.pause(), (redis) => redis.resume(), /no answer|heartbeats/],
  [
    'is demoted',
    async ({ client }) => client.replicaof('127.0.0.1', await reservePort()),
    ({ client }) => client.replicaof('NO', 'ONE'),
    /READONLY/,
  ],
  [
    'is out of memory',
    ({ client }) => client.config('SET', 'maxmemory', 1),
    ({ client }) => client.config('SET', 'maxmemory', 0),
    /OOM/,
  ],
  [
    'wants a password',
    ({ client }) =>
      client.multi().config('SET', 'requirepass', 'hunter2').client('KILL', 'TYPE', 'normal').exec(),
    ({ client }) => client.config('SET', 'requirepass', ''),
    /NOAUTH/,
  ],
  [
    'is loading',
    async (redis) => {
      await redis.client.debug('POPULATE', 3000)
      await redis.client.config('SET', 'key-load-delay', 500, 'loading-process-events-interval-bytes', 1024)
      redis.reloaded = redis.client.debug('RELOAD')
      await new Promise((resolve) => setTimeout(resolve, 200))
    },
    (redis) => redis.reloaded,
    /LOADING/,
  ],
])('when Redis %s, reads go on, the cause is logged, and it recovers', async (_name, fail, mend, cause) => {
  const { redis, source, a, b } = await own({ args: ['--enable-debug-command', 'yes'] })
  const events = []
  for (const event of ['degraded', 'recovered']) a.tiercel.on(event, () => events.push(event))
  await fail(redis)
  for (const key of range(20)) expect(await a.get(`new ${key}`)).toBeUndefined()
  source.set(1, 'new')
  await a.invalidate(1)
  expect(await a.get(1)).toBe('new')
  await eventually(async () => expect(await b.get(1)).toBe('new'))
  await eventually(() => expect(a.tiercel.lines.join()).toMatch(cause))
  expect(a.tiercel.health().status).toBe('degraded')
  await mend(redis)
  await healthy(a.tiercel)
  await healthy(b.tiercel)
  expect([await a.get(1), await b.get(1)]).toEqual(['new', 'new'])
  expect(events).toEqual(['degraded', 'recovered'])
  // A subscriber that is back before the other connection has a line of its own.
  const { lines } = a.tiercel
  const extra = lines.some((line) => line.startsWith('the subscriber has reconnected')) ? 1 : 0
  expect(lines.length).toBeLessThanOrEqual(3 + extra)
})

test('an instance that starts without Redis works, and uses it once it is there', async () => {
  const redis = await startRedis()
  onTestFinished(() => redis.kill())
  await redis.kill()
  const tiercel = open({ redis: redis.url.replace('//', '//default:hunter2@'), namespace: 'shop' })
  const cache = tiercel.cache('rows', { loader: () => 'row' })
  expect([await cache.get(1), await cache.invalidate(2)]).toEqual(['row', 'queued'])
  await expect(tiercel.ready({ timeout: 50 })).rejects.toThrow(RedisUnavailableError)
  expect(tiercel.health()).toMatchObject({
    status: 'degraded',
    redis: 'down',
    bus: 'down',
    outbox: { size: 1 },
  })
  await redis.restart()
  await healthy(tiercel)
  await cache.get(3)
  expect(await redis.client.exists('shop:rows:3')).toBe(1)
  expect(tiercel.lines.join()).not.toContain('hunter2')
})

test('a silent Redis opens the breaker, so that later reads do not wait for it', async () => {
  const { relay, tiercel } = await fleet.relayed({ redisTimeout: 250 })
  const cache = tiercel.cache('rows', { loader: (key) => key })
  relay.silence()
  for (const key of range(3)) expect(await cache.get(key)).toBe(key)
  expect(tiercel.health().redis).toBe('down')
  relay.restore()
  await healthy(tiercel)
})

test('during an outage a hot key is loaded once per maxStaleness', async () => {
  const clock = { now: () => now }
  let now = 0
  const source = table({ 1: 'row' })
  const { relay, tiercel } = await fleet.relayed({ clock })
  const cache = tiercel.cache('rows', { loader: source.loader })
  relay.cut()
  for (; now < 5000; now += 10) await cache.get(1)
  expect(source.loads).toBe(5)
})

test('a busy event loop is no failure of Redis', async () => {
  const source = table(Object.fromEntries(range(100).map((key) => [key, 'row'])))
  const [warm] = await fleet.caches(1, 'rows', { loader: source.loader })
  await warm.getMany(range(100))
  const [cache] = await fleet.caches(1, 'rows', { loader: source.loader }, { redisTimeout: 250 })
  for (const half of [range(50), range(100)]) {
    const reads = cache.getMany(half)
    await new Promise(setImmediate)
    block(1200)
    await reads
  }
  expect([source.loads, cache.tiercel.health().status, cache.tiercel.lines]).toEqual([100, 'ok', []])
})

test('flushed scripts are loaded again unnoticed', async () => {
  const { redis, source, a, b } = await own()
  await a.invalidate(2)
  await redis.client.script('FLUSH')
  source.set(1, 'new')
  expect([await a.invalidate(1), await a.get(1)]).toEqual(['delivered', 'new'])
  await eventually(async () => expect(await b.get(1)).toBe('new'))
  expect(a.tiercel.lines).toEqual([])
})

test('a load that straddles FLUSHALL is not stored, and the local tiers are dropped', async () => {
  const { redis, source, a, b } = await own()
  const hold = source.hold()
  const slow = a.get(2)
  await hold.read
  await redis.client.flushall()
  hold.release()
  await slow
  await eventually(() => expect(a.stats().rejectedFills).toBe(1))
  await eventually(() => expect(b.stats().size).toBe(0))
})

test('out of memory, invalidations, markers, tags and heartbeats still work', async () => {
  const { redis, source, a } = await own()
  await redis.client.config('SET', 'maxmemory', 1)
  const deliveries = [await a.invalidate(1), await a.clear(), await a.tiercel.invalidateTag('any')]
  expect(deliveries).toEqual(['delivered', 'delivered', 'delivered'])
  await a.update(1, async () => source.set(1, await redis.client.exists(`${fleet.namespace}:rows:1`)))
  expect([await a.get(1), a.tiercel.health().bus]).toEqual([1, 'up'])
})

test('a Redis that restarts from an old snapshot brings nothing old back', async () => {
  const { redis, source, a } = await own()
  await redis.client.save()
  source.set(1, 'new')
  await a.invalidate(1)
  await redis.kill()
  await redis.restart()
  expect(await redis.client.exists(`${fleet.namespace}:rows:1`)).toBe(1)
  const [fresh] = await fleet.caches(1, 'rows', { loader: source.loader }, { redis: redis.url })
  await healthy(a.tiercel)
  expect([await fresh.get(1), await a.get(1)]).toEqual(['new', 'new'])
})

test('nor does a lagging replica that is promoted', async () => {
  const [primary, replica] = [await startRedis(), await startRedis()]
  const link = await startRelay(primary)
  onTestFinished(() => Promise.all([primary.kill(), replica.kill(), link.stop()]))
  await replica.client.replicaof(link.host, link.port)
  await eventually(async () => expect(await replica.client.info()).toContain('master_link_status:up'))
  const source = table({ 1: 'old' })
  const [a] = await fleet.caches(1, 'rows', { loader: source.loader }, { redis: primary.url })
  await a.get(1)
  await eventually(async () =>
    expect(await replica.client.strlen(`${fleet.namespace}:rows:1`)).toBeGreaterThan(60),
  )
  link.cut()
  source.set(1, 'new')
  await a.invalidate(1)
  await replica.client.replicaof('NO', 'ONE')
  const [b] = await fleet.caches(1, 'rows', { loader: source.loader }, { redis: replica.url })
  expect(await b.get(1)).toBe('new')
})

test.each([
  ['keys', (cache) => cache.invalidateMany(range(30_000)), 10_001],
  ['tags', (cache) => cache.tiercel.invalidateTag(range(30_000).map(String)), 1],
])('an outbox that overflows with %s collapses, and loses nothing', async (_name, invalidate, size) => {
  const source = table({ 29999: 'old' })
  const { relay, tiercel } = await fleet.relayed()
  const policy = { loader: source.loader, tags: (_row, key) => [String(key)] }
  const [other] = await fleet.caches(1, 'rows', policy)
  await other.get(29_999)
  relay.cut()
  source.set(29_999, 'new')
  expect(await invalidate(tiercel.cache('rows', policy))).toBe('queued')
  expect(tiercel.health().outbox.size).toBe(size)
  relay.restore()
  await healthy(tiercel)
  await eventually(async () => expect(await other.get(29_999)).toBe('new'))
})

test('close drains the outbox, or reports what is left', async () => {
  for (const isMended of [true, false]) {
    const { relay, tiercel } = await fleet.relayed()
    relay.cut()
    await tiercel.cache('rows', {}).invalidateMany([1, 2])
    const closing = tiercel.close({ timeout: isMended ? '10s' : 100 })
    if (isMended) relay.restore()
    expect(await closing).toEqual({ undelivered: isMended ? 0 : 2 })
  }
})
