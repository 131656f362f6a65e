import { setTimeout as sleep } from 'node:timers/promises'
import pg from 'pg'
import { bloomFilter } from 'tiercel'
import { CONTENDERS, type Contender, type ContenderName } from '../contenders.js'
import { machineTime, range, seeded, zipf } from '../workload.js'
import type { Scenario } from './scenarios.js'

export interface ServiceInput {
  readonly contender: ContenderName
  readonly index: number
  readonly redis: string
  readonly postgres: string
  /** Requests a second, for this process. */
  readonly rate: number
  readonly rows: number
  readonly maxSize: number
  readonly queryMs: number
}

export type Order = { prepare: Scenario; prefix: string } | { startAt: number; ms: number }

/** A read is timed from when it was due, so a stalled process cannot hide the requests that it kept waiting. */
export type Read = [key: number, version: number, dueAt: number, startedAt: number, endedAt: number]
export type Commit = [key: number, version: number, at: number]

export interface Log {
  readonly reads: Read[]
  readonly commits: Commit[]
  /** Requests that rejected, or had not ended some seconds after the run. */
  readonly failed: number
  readonly hits: { local: number; redis: number } | undefined
}

interface Row {
  readonly id: string
  readonly version: number
}

const STRAGGLERS_WITHIN = 3000
const input: ServiceInput = JSON.parse(process.argv[2] as string)
const pool = new pg.Pool({ connectionString: input.postgres, max: 20, idleTimeoutMillis: 0 })
let cache: Contender<Row>
let scenario: Scenario

async function prepare(prefix: string): Promise<void> {
  const { keys = input.rows, lifeMs = 300_000, queryMs = input.queryMs, madeUp, isCold } = scenario
  const text = 'select id::text, version, body from products, pg_sleep($2) where id = $1'
  const load = async (key: string): Promise<Row | undefined> =>
    (await pool.query({ name: 'load', text, values: [Number(key), queryMs / 1000] })).rows[0]
  const allKeys = async (): Promise<string[]> =>
    (await pool.query('select id from products')).rows.map(({ id }) => id)
  const policy = madeUp ? { filter: bloomFilter({ capacity: input.rows, keys: allKeys }) } : undefined
  cache = await CONTENDERS[input.contender]({
    redis: input.redis,
    prefix,
    maxSize: input.maxSize,
    lifeMs,
    load,
    policy,
  })
  // The hottest keys come last, so that they are the ones in the local tier.
  const order = isCold || input.contender === 'no cache' ? [] : range(keys).reverse().map(String)
  for (let at = 0; at < order.length; at += 100) await Promise.all(order.slice(at, at + 100).map(cache.get))
}

async function run(startAt: number, ms: number): Promise<Log> {
  const { keys = input.rows, skew, writes, madeUp = 0 } = scenario
  const random = seeded(input.index + 1)
  const rank = zipf(keys, skew, random)
  const [reads, commits]: [Read[], Commit[]] = [[], []]
  const before = { ...cache.hits?.() }
  const count = Math.floor((input.rate * ms) / 1000)
  let [succeeded, ended] = [0, 0]

  async function request(dueAt: number): Promise<void> {
    const [key, isWrite] = [
      random() < madeUp ? input.rows + Math.floor(random() * 1e9) : rank(),
      random() < writes,
    ]
    if (isWrite) {
      const { rows } = await pool.query(
        'update products set version = version + 1 where id = $1 returning version',
        [key],
      )
      commits.push([key, rows[0].version, machineTime()])
      await cache.invalidate(String(key))
    } else {
      const startedAt = machineTime()
      reads.push([key, (await cache.get(String(key)))?.version ?? 0, dueAt, startedAt, machineTime()])
    }
    succeeded++
  }

  for (let n = 0; n < count; n++) {
    const dueAt = startAt + (1000 * n) / input.rate
    while (machineTime() < dueAt) await sleep(1)
    request(dueAt)
      .catch(() => {})
      .finally(() => ended++)
  }
  while (ended < count && machineTime() < startAt + ms + STRAGGLERS_WITHIN) await sleep(5)
  const after = cache.hits?.()
  const hits = after && { local: after.local - (before.local ?? 0), redis: after.redis - (before.redis ?? 0) }
  await cache.close?.()
  return { reads, commits, failed: count - succeeded, hits }
}

process.on('message', async (order: Order) => {
  if ('prepare' in order) scenario = order.prepare
  process.send?.(
    'prepare' in order ? await prepare(order.prefix).then(() => 'ready') : await run(order.startAt, order.ms),
  )
})
process.on('disconnect', () => process.exit())
await Promise.all(range(20).map(() => pool.query('select pg_sleep(0.01)')))
process.send?.('ready')
