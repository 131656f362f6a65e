import { setTimeout as sleep } from 'node:timers/promises'
import { PGlite } from '@electric-sql/pglite'
import { ServerUnavailableError, startRedis } from '@tiercel/testbed'
import { createTiercel } from 'tiercel'

interface Product {
  readonly id: number
  readonly name: string
  readonly price: number
}

const PRODUCTS = 1000
const READS = 6000

const [db, redis] = await Promise.all([
  PGlite.create(),
  startRedis().catch((error: unknown) => {
    if (!(error instanceof ServerUnavailableError)) throw error
    console.log(
      `No Redis can be had here, so this is one instance with a local tier only.\n${error.message}\n`,
    )
  }),
])
await db.exec(`create table products as
  select id, 'Kettle no. ' || id as name, 20 + id % 30 as price from generate_series(1, ${PRODUCTS + 1}) id;
  alter table products add primary key (id)`)

let queries = 0
async function findProduct(id: number): Promise<Product | undefined> {
  queries++
  return (await db.query<Product>('select * from products where id = $1', [id])).rows[0]
}

// The embedded database blocks this process while it works, so Redis is given more time than usual.
const instances = (redis ? ['A', 'B', 'C'] : ['A']).map((name) => {
  const tiercel = createTiercel({ redis: redis?.url ?? false, namespace: 'shop', redisTimeout: '2s' })
  return {
    name,
    tiercel,
    products: tiercel.cache('products', { expireAfterWrite: '5m', loader: findProduct }),
  }
})
await Promise.all(instances.map(({ tiercel }) => tiercel.ready()))
type Instance = (typeof instances)[number]
const instanceFor = (request: number): Instance => instances[request % instances.length] as Instance

async function cost(label: string, work: () => Promise<unknown>): Promise<void> {
  const [before, began] = [queries, performance.now()]
  await work()
  console.log(
    `  ${label.padEnd(20)}${String(queries - before).padStart(5)} ${queries - before === 1 ? 'query' : 'queries'}, ${Math.round(performance.now() - began)} ms`,
  )
}

// A few products get most of the visits.
const visits = Array.from({ length: READS }, () => Math.ceil(PRODUCTS ** Math.random()))
async function browse(find: (id: number, request: number) => Promise<unknown>): Promise<void> {
  for (let start = 0; start < READS; start += 30) {
    await Promise.all(visits.slice(start, start + 30).map((id, n) => find(id, start + n)))
    await new Promise(setImmediate)
  }
}

console.log(`${READS} product pages, served by ${instances.map(({ name }) => name).join(', ')}`)
await cost('without the cache', () => browse(findProduct))
await cost('with it', () => browse((id, request) => instanceFor(request).products.get(id)))
for (const { name, products } of instances) {
  const { localHits, redisHits, coalesced, misses } = products.stats()
  console.log(
    `  ${name}: ${localHits} local hits, ${redisHits} Redis hits, ${coalesced} shared a load, ${misses} misses`,
  )
}

console.log('\n300 callers want a new product at the same moment')
const launch = PRODUCTS + 1
await cost('the stampede costs', () =>
  Promise.all(Array.from({ length: 300 }, (_, request) => instanceFor(request).products.get(launch))),
)

const prices = async (): Promise<string> =>
  (
    await Promise.all(
      instances.map(async ({ name, products }) => `${name} ${(await products.get(launch))?.price}`),
    )
  ).join(', ')
console.log(`\nA changes its price\n  before: ${await prices()}`)
await instanceFor(0).products.update(launch, () =>
  db.query('update products set price = 9 where id = $1', [launch]),
)
await sleep(20)
console.log(`  after:  ${await prices()}`)

console.log('\nA new cache is tried in shadow mode, where the database still answers every read')
const trial = instanceFor(0).tiercel.cache('trial', { mode: 'shadow', maxSize: 50, loader: findProduct })
await browse((id) => trial.get(id))
const { requests, wouldHit } = trial.stats().shadow
console.log(`  it would have spared ${Math.round((100 * wouldHit) / requests)}% of ${requests} reads`)
console.log(`  advice: ${JSON.stringify(trial.advice().overrides)}`)
trial.tiercel.on('stale', ({ key }) =>
  console.log(`  a write forgot to invalidate, and key ${key} is reported`),
)
await db.query('update products set price = 1 where id = 2')
await trial.get(2)
// The invalidation of a write that is in flight has 2 s to come.
await sleep(2200)

console.log(
  `\nWhy is the new product as it is?\n  ${(await instanceFor(1).products.explain(launch)).summary}`,
)

await Promise.all(instances.map(({ tiercel }) => tiercel.close()))
await Promise.all([db.close(), redis?.stop()])
