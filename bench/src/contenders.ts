import { Cluster, Redis } from 'ioredis'
import { type AnyPolicy, createTiercel } from 'tiercel'

/** A URL, or the ports of a Cluster on loopback. */
export type Target = string | number[]

export interface Setting<V> {
  readonly redis: Target
  /** Keeps one run's keys and channels from another's. */
  readonly prefix: string
  readonly maxSize: number
  readonly lifeMs: number
  readonly policy?: AnyPolicy | undefined
  load(key: string): Promise<V | undefined>
}

/** What every cache under test can do. */
export interface Contender<V> {
  get(key: string): Promise<V | undefined | null>
  getMany(keys: string[]): Promise<unknown>
  set(key: string, value: V): Promise<unknown>
  invalidate(key: string): Promise<unknown>
  clear(): Promise<unknown>
  /** Hits by tier so far, where the cache tells. */
  hits?(): { local: number; redis: number }
  /** Only where an idle cache would go on sending commands. */
  close?(): Promise<unknown>
}

type Open = <V extends { id: string }>(setting: Setting<V>) => Promise<Contender<V>>

export function connect(target: Target, enableAutoPipelining = false): Redis {
  const client =
    typeof target === 'string'
      ? new Redis(target, { enableAutoPipelining })
      : new Cluster(
          target.map((port) => ({ host: '127.0.0.1', port })),
          { enableAutoPipelining },
        )
  return client.on('error', () => {}) as Redis
}

export const quiet = { info(): void {}, warn(): void {}, error(): void {} }

function eachOf(get: (key: string) => Promise<unknown>): (keys: string[]) => Promise<unknown> {
  return (keys) => Promise.all(keys.map(get))
}

const tiercel: Open = async ({ redis, prefix, maxSize, lifeMs, load, policy }) => {
  const instance = createTiercel({ redis: connect(redis), namespace: prefix, logger: quiet })
  const cache = instance.cache('rows', { maxSize, expireAfterWrite: lifeMs, loader: load, ...policy })
  await instance.ready()
  return {
    get: (key) => cache.get(key) as never,
    getMany: (keys) => cache.getMany(keys),
    set: (key, value) => cache.set(key, value as never),
    invalidate: (key) => cache.invalidate(key),
    clear: () => cache.clear(),
    hits: () => ({ local: cache.stats().localHits, redis: cache.stats().redisHits }),
    close: () => instance.close(),
  }
}

const layeredLoader =
  (autoPipelining: boolean): Open =>
  async <V extends { id: string }>({ redis, prefix, maxSize, lifeMs, load }: Setting<V>) => {
    const { createNotificationPair, Loader, RedisCache } = await import('layered-loader')
    const [publisherRedis, consumerRedis] = [connect(redis, autoPipelining), connect(redis)]
    const { publisher, consumer } = createNotificationPair<V>({
      channel: prefix,
      publisherRedis,
      consumerRedis,
      errorHandler() {},
    })
    const loader = new Loader<V>({
      logger: quiet,
      inMemoryCache: { cacheType: 'lru-object', maxItems: maxSize, ttlInMsecs: lifeMs },
      asyncCache: new RedisCache<V>(connect(redis, autoPipelining), {
        json: true,
        prefix,
        ttlInMsecs: lifeMs,
      }),
      notificationPublisher: publisher,
      notificationConsumer: consumer,
      cacheKeyFromValueResolver: (row) => row.id,
      // It caches null, and not undefined.
      dataSourceGetOneFn: async (key) => (await load(key)) ?? null,
      dataSourceGetManyFn: (keys) => Promise.all(keys.map(load)) as Promise<V[]>,
    })
    await loader.init()
    return {
      get: (key) => loader.get(key),
      // Its MGET cannot span the slots of a Cluster.
      getMany: typeof redis === 'string' ? (keys) => loader.getMany(keys) : eachOf((key) => loader.get(key)),
      set: (key, value) => loader.forceSetValue(key, value),
      invalidate: (key) => loader.invalidateCacheFor(key),
      clear: () => loader.invalidateCache(),
    } satisfies Contender<V>
  }

