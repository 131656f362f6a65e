import type { Key, Scope } from './key.js'
import type { LockOptions } from './lock.js'
import type { BatchLoader, Duration, Loader } from './policy.js'

/** `'queued'` means that Redis is away, and that the invalidation will be retried until it lands. */
export type Delivery = 'delivered' | 'queued'

/**
 * Only `'delivered'` means that the value was stored. `'queued'`: Redis is away, and the key's invalidation will be
 * retried. `'skipped'`: the cache is in bypass, the key or one of its tags is being written, the key has an unflushed
 * write, or the value has no life or an older version.
 */
export type SetResult = 'delivered' | 'queued' | 'skipped'

/** Where an answer came from. `stale` is an expired value that stood in for a failed or slow load. */
export type Origin = 'local' | 'redis' | 'source' | 'stale' | 'fallback'

export interface WarmProgress {
  /** Keys that are now cached, or known to have no row. */
  readonly warmed: number
  /** Keys whose load failed. Each failure is also an `error` event. */
  readonly failed: number
}

export interface WarmOptions {
  /** Keys in progress at once. Default: 16, or 500 with a `batchLoader`. */
  readonly concurrency?: number | undefined
  /** Called as each key is done. */
  readonly onProgress?: ((progress: WarmProgress) => void) | undefined
  readonly signal?: AbortSignal | undefined
}

export interface SetOptions<K = Key, R = unknown> {
  /** In place of the policy's, for the entry that this call stores. */
  readonly expireAfterWrite?: Duration | ((value: NonNullable<R>, key: K) => Duration) | undefined
  /** Besides the policy's. An entry that was stored without one of them is loaded again. */
  readonly tags?: readonly string[] | undefined
}

export interface GetOptions<K = Key, V = unknown, R = V> extends SetOptions<K, R> {
  /** In place of the policy's, if this call starts the load. */
  readonly loader?: Loader<K, V> | undefined
  /** Rejects this call. The load goes on for the others. */
  readonly signal?: AbortSignal | undefined
  /** Passes over cached values below this version. Rejects with `StaleVersionError` if the source's is too. */
  readonly minVersion?: number | undefined
}

export interface GetManyOptions<K = Key, V = unknown, R = V> extends GetOptions<K, V, R> {
  /** In place of the policy's, for the keys whose loads this call starts. It runs in this call's context. */
  readonly batchLoader?: BatchLoader<K, V> | undefined
}

export interface ScopeOption {
  /** The tenant, for a call that is made outside its requests. */
  readonly scope?: Scope | undefined
}

export interface InvalidateOptions extends ScopeOption {
  /** The version that was written. For the next minute, nothing older is cached. */
  readonly version?: number | undefined
}

export interface UpdateOptions {
  /** Runs one such update of the key at a time, across the fleet. */
  readonly exclusive?: boolean | LockOptions | undefined
  /** Afterwards reloads the key and compares the cache with the source; a difference is repaired and reported. */
  readonly verify?: boolean | undefined
}

export interface UpdateContext {
  /** With `exclusive`: aborts if the lock is lost. */
  readonly signal?: AbortSignal
  /** With `exclusive`: the lock's fencing token. */
  readonly token?: number
}

export interface CacheEntry<R> {
  readonly value: R
  /** Where this answer came from. */
  readonly tier: Origin
  /** Since it was loaded, by whichever instance. */
  readonly ageMs: number
  /** Until it expires. */
  readonly remainingMs: number
}

export interface Reservation<K, V, R = V> {
  /** False if the key is being loaded or written elsewhere, or Redis is away: `fill` then stores locally and briefly. */
  readonly isLeased: boolean
  /** Stores the value. False if an invalidation may have come since `reserve`: nothing old is then left. With `scope`, call it in the same tenant. */
  fill(value: V | R | undefined, options?: Pick<SetOptions<K, R>, 'expireAfterWrite'>): Promise<boolean>
  /** Gives up. This happens by itself after `loadTimeout`. */
  release(): void
}
