import { EventEmitter } from 'node:events'
import type { Cache as CacheManager, CreateCacheOptions } from 'cache-manager'
import type { PlainPolicy, Tiercel } from 'tiercel'

/** cache-manager's own options. `stores`, `nonBlocking` and `refreshAllStores` have no meaning here. */
export interface CacheManagerOptions extends CreateCacheOptions {
  readonly tiercel: Tiercel
  /** The name of the Tiercel cache. Default: `'cache-manager'`. */
  readonly name?: string | undefined
  readonly policy?: PlainPolicy | undefined
}

type OfValue = number | ((value: never) => number) | undefined
interface WrapOptions {
  readonly ttl?: OfValue
  readonly refreshThreshold?: OfValue
  readonly raw?: boolean
}

/** A value is boxed so that `null` has the life that it is given, as any other value does. */
type Box = [value: unknown]

const resolve = (given: OfValue, value: unknown): number | undefined =>
  typeof given === 'function' ? given(value as never) : given

/** A drop-in for cache-manager 7's `createCache`. Its `wrap` loads once for the fleet, and stores nothing stale. */
export function createCache(options: CacheManagerOptions): CacheManager {
  const { tiercel, name = 'cache-manager', policy, cacheId = name } = options
  if (tiercel === undefined)
    throw new TypeError('createCache: pass the instance, as in createCache({ tiercel })')
  // Code that was written for cache-manager may change what it is given, and expects exact lives.
  const cache = tiercel.cache<string, Box, 'copied'>(name, { jitter: 0, ...policy, values: 'copied' })
  const events = new EventEmitter()
  const refreshing = new Set<string>()
  /** As in cache-manager, no life or a life of zero is for ever. */
  const lifeOf = (ttl: OfValue) => (box: Box) =>
    (resolve(ttl, box[0]) ?? options.ttl) || Number.POSITIVE_INFINITY
  const expiryOf = (remainingMs = Number.POSITIVE_INFINITY): number | undefined =>
    Number.isFinite(remainingMs) ? Date.now() + remainingMs : undefined

  function announce<T>(event: string, data: object, result: T): T {
    events.emit(event, data)
    return result
  }

  async function get(key: string): Promise<unknown> {
    const value = (await cache.getIfPresent(key))?.[0]
    return value === undefined ? undefined : announce('get', { key, value }, value)
  }

  function store(key: string, value: unknown, ttl: number | undefined): Promise<unknown> {
    return value === undefined
      ? cache.invalidate(key)
      : cache.set(key, [value], { expireAfterWrite: lifeOf(ttl) })
  }

  async function wrap(
    key: string,
    load: () => unknown,
    given?: OfValue | WrapOptions,
    threshold?: OfValue,
  ): Promise<unknown> {
    const { ttl, raw, refreshThreshold }: WrapOptions =
      typeof given === 'object' ? given : { ttl: given, refreshThreshold: threshold }
    const call = {
      expireAfterWrite: lifeOf(ttl),
      async loader(_key: string, { skipCache }: { skipCache(): void }): Promise<Box> {
        const value = await load()
        if (value === undefined) skipCache()
        return announce('set', { key, value }, [value])
      },
    }
    const entry = await cache.getEntry(key, call)
    const value = entry?.value[0]
    const isDue =
      entry !== undefined &&
      entry.remainingMs < (resolve(refreshThreshold, value) ?? options.refreshThreshold ?? 0)
    if (isDue && entry.tier !== 'source' && !refreshing.has(key)) {
      refreshing.add(key)
      cache
        .refresh(key, call)
        .then(
          (box) => ({ key, value: box?.[0] }),
          (error: unknown) => ({ key, value, error }),
        )
        .then((data) => refreshing.delete(key) && events.emit('refresh', data))
    }
    return raw ? { value, expires: expiryOf(entry?.remainingMs) } : value
  }

  return {
    get: get as CacheManager['get'],
    wrap: wrap as CacheManager['wrap'],
    async mget<T>(keys: string[]) {
      const values = (await cache.getMany(keys)).map((box) => box?.[0] as T | undefined)
      return announce('mget', { keys, values }, values)
    },
    ttl: async (key) => expiryOf((await cache.getEntry(key))?.remainingMs),
    set: (key, value, ttl) => store(key, value, ttl).then(() => announce('set', { key, value }, value)),
    async mset(list) {
      await Promise.all(list.map(({ key, value, ttl }) => store(key, value, ttl)))
      return announce('mset', { list }, list)
    },
    del: (key) => cache.invalidate(key).then(() => announce('del', { key }, true)),
    mdel: (keys) => cache.invalidateMany(keys).then(() => announce('mdel', { keys }, true)),
    async clear() {
      await cache.clear()
      events.emit('clear')
      return true
    },
    on: (event, listener) => events.on(event, listener),
    off: (event, listener) => events.off(event, listener),
    // The instance may serve other caches, so it is its owner's to close.
    disconnect: async () => undefined,
    cacheId: () => cacheId,
    stores: [],
  }
}
