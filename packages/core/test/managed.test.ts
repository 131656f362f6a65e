import { setTimeout as sleep } from 'node:timers/promises'
import { startManagedProxy, startRedis, startRelay, startReplicated } from '@tiercel/testbed'
import { Cluster } from 'ioredis'
import { describe, expect, test } from 'vitest'
import { useEverything } from './support/everything.js'
import { healthy, outcomes, started, UNTOUCHED } from './support/failover.js'
import { eventually, open } from './support/fleet.js'
import { range, table } from './support/source.js'

async function behindProxy(modes, server = undefined) {
  const redis = server ?? (await started(startRedis()))
  const proxy = await started(startManagedProxy(redis, modes))
  const target = modes.oneNodeCluster ? new Cluster([proxy], { lazyConnect: true }) : proxy.url
  return { redis, proxy, target }
}

/** A writer and a reader with no local tier, and a warm Redis. */
async function pair(redis, policy, options) {
  const source = table({ 1: 'old', ...Object.fromEntries(UNTOUCHED.map((key) => [key, 'row'])) })
  const fleet = range(2).map(() => open({ redis, namespace: 'shop', redisTimeout: '1s', ...options }))
  const [writer, reader] = fleet.map((tiercel) =>
    tiercel.cache('rows', { loader: source.loader, maxSize: 0, doubleDelete: 0, ...policy }),
  )
  for (const tiercel of fleet) await tiercel.ready()
  await reader.getMany([1, ...UNTOUCHED])
  // A second read waits until Redis has taken the fills.
  await reader.getMany([1, ...UNTOUCHED])
  const reloads = async () => {
    const before = source.loads
    await reader.getMany(UNTOUCHED)
    return source.loads - before
  }
  return { source, fleet, writer, reader, reloads }
}

describe('everything works', () => {
  test.each([
    ['on a sharded database behind one endpoint', { sharded: true }],
    ['on a Cluster of one virtual node', { oneNodeCluster: true, noReplicationId: true }],
    ['where INFO says nothing', { noReplicationId: 'roleOnly' }],
    ['without WAIT', { noWait: true }],
  ])('%s', async (_name, modes) => {
    const { target } = await behindProxy(modes, await started(startReplicated()))
    const lines = await useEverything(target)
    expect(lines.filter((line) => !line.includes('maxmemory-policy'))).toEqual([])
  })

  test('on a Cluster of one virtual node that is given as a URL', async () => {
    const { proxy } = await behindProxy({ oneNodeCluster: true })
    expect(await useEverything(proxy.url)).toEqual([])
  })

  test('with TLS that needs SNI, and a token that rotates', async () => {
    const { proxy } = await behindProxy({ tls: true, token: true })
    const redis = { host: 'localhost', family: 4, port: proxy.port, tls: { ca: proxy.ca } }
    const credentials = async () => ({ username: 'app', password: proxy.token() })
    const { source, fleet, writer, reader, reloads } = await pair(redis, {}, { credentials })
    proxy.rotate()
    await writer.update(1, () => source.set(1, 'new'))
    await healthy(...fleet)
    expect([await reader.get(1), await reloads()]).toEqual(['new', 0])
  })

  test('with large batches, where a command may have 3,999 arguments', async () => {
    const { target } = await behindProxy({ oneNodeCluster: true })
    const tiercel = open({ redis: target, namespace: 'shop', redisTimeout: '5s' })
    const written = []
    const writeBehind = { maxBatch: 10_000, flushEvery: '1h' }
    const cache = tiercel.cache('rows', { writer: (entries) => void written.push(...entries), writeBehind })
    await tiercel.ready()
    for (const round of range(9))
      await Promise.all(range(1000).map((key) => cache.put(1000 * round + key, 1)))
    await cache.flush()
    expect([written.length, await tiercel.invalidateTag(range(5000).map(String)), tiercel.errors]).toEqual([
      9000,
      'delivered',
      [],
    ])
  })
})

