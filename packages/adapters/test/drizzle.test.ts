import { withCache } from '@tiercel/adapters/drizzle'
import { mysqlFlavours } from '@tiercel/testbed'
import { eq, inArray, sql } from 'drizzle-orm'
import * as my from 'drizzle-orm/mysql-core'
import { drizzle as onMysql } from 'drizzle-orm/mysql2'
import { drizzle as onPostgres } from 'drizzle-orm/node-postgres'
import * as pg from 'drizzle-orm/pg-core'
import { beforeEach, describe, expect, onTestFinished, test } from 'vitest'
import { eventually, useFleet } from '../../core/test/support/fleet.js'
import { gate } from '../../core/test/support/source.js'
import { useDatabase } from '../../invalidation/test/databases.js'

const fleet = useFleet()

describe.each(['postgres', (await mysqlFlavours())[0]])('on %s', (kind) => {
  const database = useDatabase(kind)
  const [table, int, drizzle] =
    kind === 'postgres' ? [pg.pgTable, pg.integer, onPostgres] : [my.mysqlTable, my.int, onMysql]
  const shops = table('shops', { id: int().primaryKey() })
  const items = table('items', {
    id: int().primaryKey(),
    price: int(),
    shop: int().references(() => shops.id, { onDelete: 'cascade' }),
  })
  const open = async (client = database.pool, options = {}) =>
    withCache(drizzle({ client, schema: { shops, items }, mode: 'default' }), await fleet.instance(), options)
  const price = async (db) => (await db.select().from(items).where(eq(items.id, 1)).$withCache())[0]?.price

  beforeEach(() =>
    database.query(`drop table if exists items, shops; create table shops (id int primary key);
      create table items (id int primary key, price int, shop int, foreign key (shop) references shops (id) on delete cascade);
      insert into shops values (1); insert into items values (1, 10, 1)`),
  )

  test.each([
    ['an update', (db) => db.update(items).set({ price: 12 }), 12],
    ['raw SQL', (db) => db.execute(sql`update items set price = 12`), 12],
    ['a cascade', (db) => db.delete(shops), undefined],
    [
      'a savepoint',
      (db) => db.transaction((tx) => tx.transaction((inner) => inner.update(items).set({ price: 12 }))),
      12,
    ],
    ['$cache.invalidate', (db) => db.$cache.invalidate({ tables: items }), 11],
  ])('%s on one instance is seen by the other', async (_name, write, expected) => {
    const [a, b] = [await open(), await open()]
    await price(a)
    await database.query('update items set price = 11')
    expect([await price(a), await price(b)]).toEqual([10, 10])
    await write(a)
    expect(await price(a)).toBe(expected)
    await eventually(async () => expect(await price(b)).toBe(expected))
  })

  test('a table in a subquery is a tag too, and only chosen selects are cached', async () => {
    const [db, all] = [await open(), await open(undefined, { global: true, name: 'all' })]
    const stocked = () =>
      db
        .select()
        .from(shops)
        .where(inArray(shops.id, db.select({ shop: items.shop }).from(items)))
        .$withCache()
    expect(await stocked()).toHaveLength(1)
    await Promise.all([db.select().from(items), all.select().from(items)])
    await db.delete(items)
    expect([await stocked(), await db.select().from(items), await all.select().from(items)]).toMatchObject([
      [],
      [],
      [{ id: 1 }],
    ])
  })

  test('a read during an open transaction leaves no old row, and one inside it no uncommitted row', async () => {
    const [a, b] = [await open(), await open()]
    for (const [next, end, expected] of [
      [12, () => {}, 12],
      [13, (tx) => tx.rollback(), 12],
    ]) {
      const work = async (tx) => {
        await tx.update(items).set({ price: next })
        expect([await price(tx), await price(a), await price(b)]).toEqual([
          next,
          next === 12 ? 10 : 12,
          next === 12 ? 10 : 12,
        ])
        end(tx)
      }
      await a.transaction(work).catch((error) => expect(error.message).toBe('Rollback'))
      expect(await price(a)).toBe(expected)
      await eventually(async () => expect(await price(b)).toBe(expected))
    }
  })

  test('on a lone connection, nothing is cached while a transaction is open', async () => {
    const connection = await (kind === 'postgres' ? database.pool.connect() : database.pool.getConnection())
    onTestFinished(() => connection.release())
    const db = await open(connection)
    const work = async (tx) => {
      await tx.update(items).set({ price: 99 })
      expect(await price(db)).toBe(99)
      expect(await price(await open())).toBe(10)
      tx.rollback()
    }
    await expect(db.transaction(work)).rejects.toThrow('Rollback')
    expect(await price(db)).toBe(10)
  })

  test('a read whose result is overtaken by a write leaves no old row', async () => {
    const [read, release] = [gate(), gate()]
    const query = (...args) => database.pool.query(...args).finally(() => read.open() ?? release.opened)
    const [slow, other] = [await open({ query }), await open()]
    const reading = price(slow)
    await read.opened
    await other.update(items).set({ price: 12 })
    release.open()
    expect([await reading, await price(other)]).toEqual([10, 12])
    await eventually(async () => expect(await price(slow)).toBe(12))
  })
})
