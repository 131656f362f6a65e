import { setTimeout as sleep } from 'node:timers/promises'
import { startCluster, startRedis, startWithReplicas, TOPOLOGIES } from '@tiercel/testbed'
import { describe, expect, test } from 'vitest'
import { healthy, outcomes, started } from './support/failover.js'
import { eventually, open } from './support/fleet.js'
import { range, table } from './support/source.js'

const KEYS = range(1000)

/** Three instances with a cache of `KEYS`, all in Redis. `loaded` has each key that is loaded from then on. */
async function warmFleet(redis, policy, options) {
  const source = table(Object.fromEntries(KEYS.map((key) => [key, 0])))
  const loaded = new Set()
  const loader = (key) => loaded.add(key) && source.loader(key)
  const fleet = range(3).map(() => open({ redis, namespace: 'shop', redisTimeout: '1s', ...options }))
  const caches = fleet.map((tiercel) => tiercel.cache('rows', { loader, ...policy }))
  for (const tiercel of fleet) await tiercel.ready()
  await caches[0].getMany(KEYS)
  loaded.clear()
  const expectCurrent = async () => {
    for (const cache of caches) expect(await cache.getMany(KEYS)).toEqual([...source.rows.values()])
  }
  return { source, loaded, fleet, caches, expectCurrent }
}

const homeOf = async (deployment) => deployment.primaryOf?.('{shop}') ?? (await deployment.primaries())[0]

describe.each(TOPOLOGIES)('on %s', { timeout: 90_000 }, (topology) => {
  test('planned failovers under steady reads and writes reload at most 1% of the keys', async () => {
    const deployment = await started(startWithReplicas(topology))
    const { source, loaded, fleet, caches, expectCurrent } = await warmFleet(deployment.redis)
    const WRITTEN = 20
    let isOver = false
    const traffic = caches.map(async (cache, index) => {
      for (let round = 1; !isOver; round++, await sleep(2)) {
        const key = (3 * round + index) % WRITTEN
        if (round % 10 === 0) await cache.update(key, () => source.set(key, round))
        await cache.get((round * 7 + 300 * index) % KEYS.length)
      }
    })
    await sleep(300)
    if (topology === 'sentinel') await deployment.failover('forced')
    else await deployment.replacePrimary(await homeOf(deployment), 'planned')
    await eventually(() => expect(fleet.map(outcomes).every((lines) => lines.length > 0)).toBe(true))
    await healthy(...fleet)
    isOver = true
    await Promise.all(traffic)
    await eventually(expectCurrent)
    expect(fleet.flatMap(outcomes).filter((line) => line.includes('emptied'))).toEqual([])
    expect([...loaded].filter((key) => key >= WRITTEN).length).toBeLessThanOrEqual(KEYS.length / 100)
  })

  test('a crash with a lagging replica reloads only what was written, and leaves nothing stale', async () => {
    const deployment = await started(startWithReplicas(topology))
    const { source, loaded, fleet, caches, expectCurrent } = await warmFleet(deployment.redis, {
      doubleDelete: 0,
    })
    const written = range(90)
    const write = (keys) =>
      Promise.all(keys.map((key) => caches[key % 3].update(key, () => source.set(key, 1))))
    await write(written.slice(0, 30))
    const primary = await homeOf(deployment)
    await deployment.lag(primary)
    await write(written.slice(30))
    await deployment.replacePrimary(primary, 'crash')
    await eventually(() => expect(fleet.map(outcomes).every((lines) => lines.length > 0)).toBe(true))
    await healthy(...fleet)
    await expectCurrent()
    expect([...loaded].sort((a, b) => a - b)).toEqual(written)
  })
})

test('a first replica and a backup change the identity, and reload nothing', async () => {
  const [primary, replica] = [await started(startRedis()), await started(startRedis())]
  const { loaded, fleet, caches, expectCurrent } = await warmFleet(primary.url, { maxSize: 0 })
  await caches[1].invalidate('other')
  await replica.client.replicaof(primary.host, primary.port)
  await eventually(() =>
    expect(fleet.map(outcomes)).toEqual(fleet.map(() => [expect.stringContaining('stayed warm')])),
  )
  await healthy(...fleet)
  await expectCurrent()
  expect(loaded.size).toBe(0)
})

