import { CONTENDERS, type Contender, type ContenderName } from '../contenders.js'
import { range, seeded, zipf } from '../workload.js'
import type { Case, Operation } from './case.js'
import { ROWS, type Row } from './rows.js'

interface Workload {
  /** Keys that are read once before timing. */
  readonly keys: number
  /** Local entries. Keys are read in rotation, so with fewer than `keys` every read goes to Redis. */
  readonly maxSize: number
  operation(cache: Contender<Row>, key: (n: number) => string, row: Row): Operation
}

const read: Workload['operation'] = (cache, key) => (n) => cache.get(key(n))
const FROM_REDIS = { keys: 20_000, maxSize: 1000 }

const WORKLOADS = {
  'local hit': { keys: 1000, maxSize: 10_000, operation: read },
  'Redis hit': { ...FROM_REDIS, operation: read },
  'getMany of 100 from Redis': {
    ...FROM_REDIS,
    operation(cache, key) {
      const batches = range(200).map((batch) => range(100).map((n) => key(batch * 100 + n)))
      return (n) => cache.getMany(batches[n % 200] as string[])
    },
  },
  'miss and fill': { keys: 1, maxSize: 1000, operation: (cache) => (n) => cache.get(`new-${n}`) },
  invalidate: { ...FROM_REDIS, operation: (cache, key) => (n) => cache.invalidate(key(n)) },
  set: { ...FROM_REDIS, operation: (cache, key, row) => (n) => cache.set(key(n), row) },
  'Zipf 0.99, 1% invalidations': {
    ...FROM_REDIS,
    operation(cache, key) {
      const random = seeded(1)
      const rank = zipf(FROM_REDIS.keys, 0.99, random)
      const steps = range(1 << 20).map(() => (random() < 0.01 ? ~rank() : rank()))
      return (n) => {
        const step = steps[n % steps.length] as number
        return step < 0 ? cache.invalidate(key(~step)) : cache.get(key(step))
      }
    },
  },
} satisfies Record<string, Workload>

const PEERS: ContenderName[] = [
  'Tiercel',
  'layered-loader',
  'layered-loader, no auto-pipelining',
  'bentocache',
]
/** Larger rows come in smaller numbers. */
const FEWER: Partial<Record<keyof typeof ROWS, number>> = { '10 kB': 10, '1 MB': 500 }

function versus(
  group: string,
  name: keyof typeof WORKLOADS,
  callers: number,
  size: keyof typeof ROWS = '400 B',
): Case {
  const workload: Workload = WORKLOADS[name]
  const [count, maxSize] = [workload.keys, workload.maxSize].map((n) =>
    Math.ceil(n / (FEWER[size] ?? 1)),
  ) as [number, number]
  const isOnCluster = group === 'cluster'
  const contenders = PEERS.filter((peer) => group === 'headline' || peer !== 'bentocache').map((peer) => [
    peer,
    async (place) => {
      const keys = range(count).map((n) => `product-${n}`)
      let loads = 0
      const load = async (id: string): Promise<Row> => ROWS[size](id, loads++)
      const cache = await CONTENDERS[peer]({ ...place, maxSize, lifeMs: 300_000, load })
      const step = size === '1 MB' ? 1 : 100
      for (let at = 0; at < count; at += step) await Promise.all(keys.slice(at, at + step).map(cache.get))
      return workload.operation(cache, (n) => keys[n % count] as string, ROWS[size]('row', 1))
    },
  ]) satisfies [string, Case['contenders'][string]][]
  const title = size === '400 B' ? name : `${name}, ${size}`
  return { group, name: title, callers, isOnCluster, contenders: Object.fromEntries(contenders) }
}

export const peerCases: Case[] = [
  versus('headline', 'local hit', 1),
  versus('headline', 'Redis hit', 1),
  versus('headline', 'Redis hit', 64),
  versus('headline', 'getMany of 100 from Redis', 1),
  versus('headline', 'miss and fill', 64),
  versus('headline', 'invalidate', 64),
  versus('headline', 'Zipf 0.99, 1% invalidations', 64),
  versus('others', 'miss and fill', 1),
  versus('others', 'invalidate', 1),
  versus('others', 'set', 1),
  versus('others', 'set', 64),
  ...(['50 B', '400 B with dates', '10 kB', '1 MB'] as const).flatMap((size) => {
    const callers = size === '1 MB' ? 1 : 64
    return [
      versus('values', 'local hit', 1, size),
      versus('values', 'Redis hit', callers, size),
      versus('values', 'set', callers, size),
    ]
  }),
  versus('cluster', 'Redis hit', 1),
  versus('cluster', 'Redis hit', 64),
  versus('cluster', 'getMany of 100 from Redis', 1),
  versus('cluster', 'miss and fill', 64),
  versus('cluster', 'invalidate', 64),
]
