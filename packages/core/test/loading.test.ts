import { AsyncLocalStorage } from 'node:async_hooks'
import { LoadTimeoutError, OverloadError } from 'tiercel'
import { describe, expect, onTestFinished, test, vi } from 'vitest'
import { child } from './support/child.js'
import { eventually, open, useFleet } from './support/fleet.js'
import { gate, range, table } from './support/source.js'

const fleet = useFleet()
const never = () => new Promise(() => {})

describe.each([
  ['with Redis', () => fleet.instance()],
  ['without Redis', () => open({ redis: false })],
])('%s', (_name, instance) => {
  const make = async (policy) => (await instance()).cache('rows', policy)

  test('two caches that load one key share nothing', async () => {
    const tiercel = await instance()
    const caches = ['a', 'b'].map((name) => tiercel.cache(name, { loader: async () => name }))
    expect(await Promise.all(caches.map((cache) => cache.get(1)))).toEqual(['a', 'b'])
  })

  test.each([
    ['throws', () => JSON.parse('{'), SyntaxError],
    ['rejects', async () => JSON.parse('{'), SyntaxError],
    ['never settles', never, LoadTimeoutError],
  ])('a loader that %s fails all its callers once, and the next get works', async (_how, fail, type) => {
    const loader = vi.fn(() => 'row').mockImplementationOnce(fail)
    const cache = await make({ loader, loadTimeout: 100 })
    const results = await Promise.allSettled(range(5).map(() => cache.get(1)))
    for (const { reason } of results) expect(reason).toBeInstanceOf(type)
    expect(await cache.get(1)).toBe('row')
    expect(cache.stats()).toMatchObject({ loads: 2, loadFailures: 1 })
  })

  test('eviction and one caller giving up end no load', async () => {
    const release = gate()
    const cache = await make({ maxSize: 2, loader: (key) => release.opened.then(() => key) })
    const impatient = new AbortController()
    const aborted = cache.get(0, { signal: impatient.signal })
    const reads = range(10).map((key) => cache.get(key))
    impatient.abort(new Error('gone'))
    await expect(aborted).rejects.toThrow('gone')
    release.open()
    expect(await Promise.all(reads)).toEqual(range(10))
    expect(cache.stats().loads).toBe(10)
  })

  test('overlapping batches load each key once, and match rows by key', async () => {
    const batchLoader = vi.fn(
      (keys) =>
        new Map([
          ['extra', 'x'],
          ...keys
            .toReversed()
            .filter((key) => key !== 3)
            .map((key) => [BigInt(key), `row ${key}`]),
        ]),
    )
    const cache = await make({ batchLoader })
    const answers = await Promise.all([
      cache.getMany([1, 2, 2, 3]),
      cache.getMany(new Set([3, 4])),
      cache.get('1'),
    ])
    expect(answers).toEqual([['row 1', 'row 2', 'row 2', undefined], [undefined, 'row 4'], 'row 1'])
    expect(batchLoader.mock.calls.map(([keys]) => keys)).toEqual([[1, 2, 3, 4]])
    expect(await cache.getIfPresent('extra')).toBeUndefined()
    expect(await cache.getMany([])).toEqual([])
  })

  test('a batch loader that returns no Map is told so', async () => {
    const cache = await make({ batchLoader: (keys) => keys })
    await expect(cache.get(1)).rejects.toThrow(/batchLoader must return a Map/)
    await expect(cache.getMany('abc')).rejects.toThrow(/keys must be an array/)
  })

  test("each loader sees its own request's store, and a batch loader sees none", async () => {
    const store = new AsyncLocalStorage()
    onTestFinished(() => store.disable())
    const tiercel = await store.run('start-up', instance)
    const single = tiercel.cache('single', { loader: () => store.getStore(), maxConcurrentLoads: 1 })
    const batch = tiercel.cache('batch', {
      batchLoader: (keys) => new Map(keys.map((key) => [key, store.getStore() ?? 'none'])),
    })
    const read = (cache) => Promise.all(range(100).map((key) => store.run(key, () => cache.get(key))))
    expect(await read(single)).toEqual(range(100))
    expect(new Set(await read(batch))).toEqual(new Set(['none']))
  })

  test('a key that its caller changes afterwards is loaded as it was', async () => {
    const cache = await make({ loader: ({ page }) => `page ${page}` })
    const key = { page: 0 }
    const reads = range(3).map(() => cache.get(Object.assign(key, { page: key.page + 1 })))
    expect(await Promise.all(reads)).toEqual(['page 1', 'page 2', 'page 3'])
  })

  test('skipCache stores nothing, and a call may bring its own loader and life', async () => {
    const cache = await make({ jitter: 0, loader: (_key, { skipCache }) => skipCache() ?? 'partial' })
    expect([await cache.get(1), await cache.getIfPresent(1)]).toEqual(['partial', undefined])
    const { value, remainingMs } = await cache.getEntry(1, { loader: () => 'own', expireAfterWrite: '1h' })
    expect(value).toBe('own')
    expect(remainingMs).toBeGreaterThan(3_500_000)
  })

  test('stats count each request once', async () => {
    const cache = await make({ loader: (key) => key })
    await Promise.all([cache.get(1), cache.get(1), cache.get(2)])
    await cache.get(1)
    const counts = { requests: 4, localHits: 1, coalesced: 1, misses: 2, loads: 2, loadedKeys: 2, size: 2 }
    expect(cache.stats()).toMatchObject({ ...counts, hitRate: 0.25, sourceOffload: 0.5 })
    cache.resetStats()
    expect(cache.stats()).toMatchObject({ requests: 0, hitRate: 0, size: 2 })
  })

  test('the shield queues loads, sheds the rest, and the fallback is not stored', async () => {
    const release = gate()
    const loader = vi.fn((key) => release.opened.then(() => key))
    const fallback = (_key, error) => error.name
    const cache = await make({ loader, maxConcurrentLoads: 2, maxQueuedLoads: 3, fallback })
    const reads = range(7).map((key) => cache.get(key))
    expect(await Promise.all(reads.slice(5))).toEqual([OverloadError.name, OverloadError.name])
    expect(loader).toHaveBeenCalledTimes(2)
    release.open()
    expect(await Promise.all(reads.slice(0, 5))).toEqual(range(5))
    expect([await cache.get(6), cache.stats().shed]).toEqual([6, 2])
  })

  test('in bypass, reads go to the source', async () => {
    const source = table({ 1: 'row' })
    const cache = await make({ loader: source.loader })
    await cache.get(1)
    cache.setMode('bypass')
    for (const _ of range(2)) await cache.get(1)
    await cache.set(1, 'other')
    cache.setMode('normal')
    expect([source.loads, await cache.getIfPresent(1)]).toEqual([3, undefined])
  })

  test('warm takes keys lazily, with bounded concurrency, and goes on past a failure', async () => {
    let [running, most, last] = [0, 0, undefined]
    const loader = async (key) => {
      most = Math.max(most, ++running)
      await new Promise(setImmediate)
      running--
      return key === 5 ? JSON.parse('{') : key
    }
    const cache = await make({ loader })
    async function* keys() {
      yield* range(100)
    }
    const result = await cache.warm(keys(), { concurrency: 4, onProgress: (progress) => (last = progress) })
    expect([result, last]).toEqual(range(2).map(() => ({ warmed: 99, failed: 1 })))
    expect(most).toBeLessThanOrEqual(4)
    expect(cache.stats()).toMatchObject({ size: 99, requests: 0 })
  })

  test('a reservation is filled unless its key was invalidated', async () => {
    const cache = await make({})
    const [good, overtaken] = [await cache.reserve(1), await cache.reserve(2)]
    await cache.invalidate(2)
    await overtaken.fill('old')
    expect([await good.fill('row'), await good.fill('again')]).toEqual([true, false])
    expect(await cache.getMany([1, 2])).toEqual(['row', undefined])
  })

  test('hotKeys finds the hot keys among many cold ones, also if they are invalidated', async () => {
    const cache = await make({ maxSize: 50, batchLoader: (keys) => new Map(keys.map((key) => [key, 1])) })
    for (const round of range(20)) {
      await cache.getMany([...range(9).map(() => 'first'), ...range(5).map(() => 'second')])
      await cache.invalidate('first')
      await cache.getMany(range(300).map((key) => round * 300 + key))
    }
    expect(cache.hotKeys(2)).toEqual([
      { key: 'first', hits: 180 },
      { key: 'second', hits: 100 },
    ])
  })
})

