import type { Extension } from '@tiercel/invalidation'
import type { Advice } from './advice.js'
import type { AuditOptions, AuditResult } from './audit.js'
import type {
  CacheEntry,
  Delivery,
  GetManyOptions,
  GetOptions,
  InvalidateOptions,
  Reservation,
  ScopeOption,
  SetOptions,
  SetResult,
  UpdateContext,
  UpdateOptions,
  WarmOptions,
  WarmProgress,
} from './calls.js'
import type { Counter, CounterOptions } from './counter.js'
import type { Events } from './events.js'
import type { Explanation } from './explanation.js'
import type { Frozen } from './frozen.js'
import type { Changed, Health, TiercelStats } from './instance.js'
import type { Key } from './key.js'
import type { LockContext, LockOptions } from './lock.js'
import type {
  CacheDefinition,
  Duration,
  Mode,
  Policy,
  Protection,
  ResolvedPolicy,
  Served,
  WriteEntry,
} from './policy.js'
import type { CacheStats } from './stats.js'

export interface Tiercel extends AsyncDisposable {
  readonly namespace: string

  /** Makes a cache. A name may be used once; a definition without `extra`, or one that is evaluated again, gives the same cache. */
  cache<K extends Key = Key, V = unknown, P extends Protection = 'frozen'>(
    name: string,
    policy?: Policy<K, V, P>,
  ): Cache<K, V, Served<V, P>>
  cache<K, V, P extends Protection>(
    definition: CacheDefinition<K, V, P>,
    extra?: NoInfer<Policy<K, V, P>>,
  ): Cache<K, V, Served<V, P>>
  /** For a loader that gives `null`, as Prisma and TypeORM do. The cache then gives it too. */
  cache<K extends Key = Key, V = unknown, P extends Protection = 'frozen'>(
    name: string,
    policy: Policy<K, V | null, P>,
  ): Cache<K, V | null, Served<V | null, P>>
  cache<K, V, P extends Protection>(
    definition: CacheDefinition<K, V, P>,
    extra: NoInfer<Policy<K, V | null, P>>,
  ): Cache<K, V | null, Served<V | null, P>>
  counter<K extends Key = Key>(name: string, options: CounterOptions<K>): Counter<K>

  /** Invalidates the entries with these tags in every cache, for every tenant unless `scope` names one. */
  invalidateTag(tags: string | readonly string[], options?: ScopeOption): Promise<Delivery>
  /** Runs a transaction, and invalidates what it changed once it has settled. */
  invalidateAfter<T>(work: (changed: Changed) => T | PromiseLike<T>): Promise<T>
  /** Runs `work` while no other instance holds the lock of this name. Rejects if Redis is away. It is not re-entrant. */
  lock<T>(name: string, work: (context: LockContext) => T | PromiseLike<T>, options?: LockOptions): Promise<T>

  /** Resolves when Redis and the bus are up, or rejects with the cause after `timeout` (10 s). Calling it is optional. */
  ready(options?: { readonly timeout?: Duration | undefined }): Promise<void>
  /** Waits up to `timeout` (2 s) for writes and queued invalidations, and says how many were left. */
  close(options?: { readonly timeout?: Duration | undefined }): Promise<{ readonly undelivered: number }>
  health(): Health
  stats(): TiercelStats
  /** Returns the function that removes the listener. */
  on<E extends keyof Events>(event: E, listener: Events[E]): () => void
  off<E extends keyof Events>(event: E, listener: Events[E]): void
  readonly extension: Extension
}

/** One entity's cache. It takes `V`s and hands out `R`s, which by default are the same values, frozen. */
export interface Cache<K = Key, V = unknown, R = Frozen<V>> {
  readonly name: string
  /** The instance that it belongs to. */
  readonly tiercel: Tiercel
  /** The settings in force: all layers of the policy and the defaults, with durations in milliseconds. */
  readonly policy: ResolvedPolicy
  /** The policy's, unless `setMode` or `tiercel mode` has chosen another since. */
  readonly mode: Mode

