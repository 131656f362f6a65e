import type { FilterDefinition } from './filter.js'
import type { Frozen } from './frozen.js'
import type { Key, Scope } from './key.js'
import type { Classes, Codec, StandardSchema } from './values.js'

export type Protection = 'frozen' | 'copied' | 'shared'
/** In `'shadow'` and `'bypass'` the source answers every read. In `'shadow'` the cache runs alongside, and is compared with it. */
export type Mode = 'normal' | 'shadow' | 'bypass'

type Awaitable<T> = T | PromiseLike<T>

/** What a cache with this protection hands out for a `V`. */
export type Served<V, P extends Protection> = P extends 'frozen' ? Frozen<V> : V

/** Gives `undefined` for "no such row". */
export type Loader<K, V> = (key: K, context: LoadContext) => Awaitable<V | undefined>

/** Gives a `Map` by key, in any order. A key that it leaves out has no row, and one with an `Error` fails alone. */
export type BatchLoader<K, V> = (
  keys: K[],
  context: LoadContext,
) => Awaitable<ReadonlyMap<unknown, V | Error | undefined>>

/** How one cache behaves. `undefined` counts as not given. */
export type Policy<K, V, P extends Protection = 'frozen'> = {
  /** Reads one key from the source, in the `AsyncLocalStorage` context of the call that started the load. */
  readonly loader?: Loader<K, V> | undefined
  /** Reads up to 1,000 keys at once, for `getMany` and for `get`s made in one turn. It runs in no request's context. */
  readonly batchLoader?: BatchLoader<K, V> | undefined
  /** `'frozen'` (the default) shares one read-only value; `'copied'` gives each read its own; `'shared'` protects nothing. */
  readonly values?: P | undefined
  /** The canonical form of a key, such as its lower case or an ObjectId's text. The loader gets the key as given. */
  readonly key?: ((given: K) => Key) | undefined
  /** Turns away keys that do not exist: `bloomFilter(…)` or `cuckooFilter(…)`. */
  readonly filter?: FilterDefinition<NoInfer<K>> | undefined
  /** The answer when a load fails or is shed. It is never stored. */
  readonly fallback?: ((key: NoInfer<K>, error: unknown) => Awaitable<NoInfer<V> | undefined>) | undefined
  /** Stores what `put` is given. It must throw if it has not stored every entry. */
  readonly writer?: ((entries: WriteEntry<K, Served<NoInfer<V>, NoInfer<P>>>[]) => unknown) | undefined
  /** Called soon after an entry has left the local tier. */
  readonly onRemoval?:
    | ((key: NoInfer<K>, value: Served<NoInfer<V>, NoInfer<P>>, cause: RemovalCause) => unknown)
    | undefined
} & RowPolicy<NoInfer<K>, NonNullable<Served<NoInfer<V>, NoInfer<P>>>> &
  PlainPolicy

/** The options that look at a value. None is called for `undefined` or `null`. */
export interface RowPolicy<K, Row> {
  /** An entry's life in both tiers, never exceeded. A function's zero or less means "do not store". Default: `'5m'`. */
  readonly expireAfterWrite?: Duration | ((value: Row, key: K) => Duration) | undefined
  /** An entry's share of `maxWeight`. Default: its encoded bytes, its key and the entry's own bytes. */
  readonly weigher?: ((value: Row, key: K) => number) | undefined
  /** Names that `invalidateTag` drops the entry by. All caches of the namespace share them. */
  readonly tags?: ((value: Row, key: K) => readonly string[]) | undefined
  /** Rises with each write of a row. An older version then never replaces a newer one. */
  readonly version?: ((value: Row) => number | bigint | Date) | undefined
}

/** The options that do not depend on the types of keys and values. */
export interface PlainPolicy {
  /** The mode that the cache starts in, unless `tiercel mode` has chosen one for the fleet. Default: `'normal'`. */
  readonly mode?: Mode | undefined
  /** Local entries. `0` turns the local tier off. Default: 10,000, or no limit with `maxWeight`. */
  readonly maxSize?: number | undefined
  /** A bound on the local tier by `weigher`. */
  readonly maxWeight?: number | undefined
  /** `'s3fifo'` resists scans and keys that are read once. Default: `'lru'`. */
  readonly eviction?: 'lru' | 's3fifo' | undefined
  /** A shorter life for the local copy, from when it was made. */
  readonly localExpireAfterWrite?: Duration | undefined
  /** Ends the local copy when it has not been read for this long. */
  readonly expireAfterAccess?: Duration | undefined
  /** The life of `undefined` and `null`; `0` stores neither. Default: `'10s'`. */
  readonly expireAbsentAfter?: Duration | undefined
  /** Each life is shortened by up to this share, so that entries made together do not end together. Default: 0.1. */
  readonly jitter?: number | undefined
  /** How long after an invalidation another instance may still return the old value. Default: `'1s'`. */
  readonly maxStaleness?: Duration | undefined
  /** `'strong'` makes reads linearizable with `update` and `put`. Writes then need Redis. Default: `'bounded'`. */
  readonly consistency?: 'bounded' | 'strong' | undefined
  /** Aborts the loader's `signal` and rejects with `LoadTimeoutError`. It also bounds the wait for a place. Default: `'30s'`. */
  readonly loadTimeout?: Duration | undefined
  /** Caches that give the same name share one limit on their loads. Default: a limit for this cache alone. */
  readonly source?: string | undefined
  /** Calls of the loader at once, on this instance; `Infinity` for any number. Default: a limit that adapts to the source. */
  readonly maxConcurrentLoads?: number | undefined
  /** Calls of the loader in any second, on this instance. */
  readonly maxLoadsPerSecond?: number | undefined
  /** Calls that may wait for a place. Past it, a load is shed with `OverloadError`. Default: as many as can start in time. */
  readonly maxQueuedLoads?: number | undefined
  /** A read past this age returns at once, and starts one refresh for the fleet. */
  readonly refreshAfterWrite?: Duration | undefined
  /** For how long an expired value may stand in when its load fails. An invalidated one never does. */
  readonly staleIfError?: Duration | undefined
  /** With `staleIfError`: the expired value also stands in for a load that is slower than this. */
  readonly softTimeout?: Duration | undefined
  /** `false` stops this cache's entries from following the entries that their loader read. */
  readonly dependencies?: boolean | undefined
  /** The present tenant, which joins each key and tag. A call throws if it is empty. */
  readonly scope?: (() => Scope | null | undefined) | undefined
  /** Only a SHA-256 hash of each key leaves the process. */
  readonly hashKeys?: boolean | undefined
  /** Classes whose instances come back as such, besides those of earlier layers of the policy. */
  readonly classes?: Classes | undefined
  /** Replaces the default codec. */
  readonly codec?: Codec | undefined
  /** Change it when the shape of the values changes: entries of another version are misses. */
  readonly schemaVersion?: string | number | undefined
  /** An entry in Redis that fails it is a miss; a loaded value that fails it is an error. */
  readonly schema?: StandardSchema | undefined
  /** Compresses values of more bytes than this in Redis. */
  readonly compressAbove?: number | undefined
  /** On a Cluster, how many copies of each key share its reads. Default: 1. */
  readonly shards?: number | undefined
  /** `put` resolves once Redis has the value, and `writer` gets it later, in a batch. */
  readonly writeBehind?: boolean | WriteBehindOptions | undefined
  /** Whatever is loaded this soon after an invalidation expires then too. `0` is off. Default: `'1s'`. */
  readonly doubleDelete?: Duration | undefined
}