test('maxLoadsPerSecond lets so many start in any second', async () => {
  vi.useFakeTimers()
  onTestFinished(() => void vi.useRealTimers())
  const loader = vi.fn((key) => key)
  const cache = open({ redis: false }).cache('rows', { loader, maxLoadsPerSecond: 10 })
  const reads = cache.getMany(range(25))
  for (const [ms, calls] of [
    [999, 10],
    [2, 20],
    [1001, 25],
  ]) {
    await vi.advanceTimersByTimeAsync(ms)
    expect(loader).toHaveBeenCalledTimes(calls)
  }
  expect(await reads).toEqual(range(25))
})

test('200,000 keys go in bounded commands, messages and batches', { timeout: 120_000 }, async () => {
  let largest = 0
  const batchLoader = (keys) => {
    largest = Math.max(largest, keys.length)
    return new Map(keys.map((key) => [key, key]))
  }
  const [a, b] = await fleet.caches(2, 'rows', { batchLoader })
  const keys = range(200_000)
  expect((await a.getMany(keys)).every((value, index) => value === index)).toBe(true)
  expect(await b.get(199_999)).toBe(199_999)
  expect(await a.invalidateMany(keys)).toBe('delivered')
  await eventually(() => expect(b.peek(199_999)).toBeUndefined())
  expect(largest).toBe(1000)
  await eventually(async () => expect((await fleet.client.keys(`${fleet.namespace}:*`)).length).toBe(0))
})