test('two shards behind one endpoint are both read and invalidated', async () => {
  const second = await started(startRedis())
  const { proxy } = await behindProxy({ sharded: { second } })
  const { source, fleet, writer, reader, reloads } = await pair(proxy.url, { maxSize: 100 })
  expect([(await second.client.keys('shop:rows:*')).length > 0, await reloads()]).toEqual([true, 0])
  for (const key of UNTOUCHED) source.set(key, 'new')
  expect(await writer.invalidateMany(UNTOUCHED)).toBe('delivered')
  await eventually(async () => expect(new Set(await reader.getMany(UNTOUCHED))).toEqual(new Set(['new'])))
  expect(fleet.flatMap(({ lines }) => lines)).toEqual([])
})

test("a shard's loss is mended at the next reconnection, though the home's shard has lost nothing", async () => {
  const second = await started(startRedis())
  const { proxy } = await behindProxy({ sharded: { second } })
  const { source, fleet, writer, reader } = await pair(proxy.url)
  const [record] = await second.client.keys('shop:rows:untouched*')
  const [key, old] = [record.slice('shop:rows:'.length), await second.client.dumpBuffer(record)]
  await writer.update(key, () => source.set(key, 'new'))
  await second.client.restore(record, 0, old)
  proxy.dropClients()
  await eventually(() => expect(fleet.flatMap(outcomes).length).toBeGreaterThan(1))
  await healthy(...fleet)
  expect(await reader.get(key)).toBe('new')
})

describe('without master_replid', () => {
  test.each([true, 'roleOnly'])('a reconnection reloads nothing (%s)', async (noReplicationId) => {
    const { proxy } = await behindProxy({ noReplicationId })
    const { fleet, writer, reloads } = await pair(proxy.url)
    await writer.invalidate(1)
    proxy.dropClients()
    await eventually(() => expect(fleet.flatMap(outcomes).length).toBeGreaterThan(1))
    await healthy(...fleet)
    expect(await reloads()).toBe(0)
  })

  test.each([true, 'roleOnly'])(
    'a failover that loses a write leaves nothing stale (%s)',
    async (noReplicationId) => {
      const replicated = await started(startReplicated())
      const { proxy } = await behindProxy({ noReplicationId }, replicated)
      const { source, fleet, writer, reader } = await pair(proxy.url)
      await writer.invalidate('other')
      await replicated.lag(await replicated.primary())
      await writer.update(1, () => source.set(1, 'new'))
      await replicated.failover('crash')
      proxy.dropClients()
      await eventually(() => expect(fleet.flatMap(outcomes).length).toBeGreaterThan(1))
      await healthy(...fleet)
      expect([await writer.get(1), await reader.get(1)]).toEqual(['new', 'new'])
    },
  )
})

test('without master_replid, an instance that starts after a restart from a snapshot trusts nothing', async () => {
  const { redis, proxy } = await behindProxy({ noReplicationId: true })
  const { source, fleet, writer } = await pair(proxy.url)
  await redis.client.save()
  await writer.update(1, () => source.set(1, 'new'))
  await Promise.all(fleet.map((tiercel) => tiercel.close()))
  await redis.kill()
  // A server tells its start only to the second.
  await sleep(1000)
  await redis.restart()
  const tiercel = open({ redis: proxy.url, namespace: 'shop', redisTimeout: '1s' })
  await tiercel.ready()
  expect(await tiercel.cache('rows', { loader: source.loader }).get(1)).toBe('new')
})

