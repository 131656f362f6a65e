import connect from 'knex'
import { openPool } from './pool.js'

const over = (db) => ({
  product: (id) => db('products').where({ id }).first(),
  list: (categoryId) => db('products').where({ categoryId }).orderBy('price').limit(10),
  related: (id) =>
    db('categories')
      .join('products', 'products.categoryId', 'categories.id')
      .where('categories.id', id)
      .select('products.*'),
  count: async () => Number((await db('products').count({ n: '*' }))[0].n),
  samples: () => db('samples').orderBy('id'),
  create: (row) => db('products').insert(row),
  update: (id, values) => db('products').where({ id }).update(values),
  upsert: (row) => db('products').insert(row).onConflict('id').merge(['price']),
  remove: (id) => db('products').where({ id }).delete(),
  createMany: (rows) => db.batchInsert('products', rows, 1),
  updateMany: (categoryId, values) => db('products').where({ categoryId }).update(values),
  removeMany: (categoryId) => db('products').where({ categoryId }).delete(),
  removeCategory: (id) => db('categories').where({ id }).delete(),
  findOrCreate: (row) => db('products').insert(row).onConflict('id').ignore(),
  raw: (sql) => db.raw(sql),
  transaction: (work) => db.transaction(async (tx) => work(over(tx))),
})

export async function knex(place) {
  const { pool, close } = openPool(place)
  return { ...over(connect({ client: place.isPostgres ? 'pg' : 'mysql2', connectionPool: pool })), close }
}
