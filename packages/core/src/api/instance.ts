import type { FeedStats } from '@tiercel/invalidation'
import type { Cluster, Redis, RedisOptions } from 'ioredis'
import type { ScopeOption } from './calls.js'
import type { Logger } from './events.js'
import type { AnyPolicy, Duration, Override } from './policy.js'
import type { CacheStats, WriteBehindStats } from './stats.js'

export type TiercelOptions = CommonOptions &
  (
    | {
        /**
         * A URL, ioredis options, or an ioredis client whose settings are copied; `false` for no Redis.
         * `undefined` throws, so that an unset variable cannot turn Redis off.
         */
        readonly redis: RedisInput | false | undefined
        /** Instances with the same one share their entries, so give each application and environment its own. */
        readonly namespace: string
      }
    | { readonly redis: false; readonly namespace?: string | undefined }
  )

interface CommonOptions {
  /** Gives the login for each new connection, in place of the one in `redis`; for tokens that expire. */
  readonly credentials?: (() => Credentials | PromiseLike<Credentials>) | undefined
  /** The policy that every cache starts from. */
  readonly defaults?: Omit<AnyPolicy, 'values'> | undefined
  /** Policies by cache name, applied last. `overridesFromEnv()` reads them from the environment. */
  readonly overrides?: Readonly<Record<string, Override>> | undefined
  /** Bytes for all local tiers together. Default: a quarter of the heap limit, shared by the process's instances. */
  readonly maxMemory?: number | undefined
  /** The deadline for one Redis request. Default: `'250ms'`. */
  readonly redisTimeout?: Duration | undefined
  /** Gets one line for each change of state. Default: warnings go to stderr. */
  readonly logger?: Logger | undefined
  /** For tests. Fake timers work without it. */
  readonly clock?: Clock | undefined
}

export interface Credentials {
  /** Default: the one in `redis`. */
  readonly username?: string | undefined
  readonly password: string
}

export interface Health {
  readonly status: 'ok' | 'degraded'
  /** Whether every primary is connected. `off` with `redis: false`. */
  readonly redis: 'up' | 'down' | 'off'
  /** Whether this instance hears invalidations. */
  readonly bus: 'up' | 'down' | 'off'
  readonly outbox: { readonly size: number; readonly oldestMs: number }
  /** Why it is degraded. */
  readonly cause?: string
  /** The names in `overrides` that no cache of this instance has, if there are any. */
  readonly unusedOverrides?: readonly string[]
}

/** The totals of all caches, and each part's own figures. */
export interface TiercelStats extends CacheStats {
  readonly caches: Readonly<Record<string, CacheStats>>
  readonly counters: Readonly<Record<string, WriteBehindStats>>
  readonly feeds: Readonly<Record<string, FeedStats>>
}

/** Says what a transaction changes. */
export interface Changed {
  /** Places a marker on the key. Await it before the commit. */
  <K>(cache: { invalidate(key: K): unknown }, key: NoInfer<K>): Promise<void>
  /** Places a marker on the tags, for every tenant unless `scope` names one. Await it before the commit. */
  tag(tags: string | readonly string[], options?: ScopeOption): Promise<void>
  /** Places a marker on every key of the cache. Await it before the commit. */
  clear(cache: { clear(): unknown }): Promise<void>
}

/** Monotonic milliseconds. */
export interface Clock {
  now(): number
}

/** A URL, ioredis options, or an ioredis client whose settings are copied. */
export type RedisInput = string | RedisOptions | Redis | Cluster
