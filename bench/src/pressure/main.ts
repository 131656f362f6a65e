import { mkdirSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { parseArgs } from 'node:util'
import { startPostgres, startRedis } from '@tiercel/testbed'
import pg from 'pg'
import type { ContenderName } from '../contenders.js'
import { Forked } from '../forked.js'
import { machineTime, range } from '../workload.js'
import { ORMS, type OrmName } from './orms.js'
import { chart, toHtml } from './report.js'
import { byScenario, judge, judgeAvalanche, type Result, toMarkdown } from './result.js'
import { SCENARIOS, type Scenario, smallDatabase } from './scenarios.js'
import type { Log, ServiceInput } from './service.js'

const HELP = `Usage: npm run bench:pressure -- [options]

  --scenario REGEX   of: ${SCENARIOS.map(({ name }) => name).join('; ')}
  --only REGEX       only the caches whose name matches
  --rate N           requests a second, over all processes (2400); the avalanche sets its own
  --processes N      (3)
  --seconds N        the length of a run (3); the avalanche takes ten times as long
  --rows N           (2000)
  --max-size N       local entries in each process (500)
  --query-ms N       the time that a query takes (2)
  --out FOLDER       for the table, JSON, HTML and charts (bench/results)`

const NUMBERS = { rate: 2400, processes: 3, seconds: 3, rows: 2000, 'max-size': 500, 'query-ms': 2 }
const TEXTS = { ...NUMBERS, scenario: '', only: '', out: 'bench/results' }
const options = Object.fromEntries(
  Object.entries(TEXTS).map(([name, value]) => [name, { type: 'string' as const, default: String(value) }]),
)
const { values } = parseArgs({ options: { ...options, help: { type: 'boolean' } } })
const flags = values as Record<string, unknown> as Record<keyof typeof TEXTS | 'help', string>
const [rate, processes, seconds, rows, maxSize, queryMs] = Object.keys(NUMBERS).map((name) =>
  Number(flags[name as keyof typeof NUMBERS]),
) as [number, number, number, number, number, number]
const ALL: (ContenderName | OrmName)[] = [
  'no cache',
  'Redis cache-aside',
  'layered-loader',
  'node-redis',
  'bentocache',
  'cacheable',
  'Tiercel, doubleDelete 0',
  'Tiercel',
  ...(Object.keys(ORMS) as OrmName[]),
]
const contenders = ALL.filter((name) => new RegExp(flags.only, 'i').test(name))
const scenarios = SCENARIOS.filter(({ name }) => new RegExp(flags.scenario, 'i').test(name))
if (
  flags.help ||
  ![rate, processes, seconds, rows, maxSize, queryMs + 1, contenders.length, scenarios.length].every(
    (n) => n > 0,
  )
) {
  console.log(HELP)
  process.exit(flags.help ? 0 : 2)
}

const SAMPLE_MS = 100
const CONNECTIONS = 20
const COUNT = `select coalesce(sum(calls), 0)::int as calls from pg_stat_statements 
  where query like 'select id::text%' or query ilike 'select % from "products" %'`
await using redis = await startRedis()
await using postgres = await startPostgres({
  args: [
    '-c',
    'shared_preload_libraries=pg_stat_statements',
    '-c',
    `max_connections=${CONNECTIONS * processes + 20}`,
  ],
})
const db = new pg.Client(postgres.url)
await db.connect()
await db.query(
  'create extension pg_stat_statements; create table products (id int primary key, version int, body text)',
)
const queriesSoFar = async (): Promise<number> => (await db.query(COUNT)).rows[0].calls
const commandsSoFar = async (): Promise<number> =>
  Number(/total_commands_processed:(\d+)/.exec(await redis.client.info('stats'))?.[1])

async function measure(
  services: Forked[],
  contender: string,
  scenario: Scenario,
  prefix: string,
): Promise<Result> {
  // An overloaded run leaves queries in its pools, which must not count against this one.
  for (let before = -1; before !== (await queriesSoFar()); await sleep(SAMPLE_MS))
    before = await queriesSoFar()
  await db.query(
    `truncate products; insert into products select n, 1, repeat('x', 360) from generate_series(0, ${rows - 1}) n`,
  )
  const { clearAt, isCold, isOrm, length = 1 } = scenario
  const ms = seconds * 1000 * length
  const pace =
    clearAt === undefined
      ? {
          rate: rate / processes / (isOrm ? 2 : 1),
          connections: CONNECTIONS,
          queryMs: scenario.queryMs ?? queryMs,
        }
      : smallDatabase(rows, ms / 1000, processes)
  await Promise.all(services.map((service) => service.ask({ prepare: scenario, pace, prefix })))
  const startAt = machineTime() + 50
  const [firstQueries, firstCommands] = [await queriesSoFar(), await commandsSoFar()]
  const running = Promise.all(services.map((service) => service.ask<Log>({ startAt, ms })))
  const [from, to] = scenario.outage ?? []
  const outage =
    from &&
    to &&
    sleep(from * ms)
      .then(redis.pause)
      .then(() => sleep((to - from) * ms))
      .then(redis.resume)
  const timeline: Result['timeline'] = []
  for (let [at, count] = [startAt, firstQueries]; at + SAMPLE_MS < startAt + ms; ) {
    await sleep(SAMPLE_MS)
    const [next, now] = [await queriesSoFar(), machineTime()]
    timeline.push([(now - startAt) / 1000, Math.round(((next - count) * 1000) / (now - at))])
    ;[at, count] = [now, next]
  }
  const [logs] = await Promise.all([running, outage])
  const clearedAt = clearAt && startAt + clearAt * ms
  return {
    ...{ scenario: scenario.name, contender, ...judge(logs, isCold ? startAt : clearedAt), timeline },
    avalanche: clearedAt ? judgeAvalanche(logs, [clearedAt, startAt + ms]) : undefined,
    queries: (await queriesSoFar()) - firstQueries,
    peakQueriesPerSecond: Math.max(...timeline.map(([, perSecond]) => perSecond)),
    redisCommands: (await commandsSoFar()) - firstCommands - 1,
  }
}

/** Without a cache there is nothing to clear, and the small database would never catch up. */
const scenariosOf = (contender: string): Scenario[] =>
  scenarios.filter(
    ({ clearAt, isOrm = false }) =>
      isOrm === contender in ORMS && (clearAt === undefined || contender !== 'no cache'),
  )

const [hasHexpire] = await redis.client.command('INFO', 'hexpire')
const results: Result[] = []
for (const contender of contenders.filter((name) => scenariosOf(name).length > 0)) {
  if (contender === 'Drizzle, own cache' && !hasHexpire) {
    console.error(`${contender}: left out, since it needs Redis 7.4`)
    continue
  }
  const input = {
    contender,
    redis: redis.url,
    postgres: postgres.url,
    rows,
    maxSize,
  }
  const services = range(processes).map(
    (index) => new Forked(new URL('service.ts', import.meta.url), { ...input, index } satisfies ServiceInput),
  )
  await Promise.all(services.map((service) => service.ask()))
  for (const scenario of scenariosOf(contender)) {
    const line = `[${results.length + 1}/${contenders.flatMap(scenariosOf).length}] ${contender}: ${scenario.name}`
    process.stderr.write(process.stderr.isTTY ? `\r\x1b[K${line}` : `${line}\n`)
    results.push(await measure(services, contender, scenario, `run${results.length}`))
  }
  await Promise.all(services.map((service) => service.end()))
  await redis.client.flushall()
}
await db.end()

const method = `${processes} processes, ${rate} requests a second in all, ${rows} rows, ${maxSize} local entries each, ${queryMs} ms a query. PostgreSQL counts the queries. In the avalanche, the database needs two thirds of the run to load each row once, and reads come ten times as fast. Through an ORM, requests come half as fast, and a query takes no added time.`
const files = {
  'pressure.md': toMarkdown(results),
  'pressure.json': JSON.stringify({ method, results }),
  'pressure.html': toHtml(results, method),
  ...Object.fromEntries(
    byScenario(results).map(([name, group]) => [
      `${name.toLowerCase().replace(/\W+/g, '-')}.svg`,
      chart(name, group),
    ]),
  ),
}
mkdirSync(flags.out, { recursive: true })
for (const [name, text] of Object.entries(files)) writeFileSync(join(flags.out, name), text)
console.log(`\n${method}\n\n${files['pressure.md']}\nThe report is ${join(flags.out, 'pressure.html')}`)
