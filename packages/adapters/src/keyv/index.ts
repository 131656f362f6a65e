import { EventEmitter } from 'node:events'
import type { Cache } from 'tiercel'
import { Misses } from './misses.js'

export interface KeyvStoreOptions {
  /**
   * A `set` that follows a miss is dropped, and resolves `false`, if the key was deleted in between: its value may
   * have been read before that. Turn it off only where the store is not a cache of something else. Default: true.
   */
  readonly fenceFills?: boolean | undefined
}

// biome-ignore lint/suspicious/noExplicitAny: the store holds whatever Keyv has serialised
type AnyCache = Cache<any, any, any>

/** A store for Keyv 5. */
export class KeyvStore extends EventEmitter {
  readonly opts = {}
  /** Set by Keyv. */
  namespace: string | undefined
  readonly #cache: AnyCache
  readonly #misses: Misses | undefined

  constructor(cache: AnyCache, { fenceFills = true }: KeyvStoreOptions) {
    super()
    this.#cache = cache
    this.#misses = fenceFills ? new Misses((key) => cache.reserve(key, { tags: this.#tags })) : undefined
  }

  get #tags(): string[] {
    return [`keyv:${this.#cache.name}:${this.namespace ?? ''}`]
  }

  async get<Value>(key: string): Promise<Value | undefined> {
    const value = await this.#cache.getIfPresent(key)
    if (value === undefined) await this.#misses?.note(key)
    return value
  }

  getMany<Value>(keys: string[]): Promise<(Value | undefined)[]> {
    return Promise.all(keys.map((key) => this.get<Value>(key)))
  }

  /** Without a `ttl`, the entry has the life that the cache's policy gives. */
  async set(key: string, value: unknown, ttl?: number): Promise<boolean> {
    const life = { expireAfterWrite: ttl === undefined ? undefined : () => ttl }
    const reservation = await this.#misses?.take(key)
    if (reservation !== undefined && (ttl === undefined || ttl > 0)) {
      const isCurrent = await reservation.fill(value, life)
      if (isCurrent && reservation.isLeased) return true
      // If another `set` has come between, the later one wins, as in any store.
      if (!isCurrent && (await this.#cache.getIfPresent(key)) === undefined) return false
    }
    reservation?.release()
    await this.#cache.set(key, value, { ...life, tags: this.#tags })
    return true
  }

  async delete(key: string): Promise<boolean> {
    const existed = (await this.#cache.getIfPresent(key)) !== undefined
    await this.#cache.invalidate(key)
    return existed
  }

  async deleteMany(keys: string[]): Promise<boolean> {
    return (await Promise.all(keys.map((key) => this.delete(key)))).every(Boolean)
  }

  /** Clears this store's namespace, in constant time. */
  async clear(): Promise<void> {
    await this.#cache.tiercel.invalidateTag(this.#tags)
  }
}

/** Serves everything that takes a Keyv store. Give each `Keyv` a store of its own; they may share a cache. */
export function keyvStore(cache: AnyCache, options: KeyvStoreOptions = {}): KeyvStore {
  return new KeyvStore(cache, options)
}
