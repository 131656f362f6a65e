import { responseCache } from '@tiercel/adapters/fastify'
import Fastify from 'fastify'
import pg from 'pg'
import { createTiercel } from 'tiercel'

export type Caching = 'no cache' | 'entity caches' | 'entity and response caches'

export interface Settings {
  readonly caching: Caching
  readonly database: string
  readonly redis: string
}

/** Since the process began. */
export interface Usage {
  readonly queries: number
  readonly cpuMicroseconds: number
}

interface Product {
  readonly id: number
  readonly category: number
  readonly related: readonly number[]
}

const { caching, database, redis }: Settings = JSON.parse(process.argv[2] ?? '')
const db = new pg.Pool({ connectionString: database })
const tiercel = createTiercel({
  redis: caching === 'no cache' ? false : redis,
  namespace: caching.replaceAll(' ', '-'),
  defaults: { expireAfterWrite: '1h' },
})
await tiercel.ready()

let queries = 0
/** Reads one table by id with a prepared statement, through a cache unless there is none. */
function table<Row extends { readonly id: number }>(name: string) {
  const text = `select * from ${name} where id = any($1)`
  async function batchLoader(ids: number[]): Promise<Map<number, Row>> {
    queries++
    const { rows } = await db.query<Row>({ name, text, values: [ids] })
    return new Map(rows.map((row) => [row.id, row]))
  }
  const cache = tiercel.cache(name, { batchLoader })
  async function read(ids: readonly number[]) {
    if (caching !== 'no cache') return cache.getMany(ids)
    const rows = await batchLoader([...ids])
    return ids.map((id) => rows.get(id))
  }
  return { cache, read }
}
const [products, categories] = [table<Product>('products'), table('categories')]

const app = Fastify()
const schema = { params: { type: 'object', properties: { id: { type: 'integer' } } } }
type ById = { Params: { id: number } }
const cached = caching === 'entity and response caches' ? responseCache(tiercel.cache('pages')) : {}

app.get<ById>('/products/:id', { ...cached, schema }, async ({ params: { id } }, reply) => {
  const [product] = await products.read([id])
  if (product === undefined) return reply.code(404).send()
  const [[category], related] = await Promise.all([
    categories.read([product.category]),
    products.read(product.related),
  ])
  return { product, category, related }
})

app.put<ById>('/products/:id', { schema }, async ({ params: { id } }) => {
  const sql =
    'update products set price = price + 1, version = version + 1 where id = $1 returning id, version'
  const write = async (): Promise<unknown> => (await db.query(sql, [id])).rows[0]
  return caching === 'no cache' ? write() : products.cache.update(id, write)
})

process.on('message', () => {
  const { user, system } = process.cpuUsage()
  process.send?.({ queries, cpuMicroseconds: user + system } satisfies Usage)
})
process.once('disconnect', async () => {
  await app.close()
  await tiercel.close()
  await db.end()
})
process.send?.(Number(new URL(await app.listen({ host: '127.0.0.1', port: 0 })).port))
