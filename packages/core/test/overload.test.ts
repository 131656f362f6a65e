import { AsyncResource } from 'node:async_hooks'
import { randomBytes } from 'node:crypto'
import { setTimeout as sleep } from 'node:timers/promises'
import { LoadTimeoutError, OverloadError } from 'tiercel'
import { describe, expect, test, vi } from 'vitest'
import { bothStores, eventually, open, useFleet } from './support/fleet.js'
import { gate, range, table } from './support/source.js'

const fleet = useFleet('standalone', { defaults: { doubleDelete: 0 } })
const ignore = () => {}
const never = () => new Promise(() => {})

/** A loader whose calls each wait until the test answers them. */
function held() {
  const calls = []
  const loader = (key, context) => {
    const call = { key, context, ...gate() }
    calls.push(call)
    return call.opened
  }
  const started = (count) => eventually(() => expect(calls).toHaveLength(count))
  return { calls, loader, started }
}

/** A loader that takes `ms(running)`, and notes how many ran at once. */
function timed(ms) {
  const source = {
    running: 0,
    peak: 0,
    async loader(key) {
      source.peak = Math.max(source.peak, ++source.running)
      await sleep(ms(source.running))
      source.running--
      return key
    },
  }
  return source
}

describe.each(bothStores(fleet))('%s', (_name, instance) => {
  const make = async (policy) => (await instance()).cache('rows', { doubleDelete: 0, ...policy })
  const queued = (cache, count) => eventually(() => expect(cache.stats().queuedLoads).toBe(count))

  test('on default settings, a burst of misses does not reach the source at once', async () => {
    const source = timed((running) => 2 + running / 2)
    const cache = await make({ loader: source.loader })
    expect(await cache.getMany(range(1500))).toEqual(range(1500))
    expect(source.peak).toBeLessThan(750)
    expect(cache.stats()).toMatchObject({ shed: 0, activeLoads: 0, queuedLoads: 0 })
    expect(cache.stats().delayedLoads).toBeGreaterThan(750)
  })

  test('maxConcurrentLoads: Infinity turns the limit off', async () => {
    const { loader, started } = held()
    const cache = await make({ loader, maxConcurrentLoads: Number.POSITIVE_INFINITY })
    cache.getMany(range(500)).catch(ignore)
    await started(500)
  })

  test('caches of one source share its limit, and the strictest counts', async () => {
    const [tiercel, source] = [await instance(), timed(() => 5)]
    const caches = [3, 7, undefined].map((maxConcurrentLoads, index) =>
      tiercel.cache(`rows${index}`, { loader: source.loader, source: 'db', maxConcurrentLoads }),
    )
    await Promise.all(caches.map((cache) => cache.getMany(range(20))))
    expect([source.peak, tiercel.stats().loadLimit]).toEqual([3, 3])
  })

  test('a load keeps its place past its timeout, and time in the queue is not its own', async () => {
    const { calls, loader, started } = held()
    const cache = await make({ loader, maxConcurrentLoads: 1, loadTimeout: 400 })
    await expect(cache.get(1)).rejects.toThrow(LoadTimeoutError)
    await expect(cache.get(2)).rejects.toThrow(OverloadError)
    expect([calls.length, cache.stats().activeLoads, cache.stats().shed]).toEqual([1, 1, 1])
    const third = cache.get(3)
    await sleep(250)
    calls[0].open('late')
    await started(2)
    await sleep(250)
    calls[1].open('in time')
    expect(await third).toBe('in time')
  })

  test('a loader that never settles loses its place in the end', async () => {
    const cache = await make({ loader: (key) => key || never(), maxConcurrentLoads: 1, loadTimeout: 50 })
    await expect(cache.get(0)).rejects.toThrow(LoadTimeoutError)
    await eventually(async () => expect(await cache.get(1)).toBe(1))
    expect(cache.tiercel.errors).toEqual([])
  })

  describe('after a timeout', () => {
    async function overdue() {
      const source = held()
      const cache = await make({ loader: source.loader, loadTimeout: 200 })
      await expect(cache.get(1)).rejects.toThrow(LoadTimeoutError)
      return { cache, ...source }
    }

    test('the signal is aborted, and a late result is stored', async () => {
      const { cache, calls } = await overdue()
      expect(calls[0].context.signal.aborted).toBe(true)
      calls[0].open('late')
      await eventually(() => expect(cache.peek(1)).toBe('late'))
      expect(cache.stats()).toMatchObject({ loads: 1, loadFailures: 1, activeLoads: 0 })
    })

    test('a late result that an invalidation has overtaken is not', async () => {
      const { cache, calls } = await overdue()
      await cache.invalidate(1)
      calls[0].open('old')
      await eventually(() => expect(cache.stats().activeLoads).toBe(0))
      await sleep(30)
      expect(await cache.getIfPresent(1)).toBeUndefined()
    })

    test.each([0, 1])(
      'a new caller runs the loader again, and answer %i counts if it is first',
      async (first) => {
        const { cache, calls, started } = await overdue()
        const read = cache.get(1)
        await started(2)
        calls[first].open('first')
        expect(await read).toBe('first')
        calls[1 - first].open('second')
        await sleep(10)
        expect(await cache.get(1)).toBe('first')
      },
    )

    test("the old run's error does not fail the new caller", async () => {
      const { cache, calls, started } = await overdue()
      const read = cache.get(1)
      await started(2)
      calls[0].fail(new Error('aborted'))
      await sleep(10)
      calls[1].open('new')
      expect(await read).toBe('new')
    })

    test('a caller with a loader of its own does not wait for the old one', async () => {
      const { cache } = await overdue()
      expect(await cache.get(1, { loader: () => 'own' })).toBe('own')
    })
  })

  test('loaders that hang do not keep a source that is well from the other keys', async () => {
    const cache = await make({ loader: (key) => (key < 0 ? never() : sleep(2, key)) })
    for (const key of range(100)) await cache.get(key)
    for (const index of range(cache.stats().loadLimit)) cache.get(-1 - index).catch(ignore)
    const keys = range(200).map((index) => 100 + index)
    expect(await cache.getMany(keys)).toEqual(keys)
  })

  test("a loader's own OverloadError fails a warm-up like any other", async () => {
    const cache = await make({ loader: () => Promise.reject(new OverloadError('full')) })
    expect(await cache.warm([1])).toEqual({ warmed: 0, failed: 1 })
  })

  test('close() lets queued loads start within its timeout, and rejects the rest', async () => {
    const cache = await make({ loader: (key) => (key < 5 ? sleep(5, key) : never()), maxConcurrentLoads: 1 })
    const reads = range(7).map((key) => cache.get(key).catch((error) => error.name))
    await eventually(() => expect(cache.stats().loads).toBeGreaterThan(0))
    await cache.tiercel.close({ timeout: 1000 })
    expect(await Promise.all([reads[4], reads[6]])).toEqual([4, 'ClosedError'])
  })

  test('keys with more callers go first, and warm-ups last', async () => {
    const { calls, loader, started } = held()
    const cache = await make({ loader, maxConcurrentLoads: 1 })
    const all = [cache.get('running')]
    await started(1)
    all.push(cache.warm(['warm']), cache.get('one'), cache.get('many'))
    await queued(cache, 3)
    all.push(cache.get('many'), cache.get('many'))
    for (const index of range(4)) await started(index + 1).then(() => calls[index].open(index))
    await Promise.all(all)
    expect(calls.map(({ key }) => key)).toEqual(['running', 'many', 'one', 'warm'])
  })

  test('a warm-up that makes room for a reader is finished later', async () => {
    const { calls, loader, started } = held()
    const cache = await make({ loader, maxConcurrentLoads: 1, maxQueuedLoads: 1, fallback: () => 'stand-in' })
    const warming = cache.warm([1, 2])
    await queued(cache, 1)
    const read = cache.get(3)
    await sleep(50)
    for (const index of range(3)) await started(index + 1).then(() => calls[index].open(calls[index].key))
    expect([await read, await warming]).toEqual([3, { warmed: 2, failed: 0 }])
    expect([calls.map(({ key }) => key), cache.stats().shed, cache.tiercel.errors]).toEqual([
      [1, 3, 2],
      0,
      [],
    ])
  })

  test('an audit passes over what a full source cannot be asked', async () => {
    const cache = await make({ loader: (key) => key || never(), maxConcurrentLoads: 1, maxQueuedLoads: 0 })
    await cache.get(1)
    cache.get(0).catch(ignore)
    await eventually(() => expect(cache.stats().activeLoads).toBe(1))
    expect(await cache.audit()).toMatchObject({ checked: 0, stale: 0 })
  })

  test('a queue that keeps growing is shed long before loadTimeout', async () => {
    const cache = await make({
      loader: timed(() => 50).loader,
      maxConcurrentLoads: 1,
      fallback: () => 'stand-in',
    })
    const reads = []
    while (cache.stats().shed === 0 && reads.length < 1000)
      await sleep(10, reads.push(cache.getEntry(reads.length)))
    expect(await Promise.race(reads.slice(cache.stats().loads))).toMatchObject({ tier: 'fallback' })
    expect(cache.stats().queuedLoads).toBeLessThan(100)
  })

  test.each([1, undefined])('nested loaders never deadlock, with maxConcurrentLoads: %s', async (most) => {
    const tiercel = await instance()
    const policy = (other) => ({
      maxConcurrentLoads: most,
      loader: async ([root, depth]) => {
        await sleep(1)
        return depth === 0 ? root : caches[other].get([root, depth - 1])
      },
    })
    const caches = [tiercel.cache('even', policy(1)), tiercel.cache('odd', policy(0))]
    const keys = range(40).map((root) => [root, 4])
    expect(await Promise.all(caches.map((cache) => cache.getMany(keys)))).toEqual([range(40), range(40)])
  })

  test('nor do those that begin to nest only after many plain loads', async () => {
    const cache = await make({
      loader: (key) => (key < 0 ? sleep(1).then(() => cache.get(1000 - key)) : key),
    })
    for (const key of range(100)) await cache.get(key)
    expect(await cache.getMany(range(200).map((index) => -1 - index))).toEqual(
      range(200).map((index) => 1001 + index),
    )
  })

  test("a place that is lent goes to the lender's own loads alone", async () => {
    const [tiercel, inner] = [await instance(), held()]
    const rows = tiercel.cache('rows', { loader: inner.loader })
    const pages = tiercel.cache('pages', { loader: (key) => rows.get(key), maxConcurrentLoads: 2 })
    pages.getMany(range(10)).catch(ignore)
    await inner.started(2)
    await sleep(50)
    expect(pages.stats()).toMatchObject({ activeLoads: 2, queuedLoads: 8 })
  })

  describe.each([
    ['update', (cache, write) => cache.update(1, write)],
    [
      'invalidateAfter',
      (cache, write) => cache.tiercel.invalidateAfter((changed) => changed(cache, 1).then(write)),
    ],
  ])('during %s', (_name, writing) => {
    test('other readers share a load, which the writer does not join and nobody keeps', async () => {
      const source = table({ 1: 'committed' })
      const cache = await make({ loader: source.loader })
      const [begun, goOn] = [gate(), gate()]
      const write = writing(cache, async () => {
        begun.open()
        await goOn.opened
        return cache.get(1, { loader: () => 'uncommitted' })
      })
      await begun.opened
      await cache.get(1)
      expect(cache.peek(1)).toBeUndefined()
      const hold = source.hold()
      const reads = Promise.all(range(50).map(() => cache.get(1)))
      await hold.read
      goOn.open()
      expect(await write).toBe('uncommitted')
      source.set(1, 'new')
      expect(await cache.get(1)).toBe('new')
      hold.release()
      expect(new Set(await reads)).toEqual(new Set(['committed']))
      expect([source.loads, await cache.get(1)]).toEqual([3, 'new'])
    })

    const outsideAnyCaller = new AsyncResource('a driver')
    test.each([
      ['directly', (read) => read()],
      // biome-ignore lint/suspicious/noThenProperty: that is what a query builder is
      ['through a lazy thenable', (read) => ({ then: (resolve, reject) => read().then(resolve, reject) })],
      ["from a driver's callback", (read) => outsideAnyCaller.runInAsyncScope(read)],
    ])('nobody joins a load that the writer starts %s', async (_how, through) => {
      const cache = await make({ loader: () => 'committed' })
      const own = held()
      const write = writing(cache, () => through(() => cache.get(1, { loader: own.loader })))
      await own.started(1)
      expect(await cache.get(1)).toBe('committed')
      own.calls[0].open('uncommitted')
      expect([await write, await cache.get(1)]).toEqual(['uncommitted', 'committed'])
    })
  })
})

