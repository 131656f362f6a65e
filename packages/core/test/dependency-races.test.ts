import { startCluster } from '@tiercel/testbed'
import { describe, expect, test } from 'vitest'
import { healthy, outcomes, started } from './support/failover.js'
import { bothStores, eventually, open, useFleet } from './support/fleet.js'
import { site } from './support/site.js'
import { manualClock, range } from './support/source.js'

// Under a hold-off, an old entry could end by itself.
const defaults = { doubleDelete: 0, maxStaleness: '1m' }
const fleet = useFleet('standalone', { defaults })

/** `near` is a direct instance, and `far` one behind a relay. `inRedis` asks as an instance that holds nothing. */
async function pair(policies, options) {
  const shop = site()
  const { relay, tiercel } = await fleet.relayed(options)
  const [far, near] = [shop.on(tiercel, policies), shop.on(await fleet.instance(), policies)]
  const inRedis = async (key) => (await fleet.instance()).cache('pages', {}).get(key)
  return { ...shop, relay, far, near, inRedis }
}

test.each([
  ['known to be followed', true],
  ['not yet known to be followed', false],
])(
  'a page from a local copy whose invalidation is still on the bus is invalid, with rows %s',
  async (_how, isKnown) => {
    const { source, relay, far, near, inRedis } = await pair()
    if (isKnown) await far.pages.get('2')
    await far.rows.get(1)
    relay.subscriber.hold()
    source.set(1, 'new')
    await near.rows.invalidate(1)
    // The reply to this tells `far` of a later tick than the invalidation's.
    await far.tiercel.invalidateTag('unrelated')
    expect(await far.pages.get('1')).toBe('<old>')
    expect(await inRedis('1')).toBeUndefined()
    relay.release()
    await eventually(async () => expect(await far.pages.get('1')).toBe('<new>'))
  },
)

test("a marker's broadcast ends the page, and none is kept for long while it stands", async () => {
  const { source, relay, far, near, inRedis } = await pair({ rows: { maxStaleness: 100 } })
  await near.pages.get('1')
  await new Promise((marked) => void far.rows.update(1, () => new Promise(marked)))
  expect(await inRedis('1')).toBeUndefined()
  await eventually(() => expect(near.rows.peek(1)).toBeUndefined())
  expect(await near.pages.get('1')).toBe('<old>')
  source.set(1, 'new')
  relay.cut()
  await eventually(async () => expect(await near.pages.get('1')).toBe('<new>'), 2000)
})

test('the echo of our own invalidation does not count as heard until it has been confirmed', async () => {
  const { source, relay, far, near } = await pair()
  await near.pages.get('2')
  await near.rows.get(1)
  // A strong reader that does not answer keeps the invalidation from being confirmed.
  const { relay: silent, tiercel } = await fleet.relayed()
  const strong = tiercel.cache('rows', { loader: source.loader, consistency: 'strong', maxStaleness: 2000 })
  await eventually(async () => expect(await strong.getEntry(2)).toMatchObject({ tier: 'local' }))
  await far.rows.invalidate(9)
  await far.rows.get(2)
  await far.cards.set('flag', 1)
  silent.subscriber.hold()
  // The earlier read has the batch of reads leave first, so one slips in after the first drop.
  void far.rows.getIfPresent(0)
  source.set(1, 'new')
  const invalidation = far.rows.invalidate(1)
  expect(await far.rows.get(1)).toBe('old')
  await eventually(() => expect(near.rows.peek(1)).toBeUndefined())
  await near.cards.invalidate('flag')
  await eventually(() => expect(far.cards.peek('flag')).toBeUndefined())
  expect(await far.pages.get('1')).toBe('<old>')
  for (const each of [silent, relay]) each.release()
  await invalidation
  expect(await far.pages.get('1')).toBe('<new>')
})

test('a page is trusted no further than the oldest value in it, also while it loads', async () => {
  const clock = manualClock()
  const policy = { maxStaleness: 1000 }
  const { source, holdPage, relay, far, near } = await pair(
    { rows: policy, cards: policy, pages: policy },
    { clock },
  )
  await far.rows.getMany([1, 2])
  relay.subscriber.silence()
  source.set(1, 'new')
  source.set(2, 'new')
  await near.rows.invalidateMany([1, 2])
  clock.advance(900)
  expect(await far.pages.get('1')).toBe('<old>')
  const hold = holdPage()
  const slow = far.pages.get('2')
  await hold.read
  clock.advance(200)
  const late = far.pages.get('2')
  hold.release()
  expect([await slow, await late, await far.pages.get('1')]).toEqual(['<other>', '<new>', '<new>'])
})