describe('on a Cluster', { timeout: 90_000 }, () => {
  const keysOn = async ({ client }) =>
    (await client.keys('shop:rows:*')).map((key) => Number(key.slice(10))).sort((a, b) => a - b)
  const otherThanHome = async (cluster) => {
    const home = await homeOf(cluster)
    return (await cluster.primaries()).find((node) => node !== home)
  }

  test('a node whose writer has died is emptied, and no other', async () => {
    const cluster = await started(startCluster({ replicas: 1 }))
    const { source, loaded, fleet, expectCurrent } = await warmFleet(cluster.redis, { doubleDelete: 0 })
    const node = await otherThanHome(cluster)
    const keys = await keysOn(node)
    const relay = await started(cluster.relay())
    const writer = open({ redis: relay.redis, namespace: 'shop', redisTimeout: '1s' }).cache('rows', {})
    await writer.invalidate(keys[0])
    await cluster.lag(node)
    source.set(keys[1], 1)
    expect(await writer.invalidate(keys[1])).toBe('delivered')
    relay.cut()
    await cluster.replacePrimary(node, 'crash')
    await eventually(() =>
      expect(fleet.map(outcomes)).toEqual(
        fleet.map(() => [expect.stringContaining('that node had to be emptied')]),
      ),
    )
    await healthy(...fleet)
    await expectCurrent()
    expect([...loaded].sort((a, b) => a - b)).toEqual(keys)
  })

  test("the copies of a sharded key end when the record's node fails over", async () => {
    const cluster = await started(startCluster({ replicas: 1 }))
    const { fleet, caches, source } = await warmFleet(cluster.redis, {
      shards: 8,
      maxSize: 0,
      doubleDelete: 0,
    })
    const node = await otherThanHome(cluster)
    const [key] = await keysOn(node)
    const readOften = () =>
      Promise.all(range(60).map(() => sleep(Math.random() * 300).then(() => caches[0].get(key))))
    await readOften()
    await cluster.replacePrimary(node, 'planned')
    await eventually(() => expect(outcomes(fleet[0]).join()).toContain('stayed warm'))
    await healthy(...fleet)
    // As an instance that comes late would, knowing of a lost write.
    source.set(key, 1)
    const { client } = await cluster.primaryOf(`shop:rows:${key}`)
    await readOften()
    await client.hset((await client.keys('shop:#roll:*'))[0], 'calledAt', 0, 'why', 'absent')
    await eventually(() => expect(outcomes(fleet[0]).join()).toContain('emptied'))
    expect(new Set(await readOften())).toEqual(new Set([1]))
  })

  test('a tag that is sent again ends an entry whose tick was lost with the home, though that ran ahead', async () => {
    const cluster = await started(startCluster({ replicas: 1 }))
    const policy = { doubleDelete: 0, maxSize: 0, tags: (_row, key) => [String(key)] }
    const { source, fleet, caches } = await warmFleet(cluster.redis, policy)
    const [key] = await keysOn(await otherThanHome(cluster))
    const home = await homeOf(cluster)
    await fleet[0].invalidateTag('other')
    await cluster.lag(home)
    await home.client.hset('{shop}:epoch', 'tick', (Date.now() + 60_000) * 100)
    await fleet[0].invalidateTag(String(key))
    await caches[0].get(key)
    source.set(key, 1)
    await fleet[0].invalidateTag(String(key))
    await cluster.replacePrimary(home, 'crash')
    await eventually(() => expect(outcomes(fleet[1]).join()).toContain('the namespace stayed warm'))
    await healthy(...fleet)
    expect(await caches[1].get(key)).toBe(1)
  })

  test("with one node down, its keys leave every instance's memory, and an overflow clears once", async () => {
    const cluster = await started(startCluster({ nodeTimeoutMs: 60_000 }))
    const { source, loaded, fleet, caches, expectCurrent } = await warmFleet(cluster.redis, {
      maxStaleness: '1h',
    })
    const [node, home] = [await otherThanHome(cluster), await homeOf(cluster)]
    const [[lost, overflowing], elsewhere] = [await keysOn(node), await keysOn(home)]
    await caches[1].getMany(KEYS)
    const clears = () => home.client.zscore('{shop}:recent', 'crows')
    await node.kill()
    source.set(lost, 1)
    expect(await caches[0].invalidate(lost)).toBe('queued')
    await eventually(async () => expect(await caches[1].get(lost)).toBe(1))

    for (const round of range(4))
      await caches[0].invalidateMany(range(10_000).map((key) => `${round} ${key}`))
    source.set(overflowing, 1)
    expect(await caches[0].invalidate(overflowing)).toBe('queued')
    await eventually(async () => expect(await caches[1].get(overflowing)).toBe(1))
    loaded.clear()
    await caches[2].getMany(elsewhere)
    expect([loaded.size, await clears()]).toEqual([0, null])

    await node.restart()
    await healthy(...fleet)
    expect(await clears()).not.toBeNull()
    await expectCurrent()
    expect(fleet[0].lines.filter((line) => line.includes('will be cleared'))).toHaveLength(1)
  })

  test('resharding fails no call and reloads only the keys that move, whichever bookkeeping moves with them', async () => {
    const cluster = await started(startCluster())
    const { loaded, fleet, caches, expectCurrent } = await warmFleet(cluster.redis, {
      maxSize: 0,
      doubleDelete: 0,
    })
    const strong = fleet[0].cache('strong', { consistency: 'strong', maxStaleness: 200, loader: () => 1 })
    const stock = fleet[0].counter('stock', { loader: () => 100, writer() {} })
    await Promise.all([strong.update(1, () => {}), stock.add('kettle', -1)])
    const all = async (pattern) =>
      (await Promise.all(cluster.nodes.map(({ client }) => client.keys(pattern)))).flat()
    const [[counterKey], [rollKey]] = [await all('shop:#counter:*last'), await all('shop:#roll:*')]

    const adding = []
    await cluster.moveSlot(counterKey, { midway: () => adding.push(stock.add('kettle', -1)) && sleep(400) })
    expect(await adding[0]).toEqual({ ok: true, value: 98 })
    for (const key of ['{shop}', rollKey]) {
      const updates = []
      const midway = () =>
        updates.push(...range(20).map((each) => strong.update(each, () => {}))) && sleep(200)
      await cluster.moveSlot(key, key === rollKey ? { midway } : {})
      await Promise.all(updates)
      await Promise.all(caches.map((cache) => cache.invalidateMany(range(20).map((key) => `other ${key}`))))
      await healthy(...fleet)
    }
    await strong.update(1, () => {})
    await expectCurrent()
    expect(loaded.size).toBeLessThanOrEqual(3)
  })

  test('everything goes on while the slots of the home and of a record are migrating', async () => {
    const cluster = await started(startCluster())
    const { source, fleet, caches } = await warmFleet(cluster.redis)
    const strong = fleet[0].cache('strong', { consistency: 'strong', maxStaleness: 200, loader: () => 1 })
    await strong.update(1, () => {})
    const pages = fleet[2].cache('pages', { loader: (id) => caches[2].get(id), maxSize: 0 })
    await pages.get(1)
    await strong.clear()
    for (const key of ['{shop}', 'shop:rows:1']) {
      const from = await cluster.primaryOf(key)
      const to = cluster.nodes.find((node) => node !== from)
      const slot = await from.client.cluster('KEYSLOT', key)
      await to.client.cluster('SETSLOT', slot, 'IMPORTING', await from.client.cluster('MYID'))
      await from.client.cluster('SETSLOT', slot, 'MIGRATING', await to.client.cluster('MYID'))
    }
    await strong.update(1, () => {})
    await caches[0].update(1, () => source.set(1, 1))
    expect([await caches[0].invalidate(2), await caches[1].get(1)]).toEqual(['delivered', 1])
    expect([await strong.clear(), await pages.getIfPresent(1)]).toEqual(['delivered', undefined])
    // Only the first write of the followed cache was refused, and it was made another way.
    expect(fleet.flatMap(({ lines }) => lines).filter((line) => line.includes('refused'))).toHaveLength(1)
    await (await cluster.primaryOf('{shop}')).client.cluster(
      'SETSLOT',
      await cluster.nodes[0].client.cluster('KEYSLOT', '{shop}'),
      'STABLE',
    )
    expect(await pages.getIfPresent(1)).toBeUndefined()
  })
})
