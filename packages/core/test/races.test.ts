import { expect, test } from 'vitest'
import { eventually, useFleet } from './support/fleet.js'
import { block, gate, table } from './support/source.js'

// Under a hold-off, an old entry could end by itself.
const fleet = useFleet('standalone', { defaults: { doubleDelete: 0 } })

/** `a` goes through a relay, and `b` does not. Redis holds 'old' for key 1, and `a` has nothing. */
async function pair(policy = {}, options = {}) {
  const source = table({ 1: 'old' })
  const { relay, tiercel } = await fleet.relayed(options)
  const full = { loader: source.loader, ...policy }
  const a = tiercel.cache('rows', full)
  const [b] = await fleet.caches(1, 'rows', full)
  await b.get(1)
  await a.getIfPresent(0)
  /** Resolves once `a` has heard all that `b` has broadcast. */
  const heard = async () => {
    await eventually(() => expect(a.peek('flag')).toBe(1))
    await b.invalidate('flag')
    await eventually(() => expect(a.peek('flag')).toBeUndefined())
  }
  await a.set('flag', 1)
  return { source, relay, a, b, heard }
}

test('a Redis reply that an invalidation has overtaken is not kept', async () => {
  const { source, relay, a, b, heard } = await pair({ maxStaleness: '10s' })
  relay.commands.hold('replies')
  const read = a.get(1)
  await relay.commands.held('old')
  source.set(1, 'new')
  await b.invalidate(1)
  await heard()
  relay.release()
  expect(await read).toBe('old')
  expect(await a.get(1)).toBe('new')
})

test('a read that slips in between the first drop and the deletion is dropped again', async () => {
  const { source, a } = await pair()
  // The earlier read has the batch of reads leave before the batch of changes.
  void a.getIfPresent(0)
  source.set(1, 'new')
  const invalidation = a.invalidate(1)
  expect(await a.get(1)).toBe('old')
  await invalidation
  expect(await a.get(1)).toBe('new')
})

test('a read after an invalidation does not join the load from before it', async () => {
  const { source, a } = await pair()
  source.set(2, 'old')
  const hold = source.hold()
  const slow = a.get(2)
  await hold.read
  source.set(2, 'new')
  await a.invalidate(2)
  expect(await a.get(2)).toBe('new')
  hold.release()
  expect([await slow, await a.get(2)]).toEqual(['old', 'new'])
})

test('a fill is refused without its lease, though its instance has heard nothing', async () => {
  const { source, relay, a, b } = await pair()
  source.set(2, 'old')
  const hold = source.hold()
  const slow = a.get(2)
  await hold.read
  relay.subscriber.hold()
  source.set(2, 'new')
  await b.invalidate(2)
  hold.release()
  await slow
  expect([await a.getIfPresent(2), await b.get(2)]).toEqual([undefined, 'new'])
})

test("an instance's own broadcast that comes back late undoes nothing", async () => {
  const { relay, a, heard } = await pair({ maxStaleness: '10s' })
  relay.subscriber.hold()
  await a.set(1, 'new')
  relay.release()
  await heard()
  expect(a.peek(1)).toBe('new')
})

test('a set whose reply is overtaken by an invalidation leaves nothing', async () => {
  const { source, relay, a, b, heard } = await pair({ maxStaleness: '10s' })
  relay.commands.hold('replies')
  const setting = a.set(1, 'set')
  await eventually(() => expect(b.peek(1)).toBeUndefined())
  source.set(1, 'new')
  await b.invalidate(1)
  await heard()
  relay.release()
  await setting
  expect([await a.get(1), await b.get(1)]).toEqual(['new', 'new'])
})

test('a set that timed out and lands after a later invalidation leaves nothing', async () => {
  const { source, relay, a, b } = await pair({}, { redisTimeout: 400 })
  relay.commands.hold('requests')
  expect(await a.set(1, 'set')).toBe('queued')
  source.set(1, 'new')
  await b.invalidate(1)
  relay.release()
  await eventually(() => expect(a.tiercel.health()).toMatchObject({ status: 'ok', outbox: { size: 0 } }))
  expect([await a.get(1), await b.get(1)]).toEqual(['new', 'new'])
})

test('a reader whose subscriber is silent stops trusting its memory', async () => {
  const { source, relay, a, b } = await pair({ maxStaleness: 100 })
  await a.get(1)
  relay.subscriber.hold()
  source.set(1, 'new')
  await b.invalidate(1)
  block(100)
  expect(a.peek(1)).toBeUndefined()
  expect(await a.get(1)).toBe('new')
})

