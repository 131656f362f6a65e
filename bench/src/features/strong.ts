import { setTimeout as sleep } from 'node:timers/promises'
import { startRedis } from '@tiercel/testbed'
import { range } from '../workload.js'
import { type Feature, instanceOn, p50AndP99, timed } from './feature.js'

export const strong: Feature = async () => {
  await using redis = await startRedis()
  const table: (string | number)[][] = [
    ['Instances', 'Strong p50 ms', 'Strong p99 ms', 'Bounded p50 ms', 'Bounded p99 ms'],
  ]
  for (const count of [2, 8, 32]) {
    const instances = await Promise.all(range(count).map(() => instanceOn(redis.url, `fleet${count}`)))
    const row: (string | number)[] = [String(count)]
    for (const consistency of ['strong', 'bounded'] as const) {
      const caches = instances.map((tiercel) =>
        tiercel.cache(consistency, { consistency, loader: () => 'row' }),
      )
      // A register that is younger than maxStaleness is waited out.
      await sleep(1500)
      const times: number[] = []
      for (const n of range(300)) {
        await Promise.all(caches.map((cache) => cache.get(1)))
        times.push(await timed(async () => caches[n % count]?.update(1, () => {})))
      }
      row.push(...p50AndP99(times))
    }
    table.push(row)
    await Promise.all(instances.map((tiercel) => tiercel.close()))
  }
  return table
}
