import type { QueryCacheControls } from '@tiercel/adapters/pg'
import type { Keyv } from 'keyv'
import type pg from 'pg'
import type { Tiercel } from 'tiercel'
import { range } from '../workload.js'
import type { Case, Operation, Place } from './case.js'
import { PRISMA_CLIENT } from './database.js'
import { instance } from './own-cases.js'
import { ROWS } from './rows.js'

type Read = (key: number) => Promise<unknown>
type Open = (place: Place) => Promise<Read>

const row = ROWS['400 B']('row', 1)
const load = async (): Promise<object> => row
const KEYS = 1000
const LIFE_MS = 300_000

async function redisKeyv({ redis, prefix }: Place): Promise<Keyv> {
  return (await import('@keyv/redis')).createKeyv(redis as string, { namespace: prefix })
}

const getOrSet =
  (keyv: Keyv): Read =>
  async (key) =>
    (await keyv.get(`k${key}`)) ?? keyv.set(`k${key}`, await load(), LIFE_MS)

const cacheManager: Open = async (place) => {
  const { createKeyv } = await import('cacheable')
  const stores = [createKeyv({ lruSize: 10_000 }), await redisKeyv(place)]
  const cache = (await import('cache-manager')).createCache({ stores, ttl: LIFE_MS })
  return (key) => cache.wrap(`k${key}`, load)
}

function direct(tiercel: Tiercel): Read {
  const cache = tiercel.cache('rows', { loader: load })
  return (key) => cache.get(key)
}
const bare: Open = async (place) => direct(await instance(place))

async function driverOf(place: Place, isCached: boolean): Promise<typeof pg & Partial<QueryCacheControls>> {
  const { default: bare } = await import('pg')
  const { withCache } = await import('@tiercel/adapters/pg')
  return isCached ? withCache(bare, await instance(place), { tables: { Item: {} } }) : bare
}

const drizzle =
  (isCached: boolean): Open =>
  async (place) => {
    const [{ eq }, { integer, pgTable, text }] = [
      await import('drizzle-orm'),
      await import('drizzle-orm/pg-core'),
    ]
    const items = pgTable('Item', { id: integer(), name: text() })
    const pool = new (await driverOf(place, isCached)).Pool({ connectionString: place.postgres })
    const db = (await import('drizzle-orm/node-postgres')).drizzle(pool)
    return (key) => db.select().from(items).where(eq(items.id, key))
  }

const prisma =
  (isCached: boolean): Open =>
  async (place) => {
    const { PrismaClient } = await import(PRISMA_CLIENT)
    const driver = await driverOf(place, isCached)
    const pool = new driver.Pool({ connectionString: place.postgres })
    const adapter = new (await import('@prisma/adapter-pg')).PrismaPg(pool)
    const client = new PrismaClient({ adapter })
    const db = driver.prisma ? client.$extends(driver.prisma) : client
    return (key) => db.item.findFirst({ where: { id: key } })
  }

/** Each adapter, and what a service would use without it. */
const ADAPTERS: Record<string, [adapter: Open, without: Open]> = {
  'cache-manager, against its own memory and Redis stores': [
    async (place) => {
      const cache = (await import('@tiercel/adapters/cache-manager')).createCache({
        tiercel: await instance(place),
        ttl: LIFE_MS,
      })
      return (key) => cache.wrap(`k${key}`, load)
    },
    cacheManager,
  ],
  'Keyv, against @keyv/redis': [
    async (place) => {
      const store = (await import('@tiercel/adapters/keyv')).keyvStore((await instance(place)).cache('keyv'))
      return getOrSet(new (await import('keyv')).Keyv({ store }))
    },
    async (place) => getOrSet(await redisKeyv(place)),
  ],
  "Nest's @Cached, against get": [
    async (place) => {
      const { Cached, cacheToken } = await import('@tiercel/adapters/nestjs')
      const method = { value: load as Read }
      Cached('rows')({}, 'find', method)
      return method.value.bind({ [Symbol.for(cacheToken('rows'))]: (await instance(place)).cache('rows') })
    },
    bare,
  ],
  'Drizzle, against no cache': [drizzle(true), drizzle(false)],
  'Prisma, against no cache': [prisma(true), prisma(false)],
  'Prometheus, against none': [
    async (place) => {
      const tiercel = await instance(place)
      ;(await import('@tiercel/adapters/prometheus')).registerMetrics(tiercel)
      return direct(tiercel)
    },
    bare,
  ],
  'OpenTelemetry, against none': [
    async (place) => {
      const tiercel = await instance(place)
      const tracerProvider = new (await import('@opentelemetry/sdk-trace-base')).BasicTracerProvider()
      ;(await import('@tiercel/adapters/opentelemetry')).instrument(tiercel, { tracerProvider })
      return direct(tiercel)
    },
    bare,
  ],
}

function timing(open: Open, isHit: boolean): (place: Place) => Promise<Operation> {
  return async (place) => {
    const read = await open(place)
    for (const key of range(KEYS)) await read(key)
    return isHit ? (n) => read(n % KEYS) : (n) => read(KEYS + n)
  }
}

export const adapterCases: Case[] = Object.entries(ADAPTERS).flatMap(([name, [adapter, without]]) =>
  [true, false].map((isHit) => ({
    group: 'adapters',
    name: `${name}: ${isHit ? 'hit' : 'miss'}`,
    callers: isHit ? 1 : 64,
    needsDatabase: /Drizzle|Prisma/.test(name),
    contenders: { with: timing(adapter, isHit), without: timing(without, isHit) },
  })),
)