test.each([
  ['key', ({ rows }) => rows.invalidate(1)],
  ['clear', ({ rows }) => rows.clear()],
  ['tag', ({ tiercel }) => tiercel.invalidateTag('rows')],
])('a page in Redis is refused while the %s of a row in it is queued', async (_what, invalidate) => {
  await fleet.client.acl('SETUSER', fleet.namespace, 'on', '>pw', '~*', '&*', '+@all')
  const redis = fleet.deployment.redis.replace('//', `//${fleet.namespace}:pw@`)
  const caches = site().on(await fleet.instance({ redis }), {
    rows: { tags: () => ['rows'] },
    pages: { maxSize: 0 },
  })
  // The page is stamped with the latest tick, so that no script is needed to judge it.
  await caches.pages.get('2')
  await caches.cards.set('flag', 1)
  await (await fleet.instance()).cache('cards', {}).invalidate('flag')
  await eventually(() => expect(caches.cards.peek('flag')).toBeUndefined())
  await caches.pages.get('1')
  await fleet.client.acl('SETUSER', fleet.namespace, '-eval', '-evalsha')
  expect(await caches.pages.getIfPresent('1')).toBe('<old>')
  expect(await invalidate(caches)).toBe('queued')
  expect(await caches.pages.getIfPresent('1')).toBeUndefined()
})

test("on a Cluster, a page ends if the home loses its row's broadcast, or its builder meets a new node", async () => {
  const cluster = await started(startCluster({ replicas: 1 }))
  const { source, on } = site({})
  const instance = async () => {
    const tiercel = open({ redis: cluster.redis, namespace: 'shop', redisTimeout: '1s', defaults })
    await tiercel.ready()
    return on(tiercel)
  }
  const home = await cluster.primaryOf('{shop}')
  const owners = (id) =>
    Promise.all(['rows', 'cards', 'pages'].map((cache) => cluster.primaryOf(`shop:${cache}:${id}`)))
  const ids = []
  for (const id of range(100)) if (!(await owners(id)).includes(home)) ids.push(id)
  const [written, kept] = ids
  const [builder, writer] = [await instance(), await instance()]
  await builder.pages.getMany([written, kept].map((id) => source.set(id, 'old') ?? id))
  await builder.tiercel.close()
  await writer.rows.invalidateMany(['joins the roll', ...range(20).map((id) => id + 100)])
  await writer.rows.invalidate('knows that rows are followed')
  await cluster.lag(home)
  await writer.rows.invalidate(written)
  const heir = await cluster.replacePrimary(home, 'crash')
  await eventually(() => expect(outcomes(writer.tiercel)).not.toEqual([]))
  await healthy(writer.tiercel)
  const inRedis = async (id) => (await instance()).pages.getIfPresent(id)
  expect([await inRedis(written), await inRedis(kept)]).toEqual([undefined, '<old>'])

  await writer.pages.get(written)
  const [node] = await owners(written)
  expect(node).not.toBe(heir)
  await cluster.replacePrimary(node, 'planned')
  await eventually(async () => expect(await inRedis(written)).toBeUndefined())
  await eventually(async () => expect(await writer.rows.getIfPresent(written)).toBe('old'))
}, 90_000)

describe.each(bothStores(fleet))('%s', (_name, instance) => {
  test.each([
    ['key', ({ rows }) => rows.invalidate(1)],
    ['tag', ({ tiercel }) => tiercel.invalidateTag('rows')],
    ['clear', ({ rows }) => rows.clear()],
  ])(
    "a read after the invalidation of a row's %s is not answered by a page that waits for the old row",
    async (_what, invalidate) => {
      const { source, on } = site()
      const caches = on(await instance({ defaults }), { rows: { tags: () => ['rows'] } })
      const hold = source.hold()
      const slow = caches.pages.get('1')
      await hold.read
      source.set(1, 'new')
      await invalidate(caches)
      const late = caches.pages.get('1')
      hold.release()
      expect([await slow, await late, await caches.pages.get('1')]).toEqual(['<old>', '<new>', '<new>'])
    },
  )

  test('nor by one that has read the old row, and is still loading', async () => {
    const { source, holdPage, on } = site()
    const { rows, pages } = on(await instance({ defaults }))
    const hold = holdPage()
    const slow = pages.get('1')
    await hold.read
    source.set(1, 'new')
    await rows.invalidate(1)
    expect(await pages.get('1')).toBe('<new>')
    hold.release()
    expect([await slow, await pages.get('1')]).toEqual(['<old>', '<new>'])
  })
})