test('an untrusted running load is not joined', async () => {
  const { source, relay, a, b } = await pair({ maxStaleness: 100 })
  source.set(2, 'old')
  const hold = source.hold()
  const slow = a.get(2)
  await hold.read
  relay.subscriber.hold()
  source.set(2, 'new')
  await b.invalidate(2)
  block(100)
  expect(await a.get(2)).toBe('new')
  hold.release()
  await slow
})

test('what was missed between two subscriptions is dropped when the new one is confirmed', async () => {
  const { source, relay, a, b } = await pair({ maxStaleness: '1h' })
  await a.get(1)
  relay.subscriber.cut()
  await eventually(() => expect(a.tiercel.health().bus).toBe('down'))
  source.set(1, 'new')
  await b.invalidate(1)
  relay.restore()
  await a.tiercel.ready()
  expect(await a.get(1)).toBe('new')
})

test('a clear that was missed between two subscriptions is learned from Redis', async () => {
  const { source, relay, a, b } = await pair({ maxStaleness: '1h' })
  relay.subscriber.cut()
  await eventually(() => expect(a.tiercel.health().bus).toBe('down'))
  source.set(1, 'new')
  await b.clear()
  relay.restore()
  await a.tiercel.ready()
  expect(await a.get(1)).toBe('new')
})

test.each([
  ['its own clear', ({ a }) => a.clear()],
  ["another's clear", ({ b }) => b.clear()],
  ['its own tag', ({ a }) => a.tiercel.invalidateTag('old')],
  ["another's tag", ({ b }) => b.tiercel.invalidateTag('old')],
])('a load that straddles %s is discarded in both tiers', async (_name, invalidate) => {
  const both = await pair({ tags: (value) => [String(value)] })
  const { source, a, b } = both
  const witness = await a.get(1)
  source.set(2, witness)
  const hold = source.hold()
  const slow = a.get(2)
  await hold.read
  source.set(2, 'new')
  await invalidate(both)
  await eventually(() => expect([a.peek(1), b.peek(1)]).toEqual([undefined, undefined]))
  hold.release()
  await slow
  expect([await a.get(2), await b.get(2)]).toEqual(['new', 'new'])
})

test.each([
  ['key', (a) => a.invalidate(1)],
  ['cache', (a) => a.clear()],
  ['tag', (a) => a.tiercel.invalidateTag('all')],
])(
  'while the invalidation of a %s is queued, its instance does not read what it covers',
  async (_name, invalidate) => {
    await fleet.client.acl('SETUSER', fleet.namespace, 'on', '>pw', '~*', '&*', '+@all')
    const source = table({ 1: 'old' })
    const redis = fleet.deployment.redis.replace('//', `//${fleet.namespace}:pw@`)
    const policy = { loader: source.loader, tags: () => ['all'], maxStaleness: '1m' }
    const [a] = await fleet.caches(1, 'rows', policy, { redis })
    await a.get(1)
    // Reads still work, and scripts do not.
    await fleet.client.acl('SETUSER', fleet.namespace, '-eval', '-evalsha')
    source.set(1, 'new')
    expect(await invalidate(a)).toBe('queued')
    expect(await a.get(1)).toBe('new')
    await fleet.client.acl('SETUSER', fleet.namespace, '+@all')
    await eventually(() => expect(a.tiercel.health().outbox.size).toBe(0))
    expect(await (await fleet.caches(1, 'rows', policy))[0].get(1)).toBe('new')
  },
)

test('a marker stands until the last of its writers has finished, and outlives a plain invalidation', async () => {
  const { a, b } = await pair()
  const [reader] = await fleet.caches(1, 'rows', { loader: () => 'read', maxSize: 0 })
  const [entered, commit] = [gate(), gate()]
  const slow = a.update(1, () => entered.open() ?? commit.opened)
  await entered.opened
  await b.update(1, () => {})
  await b.invalidate(1)
  await b.set(1, 'set')
  await reader.get(1)
  expect(await reader.getIfPresent(1)).toBeUndefined()
  commit.open()
  await slow
  await reader.get(1)
  expect(await reader.getIfPresent(1)).toBe('read')
})

test('a marker is renewed for as long as its write runs', async () => {
  const { a } = await pair()
  const key = `${fleet.namespace}:rows:1`
  await a.update(1, async () => {
    const first = await fleet.client.pexpiretime(key)
    await eventually(
      async () => expect(await fleet.client.pexpiretime(key)).toBeGreaterThan(first + 100),
      3000,
    )
  })
})