/** A policy for caches of any type. */
// biome-ignore lint/suspicious/noExplicitAny: its functions may declare whichever key and value they expect
export type AnyPolicy = Policy<any, any, Protection>

/** Applied over a cache's policy. `null` unsets an option, which then has its built-in default. */
export type Override = { readonly [Name in keyof AnyPolicy]?: AnyPolicy[Name] | null }

/** A cache's name and policy, for services to share. */
export interface CacheDefinition<K, V, P extends Protection = 'frozen'> {
  readonly name: string
  readonly policy: Policy<K, V, P>
}

/** Milliseconds, or text such as `'500ms'`, `'30s'`, `'5m'`, `'2h'` or `'7d'`. */
export type Duration = number | `${number}${'ms' | 's' | 'm' | 'h' | 'd'}` | (string & {})

/** Why an entry left the local tier. `remote` is another instance's invalidation, or the risk of having missed one. */
export type RemovalCause = 'size' | 'expired' | 'explicit' | 'replaced' | 'remote'

/** What a loader is told besides its key. */
export interface LoadContext {
  /** Aborts at `loadTimeout`. Pass it on to the query. */
  readonly signal: AbortSignal
  /** Hands the result to those who wait for it, and stores it nowhere. */
  skipCache(): void
  /** Tags the entry that is being loaded, "no such row" included. In a batch, it tags them all. */
  tag(...tags: string[]): void
  /** The tenant, in a cache with `scope`. A refresh or a batch runs outside any request, so read it here. */
  readonly scope: string | undefined
  /** A replica may not have the latest write yet: read the primary. */
  readonly recentlyWritten: boolean
}

export interface WriteBehindOptions {
  /** How often each instance looks for writes to flush. Default: `'1s'`. */
  readonly flushEvery?: Duration | undefined
  /** The most entries in one call of `writer`. Default: 500. */
  readonly maxBatch?: number | undefined
  /** About how many keys may await a flush. Past it, a write waits for room. Default: 100,000. */
  readonly maxPending?: number | undefined
  /** Whether a write waits until Redis's replicas have it. Default: `true`, except for a counter without `min`. */
  readonly waitForReplicas?: boolean | undefined
}

/** One write for the source. */
export interface WriteEntry<K = unknown, V = unknown> {
  readonly key: K
  readonly value: V
  /** Rises with each write of the key. Store it, and refuse a lower one, to be safe from a stalled flusher. */
  readonly sequence: number
  /** The tenant, in a cache with `scope`. */
  readonly scope?: string
  /** Only from `setAside()`: Redis has gone back in time, so the source may hold something newer. It is never retried. */
  readonly isDoubtful?: true
}

type InMilliseconds<T> = [Extract<T, `${number}ms`>] extends [never] ? T : Exclude<T, string>

/** Options once they have been checked: each duration is in milliseconds. */
export type Resolved<Options> = { readonly [Name in keyof Options]?: InMilliseconds<Options[Name]> }

/** A policy as the core sees it, which is without the types of its keys and values. */
export type UntypedPolicy = Policy<unknown, unknown, Protection>

export type FlushOptions = Required<Resolved<WriteBehindOptions>>

type Defaulted =
  | ('mode' | 'values' | 'maxSize' | 'eviction' | 'expireAfterWrite' | 'expireAbsentAfter' | 'jitter')
  | ('maxStaleness' | 'consistency' | 'loadTimeout' | 'shards' | 'doubleDelete' | 'dependencies')

/** The settings in force. Each part of the core picks those that it needs from this type. */
export type ResolvedPolicy = Omit<Resolved<UntypedPolicy>, 'writeBehind'> &
  Required<Pick<Resolved<UntypedPolicy>, Defaulted>> & { readonly writeBehind: FlushOptions | undefined }
