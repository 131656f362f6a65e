import { execFile } from 'node:child_process'
import { join } from 'node:path'
import { promisify } from 'node:util'
import { overridesFromEnv } from 'tiercel'
import { describe, expect, test } from 'vitest'
import { eventually, open, useFleet } from './support/fleet.js'
import { manualClock, range } from './support/source.js'

const [MINUTE, HOUR] = [60_000, 3_600_000]
const fleet = useFleet()

function seeded() {
  let state = 12_345
  return () => {
    state = (state * 48_271) % 2_147_483_647
    return state / 2_147_483_647
  }
}

/** Runs `step` so many times over `spanMs`, with keys from 0 to `keys`, of which the low ones are the hot ones. */
async function run({ policy, options, reads = 5000, spanMs = 40 * MINUTE, keys = 500, step } = {}) {
  const clock = manualClock()
  const tiercel = open({ redis: false, clock, ...options })
  const cache = tiercel.cache('rows', { loader: (key) => key, ...policy })
  const random = seeded()
  for (let n = 0; n < reads; n++) {
    clock.advance(spanMs / reads)
    const key = Math.floor(keys ** random())
    await (step ? step(cache, key, n) : cache.get(key))
  }
  return { cache, clock, advice: cache.advice(), offload: cache.stats().sourceOffload }
}

const withEvery = (count, write) => async (cache, key, n) => {
  await cache.get(key)
  if (n % count === 0) await write(cache, key)
}
const invalidating = withEvery(20, (cache, key) => cache.invalidate(key))
const atLife = (advice, life) => advice.byLife.find(({ lifeMs }) => lifeMs === life).offload

test('while every key is sampled, each size has exactly the hit rate of a real cache', async () => {
  const { advice } = await run({ spanMs: 1000 })
  expect(advice.bySize.map(({ maxSize }) => maxSize)).toEqual([10, 20, 50, 100, 200, 500, 10_000])
  for (const { maxSize, localHitRate } of advice.bySize)
    expect(localHitRate).toBeCloseTo((await run({ spanMs: 1000, policy: { maxSize } })).offload, 4)
  expect(JSON.parse(JSON.stringify(advice))).toEqual(advice)
})

test('with more keys than the sample holds, it is within a point', async () => {
  const traffic = { reads: 50_000, keys: 1e7, spanMs: 10_000, policy: { maxSize: 2000 } }
  const { advice, offload } = await run(traffic)
  expect(advice.sampleRate).toBeLessThan(0.7)
  expect(Math.abs(advice.bySize.find(({ maxSize }) => maxSize === 2000).offload - offload)).toBeLessThan(0.01)
})

test('hits that come faster than they can be paid for lower the rate', async () => {
  const { advice } = await run({ reads: 50_000, spanMs: 1 })
  expect(advice.sampleRate).toBeLessThan(0.5)
  expect(advice.reads).toBe(50_000)
  expect(advice.expected.offload).toBeCloseTo(0.99, 2)
})

test.each([
  ['invalidations', { step: invalidating }],
  ['a long hold-off', { step: invalidating, policy: { doubleDelete: '30s' } }],
  ['clears', { step: withEvery(400, (cache) => cache.clear()) }],
  ['puts', { step: withEvery(3, (cache, key) => cache.put(key + 1, 1)), policy: { writer() {} } }],
  ['absent rows', { policy: { loader: (key) => (key % 2 ? key : undefined) } }],
  [
    'tags',
    {
      step: withEvery(100, (cache, key) => cache.tiercel.invalidateTag(`t${key % 3}`)),
      policy: { tags: (key) => [`t${key % 3}`] },
    },
  ],
  [
    'lookups that nothing fills',
    { step: (cache, key) => (key % 2 ? cache.get(key) : cache.getIfPresent(key)) },
  ],
  [
    'a set after each miss',
    {
      step: async (cache, key) => (await cache.getIfPresent(key)) ?? cache.set(key, key),
      policy: { loader: undefined },
    },
  ],
])('with %s, each life has the offload of a real cache', async (_name, traffic) => {
  const { advice } = await run(traffic)
  for (const life of [15_000, 5 * MINUTE, 15 * MINUTE]) {
    const policy = { ...traffic.policy, ...advice.overrides.rows, expireAfterWrite: life }
    const { offload } = await run({ ...traffic, policy })
    expect(Math.abs(atLife(advice, life) - offload)).toBeLessThan(0.015)
  }
})

test.each(['shadow', 'bypass'])('in %s mode, it advises as in normal mode', async (mode) => {
  const normal = await run({ step: invalidating })
  const { advice } = await run({ step: invalidating, policy: { mode } })
  expect(advice).toMatchObject({ reads: 5000, writesPerRead: 0.05, byLife: normal.advice.byLife })
  expect(advice.overrides).toEqual(normal.advice.overrides)
})

