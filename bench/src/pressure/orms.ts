import { type TablePolicy, withCache } from '@tiercel/adapters/pg'
import type { Requester } from '@upstash/redis'
import { eq, sql } from 'drizzle-orm'
import type { Cache } from 'drizzle-orm/cache/core'
import { drizzle } from 'drizzle-orm/node-postgres'
import { integer, pgTable, text } from 'drizzle-orm/pg-core'
import pg from 'pg'
import { type CacheStats, createTiercel } from 'tiercel'
import { DataSource, EntitySchema } from 'typeorm'
import { connect, quiet } from '../contenders.js'

export interface OrmSetting {
  readonly redis: string
  readonly postgres: string
  readonly prefix: string
  readonly connections: number
  readonly maxSize: number
  readonly lifeMs: number
}

/** A service that reads and writes its rows through an ORM. */
export interface Orm {
  read(id: number): Promise<{ version: number } | null | undefined>
  /** Gives the row's new version. */
  write(id: number): Promise<number>
  hits?(): { local: number; redis: number }
  close(): Promise<unknown>
}

type Open = (setting: OrmSetting) => Promise<Orm>

async function openDrizzle({ postgres, connections }: OrmSetting, driver = pg, cache?: Cache): Promise<Orm> {
  const products = pgTable('products', {
    id: integer().primaryKey(),
    version: integer().notNull(),
    body: text(),
  })
  const pool = new driver.Pool({ connectionString: postgres, max: connections })
  const db = drizzle(pool, cache ? { cache } : {})
  return {
    read: async (id) => (await db.select().from(products).where(eq(products.id, id)))[0],
    async write(id) {
      const update = db.update(products).set({ version: sql`version + 1` })
      const [row] = await update.where(eq(products.id, id)).returning({ version: products.version })
      return row?.version as number
    },
    close: () => pool.end(),
  }
}

/** Drizzle's cache and Upstash's client, whose commands go straight to the local Redis, and not over HTTP. */
const drizzleWithUpstash: Open = async (setting) => {
  const [{ Redis }, { UpstashCache }] = [
    await import('@upstash/redis'),
    await import('drizzle-orm/cache/upstash'),
  ]
  const redis = connect(setting.redis)
  const send = ([name, ...args]: [string, ...string[]]): Promise<object> =>
    redis.call(name, args).then(
      (result) => ({ result }),
      (error: Error) => ({ error: error.message }),
    )
  const request: Requester['request'] = async ({ path, body }) => {
    const commands = body as Parameters<typeof send>[0][]
    return path?.[0] === 'pipeline'
      ? Promise.all(commands.map(send))
      : send(body as Parameters<typeof send>[0])
  }
  const cache = new UpstashCache(new Redis({ request }), { ex: setting.lifeMs / 1000 }, true)
  return openDrizzle(setting, pg, cache)
}

/** TypeORM's cache invalidates nothing by itself. With `removed`, the service names each result, and removes it after a write. */
async function openTypeorm(
  { postgres, redis, prefix, connections, lifeMs }: OrmSetting,
  driver = pg,
  cache?: 'default' | 'removed',
): Promise<Orm> {
  const entity = new EntitySchema<{ id: number; version: number; body: string }>({
    name: 'products',
    columns: { id: { type: 'int', primary: true }, version: { type: 'int' }, body: { type: 'text' } },
  })
  const source = await new DataSource({
    ...({ type: 'postgres', url: postgres, driver, poolSize: connections } as const),
    entities: [entity],
    cache: cache !== undefined && { type: 'redis', options: { url: redis } },
  }).initialize()
  const products = source.getRepository(entity)
  const nameOf = (id: number): string => `${prefix}:${id}`
  return {
    read: (id) =>
      products.findOne({
        where: { id },
        cache: cache === 'removed' ? { id: nameOf(id), milliseconds: lifeMs } : cache === 'default',
      }),
    async write(id) {
      const update = products.createQueryBuilder().update({ version: () => 'version + 1' })
      const { raw } = await update.where({ id }).returning('version').execute()
      if (cache === 'removed') await source.queryResultCache?.remove([nameOf(id)])
      return raw[0].version
    },
    close: () => source.destroy(),
  }
}

const overTiercel =
  (open: (setting: OrmSetting, driver: typeof pg) => Promise<Orm>, policy?: TablePolicy): Open =>
  async (setting) => {
    const { redis, prefix, maxSize, lifeMs } = setting
    const tiercel = createTiercel({ redis: connect(redis), namespace: prefix, logger: quiet })
    const driver = withCache(pg, tiercel, {
      tables: { products: { maxSize, expireAfterWrite: lifeMs, ...policy } },
    })
    await tiercel.ready()
    const orm = await open(setting, driver)
    return {
      ...orm,
      hits() {
        const { localHits, redisHits } = tiercel.stats().caches['sql:products'] as CacheStats
        return { local: localHits, redis: redisHits }
      },
      close: () => orm.close().then(() => tiercel.close()),
    }
  }

export const ORMS = {
  'Drizzle, no cache': (setting) => openDrizzle(setting),
  'Drizzle, own cache': drizzleWithUpstash,
  'Drizzle, Tiercel': overTiercel(openDrizzle),
  'Drizzle, Tiercel, doubleDelete 0': overTiercel(openDrizzle, { doubleDelete: 0 }),
  'TypeORM, own cache': (setting) => openTypeorm(setting, pg, 'default'),
  'TypeORM, own, removed by hand': (setting) => openTypeorm(setting, pg, 'removed'),
  'TypeORM, Tiercel': overTiercel(openTypeorm),
} satisfies Record<string, Open>

export type OrmName = keyof typeof ORMS
