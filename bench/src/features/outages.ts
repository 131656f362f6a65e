import { setTimeout as sleep } from 'node:timers/promises'
import { startRedis, startRelay } from '@tiercel/testbed'
import { range, seeded, zipf } from '../workload.js'
import { type Feature, instanceOn, timed } from './feature.js'

async function until(isDone: () => Promise<boolean>): Promise<void> {
  while (!(await isDone())) await sleep(1)
}

export const recovery: Feature = async () => {
  await using redis = await startRedis()
  await using relay = await startRelay(redis)
  await using near = await instanceOn(redis.url)
  await using far = await instanceOn(relay.url)
  let version = 1
  const loader = (): number => version
  const [healthy, troubled] = [near.cache('rows', { loader }), far.cache('rows', { loader })]
  const mend = (): Promise<void> => relay.restore() ?? far.ready()

  relay.silence()
  const reads = await timed(async () => {
    for (const key of range(50)) await troubled.get(`new-${key}`)
  })
  await mend()

  await troubled.get(1)
  relay.silence()
  version = 2
  await healthy.invalidate(1)
  const right = await timed(() => until(async () => (await troubled.get(1)) === 2))
  await mend()

  await healthy.get(1)
  relay.silence()
  version = 3
  await Promise.all([troubled.invalidate(1), sleep(15_000)])
  relay.restore()
  const landed = await timed(() => until(async () => (await healthy.get(1)) === 3))
  return [
    ['With a silent link', 'ms'],
    ['50 reads of new keys, one after another', reads],
    ['From an invalidation elsewhere until the reader is right', right],
    ["From the link's return after 15 s until a queued invalidation has landed", landed],
  ]
}

export const staleness: Feature = async () => {
  await using redis = await startRedis()
  await using relay = await startRelay(redis)
  await using tiercel = await instanceOn(relay.url)
  const settings = ['250ms', '1s', '5s', '30s']
  const caches = settings.map((maxStaleness) =>
    tiercel.cache(maxStaleness, { maxStaleness, loader: () => 'row' }),
  )
  const rank = zipf(2000, 1.2, seeded(1))
  for (const cache of caches) {
    await cache.warm(range(2000))
    cache.resetStats()
  }
  relay.cut()
  for (let n = 0, began = performance.now(); n < 20_000; n++) {
    while (performance.now() < began + n) await sleep(1)
    const key = rank()
    await Promise.all(caches.map((cache) => cache.get(key)))
  }
  return [
    ['maxStaleness', 'Queries a second', 'Reads kept from the database'],
    ...caches.map((cache) => [
      cache.name,
      cache.stats().loads / 20,
      `${(100 * cache.stats().sourceOffload).toFixed(0)}%`,
    ]),
  ]
}