describe('the recommendation', () => {
  test('gives what it promises, as overrides', async () => {
    const { advice } = await run({ step: invalidating })
    expect(advice.overrides).toEqual({ rows: { maxSize: 500, expireAfterWrite: '15m' } })
    const { offload } = await run({ step: invalidating, options: { overrides: advice.overrides } })
    expect(Math.abs(advice.expected.offload - offload)).toBeLessThan(0.01)
  })

  test('does not lengthen a life that is the only bound on staleness', async () => {
    const { advice } = await run({ policy: { expireAfterWrite: '90s' } })
    expect(advice.overrides.rows.expireAfterWrite).toBe('90s')
    expect(advice.notes.join()).toContain('No invalidation has been seen')
  })

  test('leaves a life that a function chooses', async () => {
    const { advice, offload } = await run({ step: invalidating, policy: { expireAfterWrite: () => '1m' } })
    expect(Object.keys(advice.overrides.rows)).toEqual(['maxSize'])
    expect(Math.abs(advice.expected.offload - offload)).toBeLessThan(0.015)
  })

  test('neither charts a long life nor shrinks a cache after a short time, however long the silence since', async () => {
    const { cache, clock } = await run({ spanMs: 12_000 })
    clock.advance(HOUR)
    const advice = cache.advice()
    expect(advice.byLife.map(({ lifeMs }) => lifeMs)).toEqual([1000, 5000])
    expect(advice.overrides).toEqual({ rows: { maxSize: 10_000, expireAfterWrite: '5m' } })
    expect(advice.notes[0]).toContain('12s of traffic cannot show')
  })

  test.each([
    ['a loader', undefined],
    ['set', async (cache, key) => (await cache.getIfPresent(key)) ?? cache.set(key, 'x'.repeat(1000))],
  ])('takes at most a quarter of maxMemory, with values from %s', async (_name, step) => {
    const { advice } = await run({
      step,
      options: { maxMemory: 400_000 },
      policy: { loader: () => 'x'.repeat(1000) },
    })
    expect(advice.overrides.rows.maxSize).toBe(50)
    expect(advice.notes.join()).toContain('A larger size would hit more')
  })

  test('is not to cache what is written as often as it is read', async () => {
    const { advice } = await run({ spanMs: 1000, step: withEvery(1, (cache, key) => cache.invalidate(key)) })
    expect(advice).toMatchObject({ verdict: 'do not cache', overrides: { rows: { mode: 'bypass' } } })
    expect(advice.reason).toContain('1.00 writes for each read')
  })

  test('is not to cache keys that are read once, but only after long enough', async () => {
    const step = (cache, _key, n) => cache.get(n)
    expect((await run({ step, spanMs: MINUTE })).advice).toMatchObject({ verdict: 'too little seen' })
    expect((await run({ step })).advice).toMatchObject({ verdict: 'do not cache', firstReads: 1 })
  })
})

test('old traffic ages out, and resetStats forgets it at once', async () => {
  const { cache, clock } = await run()
  const readsAfter = async (ms) => {
    clock.advance(ms)
    await cache.get(1)
    return cache.advice().reads
  }
  expect(await readsAfter(12 * HOUR)).toBe(5001)
  expect(await readsAfter(12 * HOUR)).toBeLessThan(3)
  cache.resetStats()
  expect(cache.advice()).toMatchObject({ verdict: 'too little seen', reads: 0, overrides: {}, bySize: [] })
  expect(await readsAfter(0)).toBe(1)
})

describe('tiercel advise', () => {
  const advise = (...args) =>
    promisify(execFile)(process.execPath, [
      ...[join(import.meta.dirname, '../bin/tiercel.js'), 'advise', ...args],
      ...['--redis', fleet.deployment.nodes[0].url, '--namespace', fleet.namespace],
    ])

  test('counts a load and a write once for the fleet, and gives settings that can be used', async () => {
    const caches = await fleet.caches(3, 'userRows', { loader: (key) => key, doubleDelete: 0 })
    const keys = range(200).map((n) => `secret-${n}`)
    const readAll = async () => {
      for (const cache of caches) await cache.getMany(keys)
    }
    await readAll()
    await caches[0].invalidateMany(keys.slice(0, 100))
    await eventually(() => expect(caches.map((cache) => cache.stats().size)).toEqual([100, 100, 100]))
    await readAll()
    await readAll()

    const [json, { stdout }] = await Promise.all([advise('--json'), advise('userRows')])
    const { caches: advice, overrides, variables } = JSON.parse(json.stdout)
    expect(advice).toMatchObject([{ cache: 'userRows', instances: 3, reads: 1800, writesPerRead: 0.0556 }])
    expect(advice[0].expected.localHitRate).toBe(0.5)
    // The source was asked 300 times, whatever the local size.
    for (const { offload } of advice[0].bySize) expect(offload).toBeCloseTo(1 - 300 / 1800, 2)
    const { policy } = open({ redis: false, overrides: overridesFromEnv(variables) }).cache('userRows', {
      maxSize: 1,
    })
    expect(policy.maxSize).toBe(overrides.userRows.maxSize)
    expect(stdout).toContain(`TIERCEL_USER_ROWS_MAX_SIZE=${policy.maxSize}`)
    expect(stdout).toMatch(/200 +\S+ +50\.0% +83\.\d%/)
    expect(stdout + json.stdout).not.toContain('secret')
  })

  test('leaves out an instance with another policy, and refuses a misspelt cache', async () => {
    const [one] = await fleet.caches(1, 'rows', { loader: (key) => key })
    const [other] = await fleet.caches(1, 'rows', { loader: (key) => key, maxSize: 7 })
    await Promise.all([one.getMany([1, 2]), other.get(1)])
    const [advice] = JSON.parse((await advise('--json')).stdout).caches
    expect(advice).toMatchObject({ verdict: 'too little seen', reads: 2, instances: 1 })
    expect(advice.notes.at(-1)).toContain('another policy')
    await expect(advise('rowz')).rejects.toMatchObject({ code: 2, stderr: expect.stringContaining('rows') })
  })
})
