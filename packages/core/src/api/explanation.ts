import type { Mode } from './policy.js'

/** Why a key is as it is. It holds no value, so it is as safe to log as its keys are. */
export interface Explanation {
  readonly cache: string
  /** Its hash under `hashKeys`. */
  readonly key: unknown
  readonly scope?: string
  readonly mode: Mode
  /** In a sentence or two: where a read would be answered, and why. */
  readonly summary: string
  readonly local: LocalExplanation
  readonly redis: RedisExplanation
  /** Those of its entry, in either tier. `*` stands for any tag. */
  readonly tags: readonly string[]
  /** The entries that it was built from, at any depth. */
  readonly dependsOn: readonly Dependency[]
  /** Left out if none is remembered. */
  readonly lastInvalidation?: Invalidation
}

/** Given whenever a tier has an entry, whatever its state. */
export interface EntryFacts {
  /** Since it was loaded, by whichever instance. */
  readonly ageMs?: number
  readonly remainingMs?: number
  readonly version?: number | undefined
  readonly noSuchRow?: true
}

export interface LocalExplanation extends EntryFacts {
  /** `untrusted`: the bus has not been heard for `maxStaleness`, so a read would ask Redis. `off`: `maxSize` is 0. */
  readonly state: 'fresh' | 'expired' | 'invalidated' | 'untrusted' | 'absent' | 'off'
  /** Reads that its entry has answered. */
  readonly hits?: number
  /** Whether this instance is loading the key, and writing it. */
  readonly loading: boolean
  readonly writing: boolean
  /** Whether an invalidation of it awaits Redis in this instance's outbox. */
  readonly queued: boolean
}

export interface RedisExplanation extends EntryFacts {
  /** `away`: Redis has not answered. `off`: the instance has none. */
  readonly state: 'fresh' | 'expired' | 'invalidated' | 'absent' | 'unreadable' | 'away' | 'off'
  readonly redisKey?: string
  /** Whether some instance holds the key's lease. */
  readonly loading?: boolean
  /** How many writes have a marker on it. */
  readonly writers?: number
  /** What is left of its hold-off. */
  readonly holdOffMs?: number
  readonly bytes?: number
}

export interface Dependency {
  readonly cache: string
  /** As text, or a hash if it is long or secret. Left out where any key of that cache counts. */
  readonly key?: string
  readonly scope?: string
}

export interface Invalidation {
  /** `update` covers `put` and transactions too. After a `gap` in the bus, the local tier was dropped to be safe. */
  readonly by: 'invalidate' | 'update' | 'set' | 'refresh' | 'clear' | 'tag' | 'gap'
  readonly tag?: string
  /** Set if it reached this key through an entry that it was built from. */
  readonly dependency?: Dependency
  /** The host and process id of the instance that made it, where that is known. */
  readonly instance?: string
  /** ISO 8601. Both are left out if Redis alone knows of it, and has not kept its time. */
  readonly at?: string
  readonly agoMs?: number
}
