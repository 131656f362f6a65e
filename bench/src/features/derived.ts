import { setTimeout as sleep } from 'node:timers/promises'
import { setFlagsFromString } from 'node:v8'
import { runInNewContext } from 'node:vm'
import { startRedis } from '@tiercel/testbed'
import type { Cache } from 'tiercel'
import { range } from '../workload.js'
import { type Feature, instanceOn } from './feature.js'

const PAGES = range(1000)
const DEPENDENCIES = 20
const [PER_SECOND, SECONDS, EVERY_MS] = [5000, 60, 10]

/** Pages are read from both tiers while rows that none of them has read are invalidated, each row once. */
export const derived: Feature = async () => {
  setFlagsFromString('--expose-gc')
  const collectGarbage: () => void = runInNewContext('gc')
  await using redis = await startRedis()
  let builds = 0
  const open = async (maxSize: number): Promise<{ products: Cache<number>; pages: Cache<number> }> => {
    const tiercel = await instanceOn(redis.url)
    const products = tiercel.cache<number, unknown>('products', { loader: (id) => id })
    const loader = (page: number): unknown => {
      builds++
      return products.getMany(range(DEPENDENCIES).map((n) => page * DEPENDENCIES + n))
    }
    return { products, pages: tiercel.cache<number, unknown>('pages', { loader, maxSize }) }
  }
  const [writer, local, remote] = [await open(0), await open(PAGES.length), await open(0)]
  await local.products.warm(range(PAGES.length * DEPENDENCIES))
  await local.pages.warm(PAGES)
  builds = 0

  const table: (string | number)[][] = [['Seconds', 'Invalidations', 'Pages rebuilt', 'Redis MB', 'Heap MB']]
  const began = performance.now()
  let sent = 0
  for (let seconds = 0; seconds <= SECONDS; seconds += SECONDS / 4) {
    while (sent < seconds * PER_SECOND) {
      const due = Math.min(seconds * PER_SECOND, ((performance.now() - began) / 1000) * PER_SECOND)
      const writes = range(Math.max(0, Math.floor(due - sent))).map(() => writer.products.invalidate(-++sent))
      await Promise.all([
        ...writes,
        remote.pages.get(sent % PAGES.length),
        local.pages.get(sent % PAGES.length),
        sleep(EVERY_MS),
      ])
    }
    await Promise.all([local.pages.getMany(PAGES), remote.pages.getMany(PAGES)])
    collectGarbage()
    const used = Number(/used_memory:(\d+)/.exec(await redis.client.info('memory'))?.[1])
    table.push([String(seconds), sent, String(builds), used / 1e6, process.memoryUsage().heapUsed / 1e6])
  }
  await Promise.all([writer, local, remote].map(({ pages }) => pages.tiercel.close()))
  return table
}
