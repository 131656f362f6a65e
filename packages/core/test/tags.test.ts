import { AsyncLocalStorage } from 'node:async_hooks'
import { subscribe, unsubscribe } from 'node:diagnostics_channel'
import { describe, expect, onTestFinished, test } from 'vitest'
import { bothStores, eventually, useFleet } from './support/fleet.js'
import { gate, range, table } from './support/source.js'

const fleet = useFleet()

/** The Redis requests that `work` makes, besides the periodic ones. */
async function requestsOf(work) {
  const operations = []
  const note = ({ operation }) => operation === 'beat' || operation === 'time' || operations.push(operation)
  subscribe('tracing:tiercel:redis:start', note)
  await work()
  unsubscribe('tracing:tiercel:redis:start', note)
  return operations
}

test('a tag drops its members in every cache and both tiers, and nothing else', async () => {
  const [a, b] = [await fleet.instance(), await fleet.instance()]
  const caches = (tiercel) => [
    tiercel.cache('products', { loader: (id) => id, tags: (id) => [`product:${id}`] }),
    tiercel.cache('pages', { loader: () => 'page' }),
  ]
  const [[products, pages], [otherProducts, otherPages]] = [caches(a), caches(b)]
  await products.getMany([1, 2])
  await pages.get('home', { tags: ['product:1'] })
  await otherPages.get('home')
  expect(await a.invalidateTag('product:1')).toBe('delivered')
  await eventually(() => expect(otherPages.peek('home')).toBeUndefined())
  const present = [otherProducts.getIfPresent(1), otherProducts.getIfPresent(2), pages.getIfPresent('home')]
  expect(await Promise.all(present)).toEqual([undefined, 2, undefined])
  expect(await requestsOf(() => products.get(2))).toEqual([])
})

test('200,000 members cost as many commands as one', { timeout: 120_000 }, async () => {
  const batchLoader = (keys) => new Map(keys.map((key) => [key, 1]))
  const tags = (_value, key) => [key === 'lone' ? 'one' : 'many']
  const [cache] = await fleet.caches(1, 'rows', { batchLoader, tags, maxSize: 300_000 })
  await cache.warm(['lone', ...range(200_000)])
  await cache.tiercel.invalidateTag('first')
  for (const tag of ['one', 'many']) {
    expect(await requestsOf(() => cache.tiercel.invalidateTag(tag))).toEqual(['invalidateTags'])
  }
  expect(await cache.getMany([]).then(() => cache.getIfPresent(7))).toBeUndefined()
})

test.each([['tag:tall'], ['tag:tall', 'recent'], ['tag:tall', 'recent', 'epoch']])(
  'an invalidated entry stays invalid when Redis evicts its bookkeeping (%#)',
  async (...evicted) => {
    const policy = { loader: () => 'row', tags: () => ['all'] }
    const [a] = await fleet.caches(1, 'rows', policy)
    await a.get(1)
    await a.tiercel.invalidateTag('all')
    expect(await fleet.client.del(evicted.map((key) => `{${fleet.namespace}}:${key}`))).toBe(evicted.length)
    expect(await (await fleet.caches(1, 'rows', policy))[0].getIfPresent(1)).toBeUndefined()
  },
)

test('an entry outlives the invalidation of more other tags than Redis remembers', async () => {
  const [cache] = await fleet.caches(1, 'rows', { loader: () => 'row', tags: () => ['mine'], maxSize: 0 })
  await cache.get(1)
  await cache.tiercel.invalidateTag(range(25_000).map(String))
  expect(await cache.getIfPresent(1)).toBe('row')
  expect(await fleet.client.zcard(`{${fleet.namespace}}:recent`)).toBeLessThanOrEqual(20_001)
})

test('a scope keeps keys, tags and batches apart, and throws when it is empty', async () => {
  const tenant = new AsyncLocalStorage()
  onTestFinished(() => tenant.disable())
  const batchLoader = (keys, { scope }) => new Map(keys.map((key) => [key, `${scope}'s ${key}`]))
  const [cache] = await fleet.caches(1, 'rows', {
    batchLoader,
    scope: () => tenant.getStore(),
    tags: () => ['all'],
  })
  const inBoth = (work) => Promise.all(['a', 'b'].map((name) => tenant.run(name, work)))
  expect(await inBoth(() => cache.get(1))).toEqual(["a's 1", "b's 1"])
  await expect(cache.get(1)).rejects.toThrow(/the scope is empty/)
  await cache.tiercel.invalidateTag('all', { scope: 'a' })
  expect(await inBoth(() => cache.getIfPresent(1))).toEqual([undefined, "b's 1"])
  await cache.invalidate(1, { scope: 'b' })
  expect(await inBoth(() => cache.getIfPresent(1))).toEqual([undefined, undefined])
  await inBoth(() => cache.get(1))
  await tenant.run('an administrator', () => cache.tiercel.invalidateTag('all'))
  expect(await inBoth(() => cache.getIfPresent(1))).toEqual([undefined, undefined])
})