describe('where a lagging replica answers reads', () => {
  async function lagging(policy, modes) {
    const replicated = await started(startReplicated())
    const [primary, replica] = replicated.nodes
    const { target } = await behindProxy({ readsFrom: replica, ...modes }, primary)
    const parts = await pair(target, policy)
    await parts.writer.invalidate('other')
    await replicated.lag(primary)
    return parts
  }

  test('a pending write is read, and flushed before an update', async () => {
    const written = []
    // It has nothing at all, and is not waited for.
    const { proxy } = await behindProxy({ readsFrom: await started(startRedis()) })
    const { writer } = await pair(proxy.url, {
      writeBehind: { flushEvery: '1h' },
      writer: ([{ value }]) => written.push(value),
    })
    await writer.put(1, 'first')
    await writer.invalidate(1)
    expect(await writer.get(1)).toBe('first')
    await writer.update(1, () => written.push('second'))
    expect(written).toEqual(['first', 'second'])
  })

  test.each([{}, { sharded: true }, { oneNodeCluster: true }])(
    'no instance reads what it knows to be invalid, and Redis still serves: %j',
    async (modes) => {
      const { source, writer, reader, reloads } = await lagging({ maxStaleness: 100 }, modes)
      await writer.update(1, () => source.set(1, 'new'))
      expect(await writer.get(1)).toBe('new')
      await sleep(100)
      expect([await reader.get(1), await reloads()]).toEqual(['new', 0])
    },
  )

  test('a strong read sees a write that its instance has not heard of', async () => {
    const replicated = await started(startReplicated())
    const [primary, replica] = replicated.nodes
    const policy = { consistency: 'strong', maxStaleness: 100 }
    const { source, writer } = await pair(primary.url, policy)
    const relay = await started(startRelay((await behindProxy({ readsFrom: replica }, primary)).proxy.url))
    const tiercel = open({ redis: relay.url, namespace: 'shop', redisTimeout: '1s' })
    const reader = tiercel.cache('rows', { loader: source.loader, maxSize: 0, ...policy })
    await Promise.all([writer.invalidate('other'), reader.get(1)])
    await replicated.lag(primary)
    relay.hold()
    await writer.update(1, () => source.set(1, 'new'))
    const reading = reader.get(1)
    await relay.held(/shop:rows:1/)
    relay.release()
    expect(await reading).toBe('new')
  })
})

describe('behind a proxy that hides a failover', () => {
  async function hidden(modes) {
    const replicated = await started(startReplicated())
    const [primary, replica] = replicated.nodes
    const { proxy, target } = await behindProxy(modes, primary)
    const parts = await pair(target)
    await parts.writer.invalidate('other')
    await replicated.detach(primary)
    const failOver = async () => {
      await replica.client.replicaof('NO', 'ONE')
      await proxy.switchTo(replica)
    }
    return { ...parts, failOver, target }
  }

  test.each([{}, { noReplicationId: 'roleOnly' }])(
    'the very next read knows of a lost write: %j',
    async (modes) => {
      const { source, writer, reader, fleet, failOver } = await hidden(modes)
      await writer.update(1, () => source.set(1, 'new'))
      await eventually(async () => expect(await reader.get(1)).toBe('new'))
      await failOver()
      expect(await Promise.all([writer.get(1), reader.get(1)])).toEqual(['new', 'new'])
      await healthy(...fleet)
      expect([await writer.get(1), await reader.get(1)]).toEqual(['new', 'new'])
    },
  )

  test('so does a read that claims first, after a run of misses', async () => {
    const { source, writer, failOver } = await hidden({ noReplicationId: true })
    await writer.update(1, () => source.set(1, 'new'))
    await writer.getMany(range(100).map((key) => `missing ${key}`))
    await failOver()
    expect(await writer.get(1)).toBe('new')
  })

  test.each([{ noReplicationId: true }, { sharded: true }, { oneNodeCluster: true, noReplicationId: true }])(
    'a reader finds the loss of a writer that has gone: %j',
    async (modes) => {
      const { source, writer, reader, fleet, failOver } = await hidden(modes)
      await writer.update(1, () => source.set(1, 'new'))
      await fleet[0].close()
      await failOver()
      await eventually(() => expect(outcomes(fleet[1]).join()).toContain('lost writes that it had confirmed'))
      await healthy(fleet[1])
      expect(await reader.get(1)).toBe('new')
    },
  )

  test("an idle listener finds the loss, though a newcomer's write has made up the count", async () => {
    const { source, writer, reader, fleet, failOver, target } = await hidden({ noReplicationId: true })
    await writer.update(1, () => source.set(1, 'new'))
    await fleet[0].close()
    await failOver()
    await open({ redis: target, namespace: 'shop' })
      .cache('rows', {})
      .update(2, () => {})
    await eventually(() => expect(outcomes(fleet[1]).join()).toContain('emptied'))
    expect(await reader.get(1)).toBe('new')
  })

  test('one that loses nothing reloads nothing', async () => {
    const replicated = await started(startReplicated())
    const { proxy } = await behindProxy({}, replicated)
    const { fleet, writer, reloads } = await pair(proxy.url)
    await writer.invalidate(1)
    await replicated.failover('planned')
    await eventually(() => expect(fleet.flatMap(outcomes)).toHaveLength(2))
    await healthy(...fleet)
    expect(await reloads()).toBe(0)
  })
})

