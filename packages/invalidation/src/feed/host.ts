/* All that feeds know of the `tiercel` package. */

export type Delivery = 'delivered' | 'queued'
export type Scope = string | number | bigint

export interface Evictable<K = never> {
  readonly name: string
  invalidateMany(keys: Iterable<K>, options?: { scope?: Scope | undefined }): Promise<Delivery>
  clear(): Promise<Delivery>
}

/** No read of it is a dependency of the loader that is calling. */
export interface OwnCache {
  peek(key: string): string | undefined
  get(key: string, loader: () => Promise<string>, tags: readonly string[]): Promise<string | undefined>
}

export interface FeedStats {
  /** Whether this instance is the one that reads the feed. */
  readonly leading: boolean
  /** The age of the oldest change that has been read and not delivered, or how long the feed has been down. */
  readonly lagMs: number
  readonly changes: number
  /** Messages that could not be decoded. */
  readonly setAside: number
  /** Why changes are not being delivered, if they are not. */
  readonly stalled?: string
}

export interface RedisClient {
  call(name: string, ...args: (string | number)[]): Promise<unknown>
  disconnect(): void
}

/** Keeps an instance's connections from applications. It is registered, since both builds of a package may be loaded. */
export const REDIS: unique symbol = Symbol.for('tiercel.redis')

export function redisOf(extension: Extension): FeedRedis {
  return Reflect.get(extension, REDIS)
}

/** Where feeds keep their checkpoints and read their streams. */
export interface FeedRedis {
  /** The Redis key for `name` in this namespace. */
  key(name: string): string
  /** Sends a command to the primary of `key`. `args` are all of its arguments. */
  command(name: string, key: string, args: (string | number)[]): Promise<unknown>
  /** A connection of the caller's own to the primary of `key`. It does not reconnect. */
  connect(key: string): Promise<RedisClient>
}

/** A transaction of the source, which a driver's adapter can see and the core cannot. */
export interface Transaction {
  /** The loader or write function that is calling, if there is one, has sent a statement in it. */
  join(): void
  /** Resolves once the writes that were left open in it have been closed. `isUndone` if its own may not stand. */
  end(isUndone: boolean): Promise<void>
}

/** What feeds and adapters need of an instance. Applications have no use for it. */
export interface Extension {
  readonly logger: { warn(fields: object, message: string): void }
  /** The cache of this name, if this instance has one. */
  cache(name: string): Evictable | undefined
  /** Whether the present async context is that of a running loader or write function. */
  readonly hasCaller: boolean
  /** Call it before the statement that may begin a transaction. */
  transaction(): Transaction
  /** A cache for an adapter's own bookkeeping. It has this life and no other policy, and is left out of `stats()`. */
  ownCache(name: string, expireAfterWrite: number): OwnCache
  /** Invalidates every cache of the namespace. */
  invalidateAll(): Promise<Delivery>
  /** Emits `error`, and logs `summary`, which must be fixed text. */
  report(summary: string, cause: unknown): void
  /** Runs `work` under a lock of the fleet. */
  lead<T>(
    name: string,
    work: (context: { signal: AbortSignal }) => Promise<T>,
    options: { waitTimeout: number; signal: AbortSignal },
  ): Promise<T>
  /** Has `close()` wait for `stop` first. The result undoes that. */
  onClose(stop: () => Promise<unknown>): () => void
  /** Lists a feed in `stats()`. The result undoes that. Throws if the name is taken. */
  registerFeed(name: string, stats: () => FeedStats): () => void
}

export interface Host {
  readonly namespace: string
  readonly extension: Extension
  invalidateTag(tags: readonly string[], options?: { scope?: Scope | undefined }): Promise<Delivery>
}