const bentocache: Open = async ({ redis, prefix, maxSize, lifeMs, load }) => {
  const { BentoCache, bentostore } = await import('bentocache')
  const { memoryDriver } = await import('bentocache/drivers/memory')
  const { redisBusDriver, redisDriver } = await import('bentocache/drivers/redis')
  const store = bentostore({ prefix })
    .useL1Layer(memoryDriver({ maxItems: maxSize }))
    .useL2Layer(redisDriver({ connection: connect(redis, true) }))
    .useBus(redisBusDriver({ connection: connect(redis, true) }))
  const cache = new BentoCache({ default: 'rows', stores: { rows: store }, ttl: lifeMs })
  const hits = { local: 0, redis: 0 }
  cache.on('cache:hit', ({ layer }) => void hits[layer === 'l1' ? 'local' : 'redis']++)
  const get = (key: string): Promise<never> =>
    cache.getOrSet({ key, factory: async () => (await load(key)) ?? null }) as never
  return {
    get,
    getMany: eachOf(get),
    set: (key, value) => cache.set({ key, value }),
    invalidate: (key) => cache.delete({ key }),
    clear: () => cache.clear(),
    hits: () => hits,
  }
}

const cacheable: Open = async ({ redis, prefix, maxSize, lifeMs, load }) => {
  const { Cacheable, createKeyv } = await import('cacheable')
  const { default: KeyvRedis } = await import('@keyv/redis')
  const { RedisMessageProvider } = await import('@qified/redis')
  const bus = new RedisMessageProvider({ uri: redis as string })
  await bus.connect()
  const cache = new Cacheable({
    namespace: prefix,
    ttl: lifeMs,
    primary: createKeyv({ lruSize: maxSize }),
    secondary: new KeyvRedis(redis as string),
    sync: { qified: bus as never },
  })
  cache.on('error', () => {})
  const get = (key: string): Promise<never> =>
    cache.getOrSet(key, async () => (await load(key)) ?? null) as never
  return {
    get,
    getMany: eachOf(get),
    set: (key, value) => cache.set(key, value),
    invalidate: (key) => cache.delete(key),
    clear: () => cache.clear(),
  }
}

const cacheAside: Open = async ({ redis, prefix, lifeMs, load }) => {
  const client = connect(redis, true)
  const hits = { local: 0, redis: 0 }
  const set = (key: string, value: unknown): Promise<unknown> =>
    client.set(`${prefix}:${key}`, JSON.stringify(value ?? null), 'PX', lifeMs)
  const get = async (key: string): Promise<never> => {
    const text = await client.get(`${prefix}:${key}`).catch(() => null)
    if (text !== null) hits.redis++
    const value = text === null ? await load(key) : JSON.parse(text)
    if (text === null) await set(key, value).catch(() => {})
    return value as never
  }
  return {
    get,
    getMany: eachOf(get),
    set,
    invalidate: (key) => client.del(`${prefix}:${key}`),
    async clear() {
      const keys = await client.keys(`${prefix}:*`)
      if (keys.length > 0) await client.unlink(keys)
    },
    hits: () => hits,
  }
}

const noCache: Open = async ({ load }) => ({
  get: load,
  getMany: eachOf(load),
  set: async () => {},
  invalidate: async () => {},
  clear: async () => {},
  hits: () => ({ local: 0, redis: 0 }),
})

/**
 * Each is set up as its own documentation advises, with a local tier, Redis and a bus where it has them.
 * What follows a comma in a name is a configuration.
 */
export const CONTENDERS = {
  Tiercel: tiercel,
  'Tiercel, doubleDelete 0': (setting) =>
    tiercel({ ...setting, policy: { ...setting.policy, doubleDelete: 0 } }),
  'layered-loader': layeredLoader(true),
  'layered-loader, no auto-pipelining': layeredLoader(false),
  'node-redis': async (setting) => (await import('./node-redis.js')).nodeRedis(setting),
  bentocache,
  cacheable,
  'Redis cache-aside': cacheAside,
  'no cache': noCache,
} satisfies Record<string, Open>

export type ContenderName = keyof typeof CONTENDERS
