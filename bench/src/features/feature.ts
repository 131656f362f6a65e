import { createTiercel, type Tiercel } from 'tiercel'
import { quiet } from '../contenders.js'
import { percentile } from '../workload.js'

/** A measurement, which gives a table. */
export type Feature = () => Promise<(string | number)[][]>

/** A ready instance on its defaults. */
export async function instanceOn(redis: string, namespace = 'bench'): Promise<Tiercel> {
  const tiercel = createTiercel({ redis, namespace, logger: quiet })
  await tiercel.ready()
  return tiercel
}

export async function timed(work: () => Promise<unknown>): Promise<number> {
  const began = performance.now()
  await work()
  return performance.now() - began
}

export const p50AndP99 = (times: number[]): number[] => [percentile(times, 0.5), percentile(times, 0.99)]
