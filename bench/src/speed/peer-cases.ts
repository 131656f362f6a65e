import { CONTENDERS, type Contender, type ContenderName } from '../contenders.js'
import { range, seeded, zipf } from '../workload.js'
import type { Case, Operation, Place } from './case.js'
import { type Inputs, type ROWS, type Row, usualInputs } from './rows.js'
import { variedInputs } from './varied.js'

interface Workload {
  /** Keys that are read once before timing. */
  readonly keys: number
  /** Local entries. Keys are read in rotation, so with fewer than `keys` every read goes to Redis. */
  readonly maxSize: number
  operation(cache: Contender<Row>, key: (n: number) => string, inputs: Inputs): Operation
}

const read: Workload['operation'] = (cache, key) => (n) => cache.get(key(n))
const miss: Workload['operation'] =
  (cache, _key, { newKey }) =>
  (n) =>
    cache.get(newKey(n))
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
  'miss and fill': { keys: 1, maxSize: 1000, operation: miss },
  'miss after nine Redis hits': {
    ...FROM_REDIS,
    operation: (cache, key, inputs) =>
      Object.assign(miss(cache, key, inputs), {
        async before(n: number) {
          for (const hit of range(9)) await cache.get(key(9 * n + hit))
        },
      }),
  },
  invalidate: { ...FROM_REDIS, operation: (cache, key) => (n) => cache.invalidate(key(n)) },
  set: {
    ...FROM_REDIS,
    operation(cache, key, inputs) {
      const row = inputs.row('row', 1)
      return (n) => cache.set(key(n), row)
    },
  },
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

/** bentocache is far behind wherever the processor sets the pace, so only two groups spend time on it. */
export function peersOf(
  group: string,
  prepare: (peer: ContenderName, place: Place) => Promise<Operation>,
): Case['contenders'] {
  const peers: ContenderName[] = [
    'Tiercel',
    'layered-loader',
    'layered-loader, no auto-pipelining',
    'node-redis',
  ]
  if (group === 'headline' || group === 'latency') peers.push('bentocache')
  return Object.fromEntries(peers.map((peer) => [peer, (place) => prepare(peer, place)]))
}

/** Larger rows come in smaller numbers. */
const FEWER: Partial<Record<keyof typeof ROWS, number>> = { '10 kB': 10, '1 MB': 500 }

export function versus(
  group: string,
  name: keyof typeof WORKLOADS,
  callers: number,
  size: keyof typeof ROWS = '400 B',
): Case {
  const workload: Workload = WORKLOADS[name]
  // With latency a run gets through few keys.
  const fewer = group === 'latency' ? 10 : (FEWER[size] ?? 1)
  const [count, maxSize] = [Math.ceil(workload.keys / fewer), Math.ceil(workload.maxSize / fewer)]
  const contenders = peersOf(group, async (peer, place) => {
    const inputs: Inputs = group === 'varied' ? variedInputs(place.seed) : usualInputs(size)
    const keys = range(count).map(inputs.key)
    let loads = 0
    const load = async (id: string): Promise<Row> => inputs.row(id, loads++)
    const cache = await CONTENDERS[peer]({ ...place, maxSize, lifeMs: 300_000, load })
    const step = size === '1 MB' ? 1 : 100
    for (let at = 0; at < count; at += step) await Promise.all(keys.slice(at, at + step).map(cache.get))
    // node-redis keeps a value locally only once it has read it from Redis.
    if (count <= maxSize) for (const key of keys) await cache.get(key)
    return workload.operation(cache, (n) => keys[n % count] as string, inputs)
  })
  const title = size === '400 B' ? name : `${name}, ${size}`
  return {
    group,
    name: title,
    callers,
    isOnCluster: group === 'cluster',
    hasLatency: group === 'latency',
    contenders,
  }
}

export const peerCases: Case[] = [
  versus('headline', 'local hit', 1),
  versus('headline', 'Redis hit', 1),
  versus('headline', 'Redis hit', 64),
  versus('headline', 'getMany of 100 from Redis', 1),
  versus('headline', 'miss and fill', 64),
  versus('headline', 'invalidate', 64),
  versus('headline', 'Zipf 0.99, 1% invalidations', 64),
  versus('varied', 'local hit', 1),
  versus('varied', 'Redis hit', 64),
  versus('varied', 'getMany of 100 from Redis', 1),
  versus('varied', 'miss and fill', 64),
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
