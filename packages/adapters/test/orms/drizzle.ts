import { eq, relations, sql } from 'drizzle-orm'
import * as my from 'drizzle-orm/mysql-core'
import { drizzle as overMysql } from 'drizzle-orm/mysql2'
import { drizzle as overPg } from 'drizzle-orm/node-postgres'
import * as pg from 'drizzle-orm/pg-core'
import { openPool } from './pool.js'

function schemaOf(isPostgres) {
  const [types, table, int] = isPostgres ? [pg, pg.pgTable, pg.integer] : [my, my.mysqlTable, my.int]
  const categories = table('categories', { id: int().primaryKey(), name: types.text() })
  const products = table('products', { id: int().primaryKey(), categoryId: int(), price: int() })
  const samples = table('samples', {
    ...{ id: int().primaryKey(), day: types.date(), amount: types.decimal(), flag: types.boolean() },
    ...{ big: types.bigint({ mode: 'bigint' }), bytes: types.customType({ dataType: () => 'bytea' })() },
    ...(isPostgres
      ? { at: pg.timestamp({ withTimezone: true }), ratio: pg.doublePrecision(), doc: pg.jsonb() }
      : { at: my.datetime(), ratio: my.double(), doc: my.json() }),
    ...(isPostgres
      ? { mood: pg.pgEnum('mood', ['calm', 'cross'])(), words: pg.text().array() }
      : { mood: my.mysqlEnum(['calm', 'cross']) }),
  })
  return {
    ...{ categories, products, samples },
    ofCategories: relations(categories, ({ many }) => ({ products: many(products) })),
    ofProducts: relations(products, ({ one }) => ({
      category: one(categories, { fields: [products.categoryId], references: [categories.id] }),
    })),
  }
}

export async function drizzle(place) {
  const { isPostgres, flavour } = place
  const schema = schemaOf(isPostgres)
  const { categories, products, samples } = schema
  const [byId, inCategory] = [(id) => eq(products.id, id), (id) => eq(products.categoryId, id)]
  const upsert = (insert, set) =>
    isPostgres
      ? insert.onConflictDoUpdate({ target: products.id, set })
      : insert.onDuplicateKeyUpdate({ set })
  const joined = (db, id) =>
    db
      .select({ id: products.id, price: products.price })
      .from(categories)
      .innerJoin(products, eq(products.categoryId, categories.id))
      .where(eq(categories.id, id))
  const nested = async (db, id) =>
    (await db.query.categories.findFirst({ where: eq(categories.id, id), with: { products: true } }))
      ?.products
  const over = (db) => ({
    product: async (id) => (await db.select().from(products).where(byId(id)))[0],
    list: (id) => db.select().from(products).where(inCategory(id)).orderBy(products.price).limit(10),
    // MariaDB has no lateral join, which a relational query needs.
    related: async (id) => (await (flavour === 'mariadb' ? joined : nested)(db, id)) ?? [],
    count: () => db.$count(products),
    samples: () => db.select().from(samples).orderBy(samples.id),
    create: (row) => db.insert(products).values(row),
    update: (id, values) => db.update(products).set(values).where(byId(id)),
    upsert: (row) => upsert(db.insert(products).values(row), { price: row.price }),
    remove: (id) => db.delete(products).where(byId(id)),
    createMany: (rows) => db.insert(products).values(rows),
    updateMany: (id, values) => db.update(products).set(values).where(inCategory(id)),
    removeMany: (id) => db.delete(products).where(inCategory(id)),
    removeCategory: (id) => db.delete(categories).where(eq(categories.id, id)),
    findOrCreate: (row) =>
      isPostgres
        ? db.insert(products).values(row).onConflictDoNothing()
        : db.insert(products).ignore().values(row),
    raw: (text) => db.execute(sql.raw(text)),
    transaction: (work) => db.transaction((tx) => work(over(tx))),
  })
  const { pool, close } = openPool(place)
  return {
    ...over(isPostgres ? overPg(pool, { schema }) : overMysql(pool, { schema, mode: 'default' })),
    close,
  }
}
