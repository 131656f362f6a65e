import { createClient, createCluster, type RedisClientType } from 'redis'
import type { Contender, Setting } from './contenders.js'

/** Cache-aside over JSON, with the client-side cache of RESP3 as its local tier. */
export async function nodeRedis<V>(setting: Setting<V>): Promise<Contender<V>> {
  const { redis, prefix, maxSize, lifeMs, load } = setting
  const options = {
    RESP: 3,
    clientSideCache: { maxEntries: maxSize, ttl: lifeMs, recordStats: false },
    // Its default deadline costs a timer for each command, and the peers on ioredis have none.
    commandOptions: { timeout: 0 },
  } as const
  const client = (
    typeof redis === 'string'
      ? createClient({ ...options, url: redis })
      : createCluster({ ...options, rootNodes: redis.map((port) => ({ url: `redis://127.0.0.1:${port}` })) })
  ) as RedisClientType
  await client.on('error', () => {}).connect()
  // It would keep an MGET's whole reply as one entry, which escapes `maxEntries` and serves only the same list again.
  const uncached = client.withCommandOptions({ ...options.commandOptions, cache: false })
  const expiry = { expiration: { type: 'PX', value: lifeMs } } as const
  const inRedis = (key: string): string => `${prefix}:${key}`
  const set = (key: string, value: V | undefined): Promise<unknown> =>
    client.set(inRedis(key), JSON.stringify(value ?? null), expiry)

  async function fill(key: string): Promise<V | undefined> {
    const value = await load(key)
    await set(key, value)
    return value
  }

  const answer = (key: string, text: string | null): V | Promise<V | undefined> =>
    text === null ? fill(key) : JSON.parse(text)

  return {
    get: async (key) => answer(key, await client.get(inRedis(key))),
    async getMany(keys) {
      const texts = await uncached.mGet(keys.map(inRedis))
      const values = keys.map((key, n) => answer(key, texts[n] ?? null))
      return texts.includes(null) ? Promise.all(values) : values
    },
    set,
    invalidate: (key) => client.del(inRedis(key)),
    async clear() {
      const keys = await client.keys(inRedis('*'))
      if (keys.length > 0) await client.unlink(keys)
    },
    close: () => client.close(),
  }
}
