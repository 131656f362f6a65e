import { randomUUID } from 'node:crypto'
import { Kysely, MysqlDialect, PostgresDialect, sql } from 'kysely'
import { openPool } from './pool.js'

export async function kysely(place) {
  const { isPostgres } = place
  async function nested(tx, work) {
    const name = sql.id(randomUUID())
    await sql`savepoint ${name}`.execute(tx)
    try {
      return await work(over(tx))
    } catch (error) {
      await sql`rollback to savepoint ${name}`.execute(tx)
      throw error
    }
  }
  function over(db) {
    const products = db.selectFrom('products')
    const insert = (rows) => db.insertInto('products').values(rows)
    const update = (column) => (id, values) =>
      db.updateTable('products').set(values).where(column, '=', id).execute()
    const remove = (table, column) => (id) => db.deleteFrom(table).where(column, '=', id).execute()
    return {
      product: (id) => products.selectAll().where('id', '=', id).executeTakeFirst(),
      list: (id) => products.selectAll().where('categoryId', '=', id).orderBy('price').limit(10).execute(),
      related: (id) =>
        db
          .selectFrom('categories')
          .innerJoin('products', 'products.categoryId', 'categories.id')
          .selectAll('products')
          .where('categories.id', '=', id)
          .execute(),
      count: async () => Number((await products.select(db.fn.countAll().as('n')).executeTakeFirst()).n),
      samples: () => db.selectFrom('samples').selectAll().orderBy('id').execute(),
      create: (row) => insert(row).execute(),
      update: update('id'),
      upsert: ({ price, ...row }) =>
        (isPostgres
          ? insert({ price, ...row }).onConflict((conflict) => conflict.column('id').doUpdateSet({ price }))
          : insert({ price, ...row }).onDuplicateKeyUpdate({ price })
        ).execute(),
      remove: remove('products', 'id'),
      createMany: (rows) => insert(rows).execute(),
      updateMany: update('categoryId'),
      removeMany: remove('products', 'categoryId'),
      removeCategory: remove('categories', 'id'),
      findOrCreate: (row) =>
        (isPostgres
          ? insert(row).onConflict((conflict) => conflict.doNothing())
          : insert(row).ignore()
        ).execute(),
      raw: (text) => sql.raw(text).execute(db),
      transaction: (work) =>
        db.isTransaction ? nested(db, work) : db.transaction().execute((tx) => work(over(tx))),
    }
  }
  const { pool, close } = openPool(place)
  return {
    ...over(new Kysely({ dialect: new (isPostgres ? PostgresDialect : MysqlDialect)({ pool }) })),
    close,
  }
}
