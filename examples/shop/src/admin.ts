import { randomUUID } from 'node:crypto'
import { followPostgres } from '@tiercel/invalidation/postgres'
import * as caches from './caches.js'
import { BY_ID, type ById, serve } from './service.js'

const body = (properties: object): object => ({
  type: 'object',
  required: Object.keys(properties),
  properties,
})
const [NAME, AMOUNT] = [
  { type: 'string', maxLength: 200 },
  { type: 'integer', minimum: 0, maximum: 1_000_000 },
]

// This service only writes, so its caches have no loaders.
await serve(async ({ app, db, tiercel }) => {
  const products = tiercel.cache(caches.products)
  const searches = tiercel.cache(caches.searches)
  const sellers = tiercel.cache(caches.sellers)
  const sellersByEmail = tiercel.cache(caches.sellersByEmail)
  const sessions = tiercel.cache(caches.sessions)
  const stock = tiercel.cache(caches.stock)

  app.put<ById & { Body: { price: number } }>(
    '/products/:id/price',
    { schema: { ...BY_ID, body: body({ price: AMOUNT }) } },
    async ({ params: { id }, body: { price } }) => {
      await products.update(id, () => db.query('update products set price = $2 where id = $1', [id, price]))
      return { id, price }
    },
  )

  app.post<{ Body: { name: string; price: number; units: number } }>(
    '/products',
    { schema: { body: body({ name: NAME, price: AMOUNT, units: AMOUNT }) } },
    ({ body: { name, price, units } }) =>
      tiercel.invalidateAfter(async (changed) => {
        const { id } = (await db.query("select nextval('products_id_seq')::int as id")).rows[0]
        await Promise.all([changed(products, id), changed(stock, id), changed.clear(searches)])
        await db.query(
          'with made as (insert into products values ($1, $2, $3)) insert into stock values ($1, $4)',
          [id, name, price, units],
        )
        return { id }
      }),
  )

  app.put<ById & { Body: { name: string; email: string } }>(
    '/sellers/:id',
    { schema: { ...BY_ID, body: body({ name: NAME, email: NAME }) } },
    ({ params: { id }, body: { name, email } }) =>
      tiercel.invalidateAfter(async (changed) => {
        // The old address follows the row. The new one may be cached as nobody's.
        await Promise.all([changed(sellers, id), changed(sellersByEmail, email)])
        await db.query('update sellers set name = $2, email = $3 where id = $1', [
          id,
          name,
          email.toLowerCase(),
        ])
        return { id }
      }),
  )

  app.post<{ Body: { user: string } }>(
    '/sessions',
    { schema: { body: body({ user: NAME }) } },
    async ({ body: { user } }) => {
      const token = randomUUID()
      await db.query("insert into sessions values ($1, $2, now() + interval '1 hour')", [token, user])
      return { token }
    },
  )

  app.delete('/sessions', async ({ headers: { authorization: token = '' } }) => {
    await sessions.update(token, () => db.query('delete from sessions where token = $1', [token]))
    return {}
  })

  // Migrations and people with psql change products too.
  await followPostgres(tiercel, {
    connection: process.env.DATABASE_URL as string,
    tables: { products: { cache: products, key: (row) => row.id } },
  })
})
