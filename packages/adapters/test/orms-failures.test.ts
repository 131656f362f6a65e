import { fork } from 'node:child_process'
import { once } from 'node:events'
import { join } from 'node:path'
import { PrismaPg } from '@prisma/adapter-pg'
import { eq } from 'drizzle-orm'
import { drizzle } from 'drizzle-orm/node-postgres'
import { integer, pgTable, withReplicas } from 'drizzle-orm/pg-core'
import pg from 'pg'
import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { eventually, useFleet } from '../../core/test/support/fleet.js'
import { useDatabase } from '../../invalidation/test/databases.js'
import { cached, cachingDriver, poolOf } from './orms/postgres.js'
import { generatePrisma } from './orms/prisma-client.js'

const fleet = useFleet()
const database = useDatabase('postgres')
const products = pgTable('products', { id: integer().primaryKey(), price: integer() })
const priceIn = async (db) => (await db.select().from(products).where(eq(products.id, 1)))[0].price
const open = async (policy) => cachingDriver(await fleet.instance(), ['products'], policy)
let price = 0

beforeAll(() =>
  database.query('create table products (id int primary key, price int); insert into products values (1, 0)'),
)

test.each(['byId', 'ofAll', 'inTransaction'])(
  'a write (%s) shows although its process dies at the commit',
  async (how) => {
    const { url } = database.server
    const driver = await open()
    const db = drizzle(poolOf(driver, url))
    await cached(driver, () => priceIn(db))
    const input = { redis: fleet.deployment.redis, namespace: fleet.namespace, url, how, price: ++price }
    const writer = fork(join(import.meta.dirname, 'orms/dying-writer.mjs'), [JSON.stringify(input)], {
      execArgv: [],
    })
    expect(await once(writer, 'exit')).toEqual([null, 'SIGKILL'])
    await eventually(async () => expect(await priceIn(db)).toBe(price), 3000)
  },
)

describe('with a standby that lags', () => {
  let standby = null
  beforeAll(async () => {
    standby = await database.server.startReplica()
  })
  afterAll(() => standby?.kill())

  const caughtUp = () =>
    eventually(async () => expect(await standby.query('select price from products')).toEqual([{ price }]))

  /** The standby applies the write only after a read has found the old row there. */
  async function expectToRecover(read, write) {
    await caughtUp()
    expect(await read()).toBe(price)
    await standby.query('select pg_wal_replay_pause()')
    try {
      await eventually(async () =>
        expect(await standby.query('select pg_get_wal_replay_pause_state() as state')).toEqual([
          { state: 'paused' },
        ]),
      )
      await write(++price)
      expect(await read()).toBe(price - 1)
    } finally {
      await standby.query('select pg_wal_replay_resume()')
    }
    await caughtUp()
    await eventually(async () => expect(await read()).toBe(price), 4000)
  }

  test.each([
    ['a key', (cache) => cache.invalidate(1)],
    ['a tag', (cache) => cache.tiercel.invalidateTag('prices')],
    ['a whole cache', (cache) => cache.clear()],
  ])("a loader's old row does not outlast the hold-off of %s", async (_name, invalidate) => {
    const replica = drizzle(poolOf(pg, standby.url))
    const cache = (await fleet.instance()).cache('prices', {
      tags: () => ['prices'],
      loader: () => priceIn(replica),
    })
    await expectToRecover(
      () => cache.get(1),
      (price) => database.query(`update products set price = ${price}`).then(() => invalidate(cache)),
    )
  })

  test.each([
    ['one driver', (first) => first],
    ['a driver on each of two instances', () => open({})],
  ])("Drizzle's withReplicas recovers, with %s", async (_name, second) => {
    const driver = await open({})
    const reading = await second(driver)
    const db = withReplicas(drizzle(poolOf(driver, database.server.url)), [
      drizzle(poolOf(reading, standby.url)),
    ])
    await caughtUp()
    await cached(reading, () => priceIn(db))
    // Another instance hears of the write a moment later.
    const misses = () => reading.explain().find(({ kind }) => kind === 'read')
    const hasMissed = async () => {
      const { hits } = misses()
      await priceIn(db)
      expect(misses().hits).toBe(hits)
    }
    await expectToRecover(
      () => priceIn(db),
      (price) =>
        db
          .update(products)
          .set({ price })
          .then(() => eventually(hasMissed)),
    )
  })

  test('a Prisma extension that sends reads to a replica recovers', async () => {
    const Client = await generatePrisma('postgresql', 'model products {\nid Int @id\nprice Int\n}')
    const driver = await open({})
    const [primary, replica] = [database.server, standby].map(
      ({ url }) => new Client({ adapter: new PrismaPg(poolOf(driver, url)) }),
    )
    const db = primary.$extends({
      query: { products: { findFirst: ({ args }) => replica.products.findFirst(args) } },
    })
    const read = async () => (await db.products.findFirst()).price
    await caughtUp()
    await cached(driver, read)
    await expectToRecover(read, (price) => db.products.updateMany({ data: { price } }))
  })
})
