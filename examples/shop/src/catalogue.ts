import { responseCache } from '@tiercel/adapters/fastify'
import * as caches from './caches.js'
import { BY_ID, type ById, serve } from './service.js'

const PAGE_SIZE = 20
const SEARCH = {
  querystring: {
    type: 'object',
    properties: {
      text: { type: 'string', maxLength: 100, default: '' },
      page: { type: 'integer', minimum: 0, maximum: 1000, default: 0 },
    },
  },
}

await serve(({ app, db, tiercel }) => {
  const products = tiercel.cache(caches.products, {
    async batchLoader(ids) {
      const { rows } = await db.query<caches.Product>(
        'select id, name, price from products where id = any($1)',
        [ids],
      )
      return new Map(rows.map((row) => [row.id, row]))
    },
  })
  const searches = tiercel.cache(caches.searches, {
    async loader({ text, page }) {
      const sql = 'select id from products where strpos(lower(name), $1) > 0 order by id limit $2 offset $3'
      return (await db.query(sql, [text, PAGE_SIZE, page * PAGE_SIZE])).rows.map(({ id }) => id)
    },
  })
  const sellers = tiercel.cache(caches.sellers, {
    loader: async (id) => (await db.query('select id, name, email from sellers where id = $1', [id])).rows[0],
  })
  // It reads the row through `sellers`, so it ends whenever that row changes.
  const sellersByEmail = tiercel.cache(caches.sellersByEmail, {
    async loader(given) {
      const email = given.toLowerCase()
      const [found] = (await db.query('select id from sellers where email = $1', [email])).rows
      const seller = found && (await sellers.get(found.id))
      return seller?.email === email ? seller : undefined
    },
  })
  const sessions = tiercel.cache(caches.sessions, {
    loader: async (token) =>
      (
        await db.query(
          'select name as user, ends_at as "endsAt" from sessions where token = $1 and ends_at > now()',
          [token],
        )
      ).rows[0],
  })
  const stock = tiercel.cache(caches.stock, {
    loader: async (id) => (await db.query('select units from stock where id = $1', [id])).rows[0]?.units,
  })
  const views = tiercel.counter('views', {
    loader: async (id: number) =>
      (await db.query('select count from views where id = $1', [id])).rows[0]?.count,
    writer: (entries) =>
      db.query(
        `insert into views select * from json_to_recordset($1) given (key int, value int, sequence bigint)
          on conflict (id) do update set count = excluded.count, sequence = excluded.sequence where views.sequence < excluded.sequence`,
        [JSON.stringify(entries)],
      ),
  })
  products.audit({ every: '1m' }).catch((error) => app.log.warn(error))

  // Each response ends when anything that its handler read does. No writer knows of this cache.
  const cached = responseCache(tiercel.cache('pages', { expireAfterWrite: '1h' }))

  app.get<ById>(
    '/products/:id',
    {
      ...cached,
      schema: BY_ID,
      // A hook runs for every request, and the handler only for a miss.
      async onResponse({ params: { id } }, { statusCode }) {
        if (statusCode < 400) await views.add(id, 1)
      },
    },
    async ({ params: { id } }, reply) =>
      (await products.get(id)) ?? reply.code(404).send({ error: 'no such product' }),
  )

  app.get<{ Querystring: caches.Search }>(
    '/search',
    { ...cached, schema: SEARCH },
    async ({ query: { text, page } }) => {
      const ids = await searches.get({ text: text.toLowerCase(), page })
      return (await products.getMany(ids ?? [])).filter((product) => product !== undefined)
    },
  )

  app.get<{ Params: { email: string } }>(
    '/sellers/:email',
    cached,
    async ({ params: { email } }, reply) =>
      (await sellersByEmail.get(email)) ?? reply.code(404).send({ error: 'no such seller' }),
  )

  app.get<ById>('/products/:id/stock', { schema: BY_ID }, async ({ params: { id } }) => ({
    inStock: (await stock.get(id)) ?? 0,
  }))

  app.post<ById>('/products/:id/orders', { schema: BY_ID }, async ({ params: { id }, headers }, reply) => {
    const session = await sessions.get(headers.authorization ?? '')
    if (session === undefined) return reply.code(401).send({ error: 'sign in first' })
    const { rowCount } = await stock.update(id, () =>
      db.query('update stock set units = units - 1 where id = $1 and units > 0', [id]),
    )
    return rowCount === 1 ? { orderedBy: session.user } : reply.code(409).send({ error: 'sold out' })
  })
})
