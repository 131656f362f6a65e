/** What a cache's own traffic says about its policy. Rates are from 0 to 1. */
export interface Advice {
  readonly cache: string
  readonly verdict: 'cache' | 'do not cache' | 'too little seen'
  /** The verdict's grounds, in a sentence. */
  readonly reason: string
  /** For `createTiercel`, by the cache's name. Empty if too little has been seen. */
  readonly overrides: Readonly<Record<string, AdvisedPolicy>>
  /** What the recommended policy would have given. Only with the verdict `'cache'`. */
  readonly expected?: { readonly offload: number; readonly localHitRate: number }
  readonly reads: number
  readonly observedMs: number
  /** Writes and invalidations, wherever in the fleet they were made, for each read. */
  readonly writesPerRead: number
  /** The share of reads that were the first of their key on their instance. They count as local misses. */
  readonly firstReads: number
  /** The share of keys that are in the sample. */
  readonly sampleRate: number
  /** At the present life. */
  readonly bySize: readonly SizeAdvice[]
  /** At the recommended size, for the lives that have been observed twice over. */
  readonly byLife: readonly LifeAdvice[]
  /** What the figures leave out, for this cache. */
  readonly notes: readonly string[]
}

export interface AdvisedPolicy {
  readonly maxSize?: number
  readonly expireAfterWrite?: string
  readonly mode?: 'bypass'
}

export interface SizeAdvice {
  readonly maxSize: number
  /** About how much memory so many entries take, on each instance. */
  readonly bytes: number
  readonly localHitRate: number
  /** The share of reads that the source is spared. With Redis, it does not depend on the size. */
  readonly offload: number
}

export interface LifeAdvice {
  readonly lifeMs: number
  readonly offload: number
}
