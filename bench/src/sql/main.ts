import { randomUUID } from 'node:crypto'
import { setTimeout as sleep } from 'node:timers/promises'
import { isDeepStrictEqual, parseArgs } from 'node:util'
import type { TablePolicy } from '@tiercel/adapters/pg'
import { startRedis } from '@tiercel/testbed'
import { createTiercel } from 'tiercel'
import { quiet } from '../contenders.js'
import { machineTime, markdownTable, percentile, range } from '../workload.js'
import { CONNECTIONS, DATABASES, type Database, type Pool } from './databases.js'
import { isRead, leastQueries, productsOf, type Request, requestsOf } from './requests.js'

const HELP = `Usage: npm run bench:sql -- [options]

  --database REGEX   of: ${Object.keys(DATABASES).join('; ')}
  --rows N           (10000)
  --requests N       in each run, which begins with an empty cache (50000)
  --rate N           requests a second, at most (5000)`

const text = (value: string): { type: 'string'; default: string } => ({ type: 'string', default: value })
const { values: flags } = parseArgs({
  options: {
    database: text(''),
    rows: text('10000'),
    requests: text('50000'),
    rate: text('5000'),
    help: { type: 'boolean' },
  },
})
const [rows, count, rate] = [Number(flags.rows), Number(flags.requests), Number(flags.rate)]
const databases = Object.entries(DATABASES).filter(([name]) => new RegExp(flags.database, 'i').test(name))
if (flags.help || ![rows, count, rate, databases.length].every((n) => Number.isInteger(n) && n > 0)) {
  console.log(HELP)
  process.exit(flags.help ? 0 : 2)
}

const POLICIES: Record<string, TablePolicy> = { '0': { doubleDelete: 0 }, default: {} }
/** The reads whose cached and uncached answers are compared after a run are among its last requests. */
const COMPARED = 2000
const products = productsOf(rows)
const requests = requestsOf(rows, count)
const reads = requests.filter(isRead).length
const keptOf = (queries: number): string => `${(100 * (1 - queries / reads)).toFixed(1)}%`
await using redis = await startRedis()

async function withPools<T>(
  database: Database,
  policy: TablePolicy,
  work: (cached: Pool, bare: Pool) => Promise<T>,
): Promise<T> {
  const tiercel = createTiercel({ redis: redis.url, namespace: randomUUID().slice(0, 8), logger: quiet })
  const [cached, bare] = [database.open(tiercel, policy), database.open()]
  await tiercel.ready()
  const result = await work(cached, bare)
  await Promise.all([cached.end(), bare.end()])
  await tiercel.close()
  return result
}

/** The pace matters, since the hold-off is a time. Gives the rate that was reached. */
async function sendAll(pool: Pool): Promise<number> {
  const [startAt, queue] = [machineTime(), requests.entries()]
  async function caller(): Promise<void> {
    for (const [n, request] of queue) {
      while (machineTime() < startAt + (1000 * n) / rate) await sleep(1)
      await pool.run(request)
    }
  }
  await Promise.all(range(CONNECTIONS).map(caller))
  return Math.round((1000 * count) / (machineTime() - startAt))
}

async function measureOffload(database: Database, cached: Pool, bare: Pool): Promise<(string | number)[]> {
  const before = await database.count()
  const reached = await sendAll(cached)
  const after = await database.count()
  let wrong = 0
  for (const request of requests.slice(-COMPARED).filter(isRead))
    if (!isDeepStrictEqual(await cached.run(request), await bare.run(request))) wrong++
  const queries = after.reads - before.reads
  // One statement was the first count.
  const added = after.statements - before.statements - queries - (count - reads) - 1
  return [keptOf(queries), queries, added, wrong, reached]
}

/** Medians in microseconds, for one caller. The two pools take turns, so that both meet the same conditions. */
async function measureTimes(cached: Pool, bare: Pool): Promise<(string | number)[][]> {
  const ids = range(Math.ceil(rows / 5))
  const cases: [string, Request[0]][] = [
    ['miss', 'product'],
    ['hit', 'product'],
    ['write', 'sell'],
  ]
  for (const id of ids) await Promise.all([cached, bare].map((pool) => pool.run(['product', rows - 1 - id])))
  const lines = []
  for (const [name, statement] of cases) {
    const times: number[][] = [[], []]
    for (const block of range(Math.ceil(ids.length / 100))) {
      for (const [side, pool] of [cached, bare].entries()) {
        for (const id of ids.slice(100 * block, 100 * (block + 1))) {
          const startedAt = performance.now()
          await pool.run([statement, id])
          times[side]?.push(1000 * (performance.now() - startedAt))
        }
      }
    }
    const [own = 0, other = 0] = times.map((each) => percentile(each, 0.5))
    lines.push([name, Math.round(own), Math.round(other), `${(own / other).toFixed(2)}x`])
  }
  return lines
}

const offload: (string | number)[][] = [
  [
    'Database',
    'Trigger',
    'doubleDelete',
    'Reads kept',
    'Queries',
    'Added statements',
    'Wrong afterwards',
    'Requests/s',
  ],
]
const times: (string | number)[][] = [['Database', 'Statement', 'Cached µs', 'Bare µs', 'Ratio']]
for (const [name, start] of databases) {
  await using database = await start()
  for (const trigger of ['none', 'updated_at']) {
    for (const [doubleDelete, policy] of Object.entries(POLICIES)) {
      console.error(`${name}, trigger ${trigger}, doubleDelete ${doubleDelete}`)
      await database.fill(products, trigger !== 'none')
      const measured = await withPools(database, policy, (cached, bare) =>
        measureOffload(database, cached, bare),
      )
      offload.push([name, trigger, doubleDelete, ...measured])
    }
  }
  await database.fill(products, false)
  times.push(...(await withPools(database, {}, measureTimes)).map((line) => [name, ...line]))
}

console.log(`
${count} requests in plain SQL on ${rows} rows, Zipf 1.2, from an empty cache. 2% write; of the ${reads} reads, 80% are by id and 20% are sorted lists.
The database counts the queries. No cache could keep more than ${keptOf(leastQueries(products, requests))} of these reads from it.

${markdownTable(offload, 3)}

${markdownTable(times, 2)}`)