test('instances that read one key in rotation stop asking Redis and the source', async () => {
  const caches = await fleet.caches(3, 'rows', { loader: () => 'row', maxStaleness: '10s' })
  for (const _ of range(50)) for (const cache of caches) await cache.get(1)
  expect(caches.map((cache) => cache.stats())).toMatchObject([
    { loads: 1, localHits: 49 },
    { redisHits: 1, localHits: 49 },
    { redisHits: 1, localHits: 49 },
  ])
})

test('a lease is renewed for as long as a slow loader runs', async () => {
  const source = table({ 1: 'row' })
  const [a, b] = await fleet.caches(2, 'rows', { loader: source.loader })
  const hold = source.hold()
  const first = a.get(1)
  await hold.read
  setTimeout(hold.release, 2600)
  expect([await b.get(1), await first, source.loads]).toEqual(['row', 'row', 1])
})

test('a loader that fails gives its lease back at once', async () => {
  const source = table({ 1: 'row' })
  const [a] = await fleet.caches(1, 'rows', { loader: source.loader })
  const hold = source.hold()
  const first = a.get(1)
  await hold.read
  hold.fail(new Error('down'))
  await expect(first).rejects.toThrow('down')
  await eventually(async () => expect(await fleet.client.exists(`${fleet.namespace}:rows:1`)).toBe(0), 1000)
})

test('a lease holder that is killed is replaced', async () => {
  const holder = child(
    `const loader = () => new Promise(() => process.send('loading'))
    createTiercel({ ...input, redisTimeout: '5s' }).cache('rows', { loader }).get(1)`,
    { redis: fleet.deployment.redis, namespace: fleet.namespace },
  )
  await holder.message()
  const [cache] = await fleet.caches(1, 'rows', { loader: () => 'row', loadTimeout: '5s' })
  const read = cache.get(1)
  expect(await fleet.client.exists(`${fleet.namespace}:rows:1`)).toBe(1)
  expect(cache.stats().loads).toBe(0)
  holder.process.kill('SIGKILL')
  expect(await read).toBe('row')
})

test('a waiter does not starve while leases keep coming to nothing', async () => {
  const [waiter] = await fleet.caches(1, 'rows', { loader: () => 'row', loadTimeout: '5s' })
  const key = `${fleet.namespace}:rows:1`
  const [holder] = await fleet.caches(1, 'rows', { loader: never })
  // Each refresh replaces the lease in one step, so the waiter never finds the key free.
  const replace = () => void holder.refresh(1).catch(() => {})
  replace()
  await eventually(async () => expect(await fleet.client.exists(key)).toBe(1))
  const timer = setInterval(replace, 20)
  onTestFinished(() => clearInterval(timer))
  expect(await waiter.get(1)).toBe('row')
})