test("the policy's loader is not shared when a write starts it through a lazy thenable", async () => {
  const { calls, loader, started } = held()
  const cache = open({ redis: false }).cache('rows', { loader })
  // biome-ignore lint/suspicious/noThenProperty: that is what a query builder is
  const write = cache.update(1, () => ({ then: (resolve) => cache.get(1).then(resolve) }))
  await started(1)
  const read = cache.get(1)
  await started(2)
  calls[0].open('uncommitted')
  calls[1].open('committed')
  expect([await write, await read]).toEqual(['uncommitted', 'committed'])
})

test('a burst that blocks the event loop is not taken for overload', async () => {
  const cache = open({ redis: false }).cache('rows', { loader: (key) => sleep(5, key) })
  expect(await cache.getMany(range(100_000))).toHaveLength(100_000)
})

test('a queue times out although the clock of a test stands still', async () => {
  const policy = { loader: never, loadTimeout: 50, maxConcurrentLoads: 1 }
  const cache = open({ redis: false, clock: { now: () => 0 } }).cache('rows', policy)
  const errors = await Promise.all([1, 2].map((key) => cache.get(key).catch((error) => error.name)))
  expect(errors).toEqual(['LoadTimeoutError', 'OverloadError'])
})

test("an instance that has waited loadTimeout for another's hung loader runs its own", async () => {
  const [a, b] = [await fleet.instance(), await fleet.instance()]
  const stuck = held()
  a.cache('rows', { loader: stuck.loader }).get(1).catch(ignore)
  await stuck.started(1)
  expect(await b.cache('rows', { loader: () => 'row', loadTimeout: 100 }).get(1)).toBe('row')
})