  /** The value from the local tier, Redis or the loader; `undefined` if there is no such row. */
  get(key: K, options?: GetOptions<K, V, R>): Promise<R | undefined>
  get(key: K, options: GetOptions<K, V | null, R>): Promise<R | null | undefined>
  /** As `get`, for the values in the order of `keys`. Rejects if any load fails. */
  getMany(keys: Iterable<K>, options?: GetManyOptions<K, V, R>): Promise<(R | undefined)[]>
  getMany(keys: Iterable<K>, options: GetManyOptions<K, V | null, R>): Promise<(R | null | undefined)[]>
  /** Looks in both tiers, and never loads. */
  getIfPresent(key: K): Promise<R | undefined>
  /** As `get`, with the value's origin and age. With `load: false`, as `getIfPresent`. */
  getEntry(
    key: K,
    options?: GetOptions<K, V, R> & { readonly load?: boolean },
  ): Promise<CacheEntry<R> | undefined>
  /** Looks in the local tier only. It is not counted, and does not count as a use. */
  peek(key: K): R | undefined

  /** Runs `write` so that nothing old stays cached, even if it throws or this process dies after its commit. */
  update<T>(
    key: K,
    write: (context: UpdateContext) => T | PromiseLike<T>,
    options?: UpdateOptions,
  ): Promise<T>
  /** Writes through the policy's `writer`, at once or behind, and caches the value. */
  put(key: K, value: V | R | undefined, options?: SetOptions<K, R>): Promise<void>
  /** Stores in the cache alone, if it resolves `'delivered'`. For a row of the source, use `update` or `put`. */
  set(key: K, value: V | R | undefined, options?: SetOptions<K, R>): Promise<SetResult>
  /** Call it after the commit. `'queued'` means that Redis is away, and that it will be retried until it lands. */
  invalidate(key: K, options?: InvalidateOptions): Promise<Delivery>
  invalidateMany(keys: Iterable<K>, options?: ScopeOption): Promise<Delivery>
  /** Invalidates every entry, of every tenant, in constant time. */
  clear(): Promise<Delivery>

  /** Loads the key anew while its old value goes on being served, and gives the new one. */
  refresh(key: K, options?: SetOptions<K, R> & Pick<GetOptions<K, V, R>, 'loader'>): Promise<R | undefined>
  /** Reads `keys` into both tiers. */
  warm(keys: Iterable<K> | AsyncIterable<K>, options?: WarmOptions): Promise<WarmProgress>
  /** For code that looks up and stores in two steps. Await it before reading the source. */
  reserve(key: K, options?: SetOptions<K, R>): Promise<Reservation<K, V, R>>
  /** Resolves once every earlier write-behind `put` of the fleet is in the source; rejects if the writer fails. */
  flush(): Promise<void>
  /** The write-behind entries that the writer keeps refusing. They are retried every ten seconds, and by `flush`. */
  setAside(): Promise<WriteEntry<K, R>[]>
  /** Compares a sample of both tiers with the source. With `every`, it resolves after the first round. */
  audit(options?: AuditOptions): Promise<AuditResult>
  /** Its methods throw unless the policy has a filter. */
  readonly filter: CacheFilter<K>

  /** For this instance, until `tiercel mode` next chooses one for the fleet. Writes invalidate in every mode. */
  setMode(mode: Mode): void
  /** What each tier holds for the key, what that depends on, and what last invalidated it. It loads and counts nothing. */
  explain(key: K, options?: ScopeOption): Promise<Explanation>
  /** What other sizes and lives would take off the source, by a sample of this instance's traffic, and a policy to match. */
  advice(): Advice
  /** The keys that this instance has read most since `resetStats()`. Counts may be too low, never too high. */
  hotKeys(count?: number): { readonly key: K; readonly hits: number; readonly scope?: string }[]
  stats(): CacheStats
  resetStats(): void
}

export interface CacheFilter<K> {
  /** Admits a key whose row was made without an invalidation. */
  add(key: K): Promise<Delivery>
  /** Turns a key away until it is next written or invalidated. Call it after the row's deletion. Cuckoo filters only. */
  remove(key: K): Promise<void>
  /** Builds the filter anew from `keys()`. The old one answers meanwhile. */
  rebuild(): Promise<void>
}
