import { setTimeout as sleep } from 'node:timers/promises'
import pg from 'pg'
import { bloomFilter } from 'tiercel'
import { CONTENDERS, type Contender, type ContenderName } from '../contenders.js'
import type { Span } from '../trouble.js'
import { machineTime, openLoop, range, seeded, zipf } from '../workload.js'
import type { Orm, OrmName } from './orms.js'
import type { Pace, Scenario } from './scenarios.js'

export interface ServiceInput {
  readonly contender: ContenderName | OrmName
  readonly index: number
  readonly redis: string
  readonly postgres: string
  readonly rows: number
  readonly maxSize: number
}

export type Order = { prepare: Scenario; pace: Pace; prefix: string } | { startAt: number; ms: number }

/** A read is timed from when it was due, so a stalled process cannot hide the requests that it kept waiting. */
export type Read = [key: number, version: number, dueAt: number, startedAt: number, endedAt: number]
export type Commit = [key: number, version: number, at: number]

export interface Log {
  readonly reads: Read[]
  readonly commits: Commit[]
  readonly queries: Span[]
  /** When each request was due that rejected, or had not ended some seconds after the run. */
  readonly failed: number[]
  readonly hits: { local: number; redis: number } | undefined
}

interface Row {
  readonly id: string
  readonly version: number
}

/** An ORM, or a cache in front of plain SQL. */
interface Subject extends Omit<Orm, 'write'> {
  write(id: number, committed: (version: number) => void): Promise<unknown>
  clear?(): Promise<unknown>
}

const STRAGGLERS_WITHIN = 3000
const input: ServiceInput = JSON.parse(process.argv[2] as string)
let pool: pg.Pool
let subject: Subject
let scenario: Scenario
let pace: Pace
let queries: Span[] = []

async function openPool(max: number): Promise<void> {
  if (pool?.options.max === max) return
  await pool?.end()
  pool = new pg.Pool({ connectionString: input.postgres, max, idleTimeoutMillis: 0 })
  await Promise.all(range(max).map(() => pool.query('select pg_sleep(0.01)')))
}

async function openOrm(prefix: string, lifeMs: number): Promise<Subject> {
  const { ORMS } = await import('./orms.js')
  const orm = await ORMS[input.contender as OrmName]({
    ...input,
    prefix,
    lifeMs,
    connections: pace.connections,
  })
  return { ...orm, write: (id, committed) => orm.write(id).then(committed) }
}

async function openCache(prefix: string, lifeMs: number): Promise<Subject> {
  const { madeUp, clearAt } = scenario
  await openPool(pace.connections)
  const text = 'select id::text, version, body from products, pg_sleep($2) where id = $1'
  async function load(key: string): Promise<Row | undefined> {
    const span: Span = [machineTime(), Number.POSITIVE_INFINITY]
    queries.push(span)
    const { rows } = await pool.query({ name: 'load', text, values: [Number(key), pace.queryMs / 1000] })
    span[1] = machineTime()
    return rows[0]
  }
  const allKeys = async (): Promise<string[]> =>
    (await pool.query('select id from products')).rows.map(({ id }) => id)
  const policy = madeUp ? { filter: bloomFilter({ capacity: input.rows, keys: allKeys }) } : undefined
  const cache: Contender<Row> = await CONTENDERS[input.contender as ContenderName]({
    redis: input.redis,
    prefix,
    maxSize: input.maxSize,
    lifeMs,
    load,
    policy,
  })
  if (clearAt !== undefined) {
    // Loading the rows from a small database would take most of a run.
    const { rows } = await pool.query('select id::text, version, body from products')
    if (input.index === 0) for (const row of rows) await cache.set(row.id, row)
  }
  return {
    ...cache,
    read: (id) => cache.get(String(id)),
    async write(id, committed) {
      const { rows } = await pool.query(
        'update products set version = version + 1 where id = $1 returning version',
        [id],
      )
      committed(rows[0].version)
      await cache.invalidate(String(id))
    },
    close: async () => cache.close?.(),
  }
}

async function prepare(prefix: string): Promise<void> {
  const { keys = input.rows, lifeMs = 300_000, isCold, clearAt, isOrm } = scenario
  subject = await (isOrm ? openOrm : openCache)(prefix, lifeMs)
  if (isCold || clearAt !== undefined || input.contender === 'no cache') return
  // The hottest keys come last, so that they are the ones in the local tier.
  const order = range(keys).reverse()
  for (let at = 0; at < order.length; at += 100)
    await Promise.all(order.slice(at, at + 100).map(subject.read))
}

async function run(startAt: number, ms: number): Promise<Log> {
  const { keys = input.rows, skew, writes, madeUp = 0, clearAt } = scenario
  const random = seeded(input.index + 1)
  const rank = zipf(keys, skew, random)
  const [reads, commits]: [Read[], Commit[]] = [[], []]
  const before = { ...subject.hits?.() }
  const dueTimes = range(Math.floor((pace.rate * ms) / 1000)).map((n) => startAt + (1000 * n) / pace.rate)
  const failed = new Set(dueTimes)
  let ended = 0
  queries = []

  async function request(dueAt: number): Promise<void> {
    const [key, isWrite] = [
      random() < madeUp ? input.rows + Math.floor(random() * 1e9) : rank(),
      random() < writes,
    ]
    if (isWrite) {
      await subject.write(key, (version) => commits.push([key, version, machineTime()]))
    } else {
      const startedAt = machineTime()
      reads.push([key, (await subject.read(key))?.version ?? 0, dueAt, startedAt, machineTime()])
    }
    failed.delete(dueAt)
  }

  // Every process clears, since not every peer tells the others of a clear.
  const clearing = clearAt && sleep(startAt + clearAt * ms - machineTime()).then(subject.clear)
  await openLoop(dueTimes, (dueAt) =>
    request(dueAt)
      .catch(() => {})
      .finally(() => ended++),
  )
  await clearing
  while (ended < dueTimes.length && machineTime() < startAt + ms + STRAGGLERS_WITHIN) await sleep(5)
  const after = subject.hits?.()
  const hits = after && { local: after.local - (before.local ?? 0), redis: after.redis - (before.redis ?? 0) }
  await subject.close()
  return { reads, commits, queries, failed: [...failed], hits }
}

process.on('message', async (order: Order) => {
  if ('prepare' in order) [scenario, pace] = [order.prepare, order.pace]
  process.send?.(
    'prepare' in order ? await prepare(order.prefix).then(() => 'ready') : await run(order.startAt, order.ms),
  )
})
process.on('disconnect', () => process.exit())
process.send?.('ready')