test('a late result reaches the other instances', async () => {
  const { calls, loader } = held()
  const [a, b] = await fleet.caches(2, 'rows', { loader, loadTimeout: 300 })
  await expect(a.get(1)).rejects.toThrow(LoadTimeoutError)
  const read = b.get(1)
  calls[0].open('late')
  expect([await read, calls.length]).toEqual(['late', 1])
})

test('new callers of a loader that always hangs do not keep its key from the fleet', async () => {
  const [a, b] = [await fleet.instance(), await fleet.instance()]
  const stuck = a.cache('rows', { loader: never, loadTimeout: 100, maxConcurrentLoads: 100 })
  await expect(stuck.get(1)).rejects.toThrow(LoadTimeoutError)
  const callers = setInterval(() => stuck.get(1).catch(ignore), 10)
  const value = await b.cache('rows', { loader: () => 'row' }).get(1)
  clearInterval(callers)
  expect(value).toBe('row')
})

test.each([
  ['bounded', 30],
  ['strong', 0],
])('without Redis, a %s cache runs two loads of a key at most', async (consistency, age) => {
  // Nothing here needs a reply from Redis, and the first read waits out the deadline.
  const { relay, tiercel } = await fleet.relayed({ redisTimeout: '1s' })
  const { calls, loader, started } = held()
  const cache = tiercel.cache('rows', { loader, consistency, maxStaleness: 20 })
  relay.cut()
  await eventually(() => expect(tiercel.health().status).toBe('degraded'))
  await sleep(30)
  const reads = []
  for (const count of [1, 2, 2, 2]) {
    reads.push(cache.get(1))
    await started(count)
    await sleep(age + 10)
  }
  expect(calls).toHaveLength(2)
  calls[1].open('second')
  await started(3)
  calls[0].open('first')
  calls[2].open('third')
  expect(await Promise.all(reads)).toEqual(['first', 'second', 'third', 'third'])
})

test('readers do not wait for a large value to reach Redis', async () => {
  const { relay, tiercel } = await fleet.relayed({ redisTimeout: 500 })
  const loader = vi.fn(() => randomBytes(4e6))
  const cache = tiercel.cache('rows', { loader })
  relay.throttle(8)
  await cache.get(1)
  await cache.get(1)
  expect([loader.mock.calls.length, cache.peek(1)]).toEqual([1, undefined])
})

test("a write's own read is not stuck behind loads that wait for its connection", async () => {
  const connection = gate()
  const cache = open({ redis: false }).cache('rows', { loader: (key) => (key > 0 ? connection.opened : key) })
  await cache.get(-1)
  const reads = cache.getMany(range(300).map((index) => index + 1))
  expect(await cache.update(0, () => cache.get(0))).toBe(0)
  connection.open('row')
  expect(await reads).toHaveLength(300)
})