test('a Redis 300 ms away works on default settings, from the first write', async () => {
  const redis = await started(startRedis())
  const relay = await started(startRelay(redis))
  relay.delay(150)
  const { source, reader } = await pair(redis.url)
  const far = open({ redis: relay.url, namespace: 'shop' })
  const cache = far.cache('rows', { loader: source.loader })
  source.set(1, 'new')
  const others = [
    far.lock('first', () => 'held'),
    far.counter('stock', { loader: () => 1, writer() {} }).get(1),
  ]
  expect([await cache.invalidate(1), await reader.get(1)]).toEqual(['delivered', 'new'])
  expect([await Promise.all(others), far.lines]).toEqual([['held', 1], []])
  await far.ready()
  expect([(await cache.getEntry(UNTOUCHED[0])).tier, await cache.set(2, 'set'), far.health().status]).toEqual(
    ['redis', 'delivered', 'ok'],
  )
})

test('a far Redis is not reported as degraded, whichever connection is ready first', async () => {
  const relay = await started(startRelay(await started(startRedis())))
  relay.delay(150)
  const fleet = await Promise.all(
    Array.from({ length: 30 }, async (_, index) => {
      await sleep(index * 50)
      const far = open({ redis: relay.url, namespace: `shop${index}` })
      await far.cache('rows', { loader: () => 1 }).invalidate(1)
      return far
    }),
  )
  expect(fleet.flatMap(({ lines }) => lines)).toEqual([])
  // Each takes a round trip, and at the test's end they would close one by one.
  await Promise.all(fleet.map((far) => far.close({ timeout: 0 })))
})

describe('is refused with its cause and remedy:', () => {
  test.each([
    [
      'a server whose scripts may not call TIME',
      { noTimeInScripts: true },
      /does not let scripts call TIME.*node-based/,
    ],
    ['a proxy that takes only literal scripts', { literalScriptsOnly: true }, /literal.*script_check_enable/],
  ])('%s', async (_name, modes, cause) => {
    const { proxy } = await behindProxy(modes)
    const tiercel = open({ redis: proxy.url, namespace: 'shop' })
    const source = table({ 1: 'old' })
    const cache = tiercel.cache('rows', { loader: source.loader })
    await expect(tiercel.ready({ timeout: '1h' })).rejects.toThrow(cause)
    expect(tiercel.health()).toMatchObject({ status: 'degraded', cause: expect.stringMatching(cause) })
    await cache.get(1)
    await cache.update(1, () => source.set(1, 'new'))
    expect(await cache.get(1)).toBe('new')
  })

  test("a counter on a server that may evict anything, under Dragonfly's name for that", async () => {
    const { proxy } = await behindProxy({ evictionPolicy: 'eviction' })
    const stock = open({ redis: proxy.url, namespace: 'shop', redisTimeout: '1s' }).counter('stock', {
      loader: () => 1,
      writer() {},
    })
    await expect(stock.add(1, 1)).rejects.toThrow(/may evict unflushed writes; set maxmemory-policy/)
  })
})
