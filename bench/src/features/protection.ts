import { setTimeout as sleep } from 'node:timers/promises'
import { startRedis } from '@tiercel/testbed'
import { bloomFilter, cuckooFilter } from 'tiercel'
import { range } from '../workload.js'
import { type Feature, instanceOn, timed } from './feature.js'

const KEYS = 1_000_000
const MADE_UP = 300_000

export const filters: Feature = async () => {
  const table: (string | number)[][] = [
    ['Filter', 'Made-up keys let through', 'Real keys refused', 'Bytes', 'Seconds to build'],
  ]
  for (const [name, filter] of Object.entries({ bloomFilter, cuckooFilter })) {
    await using redis = await startRedis()
    await using tiercel = await instanceOn(redis.url)
    const cache = tiercel.cache('rows', {
      filter: filter({ capacity: KEYS, errorRate: 0.01, keys: () => range(KEYS) }),
      // Nothing is stored, so every key meets the filter.
      batchLoader: (_keys: number[], { skipCache }) => skipCache() ?? new Map(),
    })
    await cache.filter.rebuild()
    const buildMs = await timed(() => cache.filter.rebuild())
    const filtered = async (first: number, count: number): Promise<number> => {
      cache.resetStats()
      for (let at = 0; at < count; at += 1000) await cache.getMany(range(1000).map((n) => first + at + n))
      return cache.stats().filtered
    }
    const through = `${(100 - (100 * (await filtered(KEYS, MADE_UP))) / MADE_UP).toFixed(2)}%`
    table.push([
      name,
      through,
      await filtered(0, KEYS),
      await redis.client.strlen('bench:#filter:{rows}'),
      buildMs / 1000,
    ])
  }
  return table
}

export const refresh: Feature = async () => {
  await using redis = await startRedis()
  const instances = await Promise.all(range(8).map(() => instanceOn(redis.url)))
  const policy = {
    refreshAfterWrite: '1s',
    expireAfterWrite: Number.POSITIVE_INFINITY,
    loader: () => sleep(100, 'row'),
  }
  const caches = instances.map((tiercel) => tiercel.cache('rows', policy))
  await Promise.all(caches.map((cache) => cache.get('hot')))
  const times: number[] = []
  for (const end = performance.now() + 30_000; performance.now() < end; await sleep(1)) {
    for (const cache of caches) times.push(await timed(() => cache.get('hot')))
  }
  await Promise.all(instances.map((tiercel) => tiercel.close()))
  const loads = caches.reduce((sum, cache) => sum + cache.stats().loads, 0)
  return [
    ['Instances', 'Reads', 'Loads', 'Reads that took over 50 ms'],
    ['8', times.length, loads, times.filter((ms) => ms > 50).length],
  ]
}