describe.each(bothStores(fleet))('%s', (_name, instance) => {
  test('an unrelated tag costs neither a set nor a load that it overlaps', async () => {
    const tiercel = await instance()
    const loader = () => tiercel.invalidateTag('unrelated')
    const cache = tiercel.cache('rows', { loader, tags: () => ['rows'] })
    await Promise.all([cache.set(1, 'set'), loader(), cache.get(2)])
    expect([await cache.getIfPresent(1), await cache.getIfPresent(2)]).toEqual(['set', 'delivered'])
  })

  test('a loader tags its entry, "no such row" included, and no other tag concerns it', async () => {
    const tiercel = await instance({ defaults: { doubleDelete: 0 } })
    const source = table()
    const loader = (key, { tag }) => tag(`shop:${key}`, 'shops') ?? source.loader(key)
    const cache = tiercel.cache('rows', { loader, tags: (row) => [row] })
    expect(await cache.get(1)).toBeUndefined()
    source.set(1, 'kettle')
    await tiercel.invalidateTag('shop:2')
    expect(await cache.get(1)).toBeUndefined()
    await tiercel.invalidateTag('shop:1')
    expect([await cache.get(1), source.loads]).toEqual(['kettle', 2])
    const many = (_key, { tag }) => range(1001).forEach((n) => void tag(`${n}`))
    await expect(cache.get(2, { loader: many })).rejects.toThrow('an entry may have 1000 tags; got 1001')
    await expect(cache.get(3, { loader: (_key, { tag }) => tag(7) })).rejects.toThrow(/a tag must be/)
  })

  test('where the policy gives tags, "no such row" ends with any tag', async () => {
    const tiercel = await instance()
    const source = table()
    const cache = tiercel.cache('rows', { loader: source.loader, tags: (row) => [`shop:${row.shop}`] })
    await cache.get(1)
    expect([await cache.get(1), source.loads]).toEqual([undefined, 1])
    source.set(1, { shop: 4 })
    await tiercel.invalidateTag('shop:4')
    expect(await cache.get(1)).toEqual({ shop: 4 })
  })

  test("a call's tags count though the key was cached without them, and those of calls add up", async () => {
    const tiercel = await instance({ defaults: { doubleDelete: 0 } })
    const source = table({ 1: 'old' })
    const cache = tiercel.cache('rows', { loader: source.loader })
    for (const tags of [undefined, ['a'], ['b'], ['a'], ['b', 'a'], undefined]) await cache.get(1, { tags })
    expect(source.loads).toBe(3)
    source.set(1, 'new')
    await tiercel.invalidateTag('a')
    expect(await cache.get(1)).toBe('new')
  })

  test.each([
    ['the loader', { loader: async (key, { tag }, load) => [await load(key), tag('late')][0] }],
    ['the policy', { tags: () => ['late'] }],
  ])(
    'a read after an invalidation is not answered by an earlier load that %s tags late',
    async (_by, policy) => {
      const tiercel = await instance({ defaults: { doubleDelete: 0 } })
      const source = table({ 1: 'old' })
      const loader = (key, context) => policy.loader?.(key, context, source.loader) ?? source.loader(key)
      const cache = tiercel.cache('rows', { ...policy, loader })
      const hold = source.hold()
      const before = [cache.get(1), hold.read.then(() => cache.get(1))]
      await hold.read
      source.set(1, 'new')
      await tiercel.invalidateTag('late')
      const after = range(5).map(() => cache.get(1))
      hold.release()
      expect(await Promise.all([...before, ...after])).toEqual(['old', 'old', ...Array(5).fill('new')])
      expect([await cache.get(1), source.loads]).toEqual(['new', 2])
    },
  )

  test.each([
    ['tag', (changed) => changed.tag('all')],
    ['clear', (changed, cache) => changed.clear(cache)],
  ])('under changed.%s, the writer reads its own rows, and nobody else does', async (_name, mark) => {
    const tiercel = await instance()
    const transaction = new AsyncLocalStorage()
    onTestFinished(() => transaction.disable())
    const read = gate()
    const loader = () => read.opened.then(() => transaction.getStore() ?? 'committed')
    const cache = tiercel.cache('rows', { loader, tags: () => ['all'] })
    const [marked, othersAsked] = [gate(), gate()]
    const others = marked.opened.then(() => [cache.get(1), cache.get(2)]).finally(othersAsked.open)
    const own = await tiercel.invalidateAfter((changed) =>
      transaction.run('uncommitted', async () => {
        await mark(changed, cache)
        const first = cache.get(1)
        marked.open()
        await othersAsked.opened
        const second = cache.get(2)
        read.open()
        const rows = await Promise.all([first, second, ...(await others)])
        return [...rows, cache.peek(1), cache.peek(2)]
      }),
    )
    expect(own).toEqual(['uncommitted', 'uncommitted', 'committed', 'committed', undefined, undefined])
  })
})
