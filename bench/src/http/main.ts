import { setTimeout as sleep } from 'node:timers/promises'
import { parseArgs } from 'node:util'
import { startPostgres, startRedis } from '@tiercel/testbed'
import { Forked } from '../forked.js'
import { markdownTable, percentile, range, seeded, zipf } from '../workload.js'
import { Connection } from './connection.js'
import type { Caching, Settings, Usage } from './service.js'

const HELP = `Usage: npm run bench:http -- [options]

A Fastify service shows a product with its category and ten related products, from PostgreSQL. Reads follow Zipf's law,
and each write changes any one product. A response is stale if a row in it had been replaced, and that write answered,
before its request was sent.

  --seconds N       the measured part of each of the three runs (12). First each page is read once, and the mix runs for a quarter as long
  --processes N     instances of the service, which share one Redis (1)
  --connections N   each sends its next request when it has an answer (32)
  --products N      (2000)
  --writes PERCENT  (0.1)`

const { values: flags } = parseArgs({
  options: {
    seconds: { type: 'string', default: '12' },
    processes: { type: 'string', default: '1' },
    connections: { type: 'string', default: '32' },
    products: { type: 'string', default: '2000' },
    writes: { type: 'string', default: '0.1' },
    help: { type: 'boolean' },
  },
})
const [seconds, products, writeShare] = [
  Number(flags.seconds),
  Number(flags.products),
  Number(flags.writes) / 100,
]
if (
  flags.help ||
  ![seconds, products, +flags.processes, +flags.connections].every((n) => n > 0) ||
  !(writeShare >= 0)
) {
  console.log(HELP)
  process.exit(flags.help ? 0 : 2)
}

const SCHEMA = `
  drop table if exists products, categories;
  create table categories as select n as id, 'Category ' || n as name from generate_series(0, 49) n;
  create table products as
    select n as id, 1 as version, 'Product ' || n as name, repeat(md5(n::text), 6) as description, 100 + n as price,
      n % 50 as category, array(select (n * 31 + k * 197) % ${products} from generate_series(1, 10) k) as related
    from generate_series(0, ${products - 1}) n;
  alter table categories add primary key (id);
  alter table products add primary key (id);
  analyze`
const ROWS = /"id":(\d+),"version":(\d+)/g

await using postgres = await startPostgres()
await using redis = await startRedis()

async function run(caching: Caching): Promise<(string | number)[]> {
  await postgres.query(SCHEMA)
  const settings: Settings = { caching, database: postgres.url, redis: redis.url }
  const services = range(Number(flags.processes)).map(
    () => new Forked(new URL('service.ts', import.meta.url), settings),
  )
  const ports = await Promise.all(services.map((service) => service.ask<number>()))
  const usage = async (): Promise<Usage[]> =>
    Promise.all(services.map((service) => service.ask<Usage>('usage')))

  const random = seeded(16)
  const popular = zipf(products, 1, random)
  /** For each product, when the write that replaced each version was answered. */
  const replacedAt = range(products).map((): number[] => [])
  let tally = { latencies: [] as number[], writes: 0, stale: 0, stalestMs: 0 }
  let isOver = false

  async function write(connection: Connection): Promise<void> {
    const { id, version } = JSON.parse(
      await connection.request('PUT', `/products/${Math.floor(random() * products)}`),
    )
    Reflect.set(replacedAt[id] ?? [], version - 1, performance.now())
    tally.writes++
  }
  async function read(connection: Connection): Promise<void> {
    const sentAt = performance.now()
    const body = await connection.request('GET', `/products/${popular()}`)
    tally.latencies.push(performance.now() - sentAt)
    let staleMs = 0
    for (const [, id, version] of body.matchAll(ROWS))
      staleMs = Math.max(staleMs, sentAt - (replacedAt[Number(id)]?.[Number(version)] ?? sentAt))
    if (staleMs > 0) tally.stale++
    tally.stalestMs = Math.max(tally.stalestMs, staleMs)
  }
  const connections = range(Number(flags.connections)).map(
    (index) => new Connection(ports[index % ports.length] ?? 0),
  )
  const unread = range(products).values()
  await Promise.all(
    connections.map(async (connection) => {
      for (const id of unread) await connection.request('GET', `/products/${id}`)
    }),
  )
  const clients = Promise.all(
    connections.map(async (connection) => {
      while (!isOver) await (random() < writeShare ? write : read)(connection)
      connection.close()
    }),
  )

  await Promise.race([sleep(250 * seconds), clients])
  const before = await usage()
  tally = { latencies: [], writes: 0, stale: 0, stalestMs: 0 }
  const startedAt = performance.now()
  await Promise.race([sleep(1000 * seconds), clients])
  isOver = true
  await clients
  const elapsed = (performance.now() - startedAt) / 1000
  const after = await usage()
  await Promise.all(services.map((service) => service.end()))

  const used = (name: keyof Usage): number =>
    after.reduce((sum, each, index) => sum + each[name] - (before[index]?.[name] ?? 0), 0)
  const { latencies, writes, stale, stalestMs } = tally
  const requests = latencies.length + writes
  return [
    ...[caching, requests / elapsed, used('queries') / elapsed, (1000 * used('queries')) / latencies.length],
    ...[used('cpuMicroseconds') / requests, percentile(latencies, 0.5), percentile(latencies, 0.99)],
    ...[writes, stale, stalestMs],
  ]
}

const table: (string | number)[][] = [
  [
    ...['Caching', 'Requests/s', 'Read queries/s', 'Queries per 1,000 reads', 'Service CPU µs/request'],
    ...['p50 ms', 'p99 ms', 'Writes', 'Stale responses', 'Stalest ms'],
  ],
]
for (const caching of ['no cache', 'entity caches', 'entity and response caches'] as const)
  table.push(await run(caching))
console.log(markdownTable(table))
