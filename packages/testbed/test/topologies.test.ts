import { Redis } from 'ioredis'
import { expect, onTestFinished, test } from 'vitest'
import { startCluster, startSentinel } from '../src/index.js'

test('a relayed Sentinel client follows a failover', { timeout: 90_000 }, async () => {
  await using group = await startSentinel()
  await using relay = await group.relay()
  const client = new Redis(relay.redis).on('error', () => {})
  onTestFinished(() => client.disconnect())
  await client.set('a', '1')
  await client.wait(1, 0)

  const promoted = await group.failover()
  await group.settled()
  expect(promoted).toBe(group.nodes[1])
  relay.reset()
  relay.hold('requests', { from: 'after' })
  const written = client.set('after', '2')
  await relay.held()
  relay.release()
  await written
  expect(await promoted.client.mget('a', 'after')).toEqual(['1', '2'])
})

test('a key follows its slot through resharding and a failover', { timeout: 90_000 }, async () => {
  await using cluster = await startCluster({ replicas: 1 })
  await using relay = await cluster.relay()
  onTestFinished(() => relay.redis.disconnect())
  await relay.redis.set('a', '1')
  expect(relay.connections()).toBeGreaterThan(0)

  const first = await cluster.primaryOf('a')
  const second = await cluster.moveSlot('a', {
    midway: () => expect(first.client.get('a')).rejects.toThrow(/^ASK/),
  })
  const third = await cluster.failover(second)
  expect(new Set([first, second, third]).size).toBe(3)
  expect(await third.client.get('a')).toBe('1')
  expect(await relay.redis.get('a')).toBe('1')
})
