import { type Advice, createTiercel } from 'tiercel'
import { seeded } from '../workload.js'

type Keys = readonly (string | number)[]

/** A trace has no times or writes, so it is spread evenly over this long, and so many reads are followed by a write. */
const SPAN_MS = 40 * 60_000
const WRITES = 0.02

/** `isTimed` gives it those times and writes. Otherwise it runs at full speed on the real clock. */
async function replay(
  keys: Keys,
  policy: { maxSize?: number; expireAfterWrite?: number },
  isTimed: boolean,
): Promise<{ advice: Advice; offload: number }> {
  let now = 0
  const random = seeded(2)
  const tiercel = createTiercel({ redis: false, ...(isTimed && { clock: { now: () => now } }) })
  const cache = tiercel.cache('trace', { ...policy, loader: (_key: string | number) => 1 })
  for (const key of keys) {
    now += SPAN_MS / keys.length
    await cache.get(key)
    if (isTimed && random() < WRITES) await cache.invalidate(key)
  }
  const result = { advice: cache.advice(), offload: cache.stats().sourceOffload }
  await tiercel.close()
  return result
}

/** How far each advised hit rate is from that of a real cache of that size. */
export async function sizeErrors(keys: Keys): Promise<{ errors: number[]; sampleRate: number }> {
  const { bySize, sampleRate } = (await replay(keys, {}, false)).advice
  const errors: number[] = []
  for (const { maxSize, localHitRate } of bySize)
    errors.push(100 * Math.abs(localHitRate - (await replay(keys, { maxSize }, false)).offload))
  return { errors, sampleRate }
}

/** How far each advised offload is from that of a real cache of that life, and of the recommended size. */
export async function lifeErrors(keys: Keys): Promise<number[]> {
  const { byLife, overrides } = (await replay(keys, {}, true)).advice
  const maxSize = overrides.trace?.maxSize ?? keys.length
  const errors: number[] = []
  for (const { lifeMs, offload } of byLife) {
    const real = await replay(keys, { maxSize, expireAfterWrite: lifeMs }, true)
    errors.push(100 * Math.abs(offload - real.offload))
  }
  return errors
}
