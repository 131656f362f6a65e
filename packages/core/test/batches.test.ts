import { describe, expect, test, vi } from 'vitest'
import { bothStores, open, useFleet } from './support/fleet.js'
import { manualClock, range } from './support/source.js'

const fleet = useFleet()

const outcomes = (cache, keys) => Promise.all(keys.map((key) => cache.get(key).catch((error) => error)))

describe.each(bothStores(fleet))('%s', (_name, instance) => {
  const make = async (policy) => (await instance()).cache('rows', policy)

  test.each([
    ['names the key', (key) => new Error(`invalid input syntax: ${key}`)],
    ['is always the same', () => new Error('not an id')],
  ])('a bad key fails alone, with an error that %s', async (_how, refusal) => {
    const batchLoader = vi.fn((keys) => {
      for (const key of keys) if (key < 0) throw refusal(key)
      return new Map(keys.map((key) => [key, key]))
    })
    const keys = range(460).map((n) => (n % 23 === 1 ? -n : n))
    const results = await outcomes(await make({ batchLoader }), keys)
    expect(results).toEqual(keys.map((key) => (key < 0 ? refusal(key) : key)))
    expect(batchLoader.mock.calls.length).toBeLessThan(240)
  })

  test.each([
    { code: 'ECONNREFUSED' },
    { code: '57P03' },
    { name: 'SequelizeConnectionError' },
    { cause: { code: 'ETIMEDOUT' } },
    { response: { status: 503 } },
  ])('a source that is down, with %j, gets no extra call', async (fields) => {
    const error = Object.assign(new Error('down'), fields)
    const batchLoader = vi.fn(() => Promise.reject(error))
    expect(await outcomes(await make({ batchLoader }), range(100))).toEqual(range(100).map(() => error))
    expect(batchLoader).toHaveBeenCalledTimes(1)
  })

  test('an outage that its error does not give away costs three calls, once', async () => {
    const batchLoader = vi.fn(() => Promise.reject(new Error('down')))
    const cache = await make({ batchLoader })
    for (const round of range(5))
      await outcomes(
        cache,
        range(100).map((n) => 100 * round + n),
      )
    expect(batchLoader).toHaveBeenCalledTimes(5 + 3)
  })

  test('once a key has loaded, one call tells an outage, and mostly bad keys do not look like one', async () => {
    let isDown = false
    let calls = 0
    const batchLoader = (keys) => {
      calls++
      if (isDown) throw new Error(`request ${calls} failed`)
      if (keys.some((key) => key < 0)) throw new Error('not an id')
      return new Map(keys.map((key) => [key, key]))
    }
    const cache = await make({ batchLoader })
    await cache.get(0)
    const keys = range(200).map((n) => (n % 10 === 0 ? n + 1 : -n))
    expect((await outcomes(cache, keys)).filter(Number.isInteger)).toHaveLength(20)
    isDown = true
    calls = 0
    for (const round of range(5))
      await outcomes(
        cache,
        range(50).map((n) => 1000 * (round + 1) + n),
      )
    expect(calls).toBe(5 + 1)
  })

  test('an outage whose errors all differ costs a bounded number of calls', async () => {
    let calls = 0
    const cache = await make({ batchLoader: () => Promise.reject(new Error(`request ${calls++} failed`)) })
    expect((await outcomes(cache, range(1000))).every((error) => error instanceof Error)).toBe(true)
    expect(calls).toBeLessThan(80)
  })

  test('an Error in the Map fails its key, and is not cached', async () => {
    const error = new Error('no such id')
    const cache = await make({
      batchLoader: (keys) => new Map(keys.map((key) => [key, key === 1 ? error : key])),
    })
    expect(await outcomes(cache, [0, 1, 2])).toEqual([0, error, 2])
    expect(cache.stats()).toMatchObject({ loads: 1, size: 2 })
  })

  describe('where the source ignores case', () => {
    const select = (keys) => ['aa', 'bb'].filter((id) => keys.some((key) => key.toLowerCase() === id))
    const batchLoader = (keys) => new Map(select(keys).map((id) => [id, `row ${id}`]))

    test.each([[['AA', 'bb']], [['AA', 'aa']], [['AA']]])('%j never gives "no such row"', async (keys) => {
      const cache = await make({ batchLoader })
      expect((await outcomes(cache, keys))[0].message).toMatch(/give the policy a key function/)
      expect(await cache.getIfPresent('AA')).toBeUndefined()
    })

    test('a loader settles the doubt', async () => {
      const cache = await make({ batchLoader, loader: (key) => batchLoader([key]).values().next().value })
      expect(await cache.getMany(['AA', 'bb', 'cc'])).toEqual(['row aa', 'row bb', undefined])
      expect(cache.peek('AA')).toBeUndefined()
    })

    test('key makes one entry of all spellings, and the loader gets the one that was given', async () => {
      const spy = vi.fn(batchLoader)
      const cache = await make({ batchLoader: spy, key: (key) => key.toLowerCase() })
      expect(await cache.getMany(['AA', 'aa', 'Bb'])).toEqual(['row aa', 'row aa', 'row bb'])
      expect(spy.mock.calls.map(([keys]) => keys)).toEqual([['AA', 'Bb']])
      await cache.invalidate('aA')
      expect([cache.peek('AA'), cache.peek('BB')]).toEqual([undefined, 'row bb'])
    })
  })

  test('where the source minds case, a key that only resembles another has no row', async () => {
    const cache = await make({ batchLoader: (keys) => new Map(keys.includes('aa') ? [['aa', 'row']] : []) })
    expect(await cache.getMany(['AA', 'aa'])).toEqual([undefined, 'row'])
  })

  test('key lets an instance of a class be a key', async () => {
    class ObjectId {
      #text
      constructor(text) {
        this.#text = text
      }
      toString() {
        return this.#text
      }
    }
    const batchLoader = (ids) => new Map(ids.map((id) => [new ObjectId(`${id}`), id instanceof ObjectId]))
    const cache = await make({ key: String, batchLoader })
    expect(await cache.getMany([new ObjectId('a'), new ObjectId('b')])).toEqual([true, true])
    expect(cache.peek(new ObjectId('a'))).toBe(true)
    expect(await cache.audit()).toMatchObject({ checked: 2, stale: 0 })
  })

  test('getMany takes the options of get, and a batchLoader', async () => {
    const cache = await make({ version: (row) => row })
    const batchLoader = vi.fn((keys) => new Map(keys.map((key) => [key, key])))
    expect(await cache.getMany([1], { loader: (key) => key })).toEqual([1])
    await cache.getMany([2], { loader: (key) => key, tags: ['t'] })
    expect(await cache.getMany([2, 3, 4], { batchLoader, tags: ['t'], expireAfterWrite: '1m' })).toEqual([
      2, 3, 4,
    ])
    expect(batchLoader.mock.calls.map(([keys]) => keys)).toEqual([[3, 4]])
    expect((await cache.getEntry(3)).remainingMs).toBeLessThanOrEqual(60_000)
    await cache.tiercel.invalidateTag('t')
    expect(await cache.getMany([1, 3])).toEqual([1, undefined])
    await expect(cache.getMany([1], { batchLoader, minVersion: 2 })).rejects.toThrow(/minVersion is 2/)
    await expect(cache.getMany([1], { ttl: 5 })).rejects.toThrow(/unknown option "ttl"/)
    const caller = new AbortController()
    const waiting = cache.getMany([8, 9], { signal: caller.signal, loader: () => new Promise(() => {}) })
    caller.abort(new Error('hung up'))
    await expect(waiting).rejects.toThrow('hung up')
  })
})

test('an outage is forgotten, so that a bad key fails alone again', async () => {
  const clock = manualClock()
  let isDown = true
  const batchLoader = (keys) =>
    isDown || keys.includes(0) ? Promise.reject(new Error('no')) : new Map(keys.map((key) => [key, key]))
  const cache = open({ redis: false, clock }).cache('rows', { batchLoader })
  await outcomes(cache, range(10))
  isDown = false
  clock.advance(10_000)
  expect(await outcomes(cache, range(10))).toEqual([new Error('no'), ...range(10).slice(1)])
})
