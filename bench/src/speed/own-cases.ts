import {
  type AnyPolicy,
  bloomFilter,
  type Cache,
  createTiercel,
  cuckooFilter,
  type Key,
  type Tiercel,
} from 'tiercel'
import { connect, quiet } from '../contenders.js'
import { range } from '../workload.js'
import type { Case, Operation, Place } from './case.js'
import { ROWS } from './rows.js'

type Make = (cache: Cache, key: (n: number) => Key, tiercel: Tiercel) => Operation

interface Shape {
  readonly policy?: AnyPolicy
  readonly keys?: number
  /** Called for each operation, since callers build such keys anew. */
  readonly keyOf?: (n: number) => Key
  /** Other caches on the instance. */
  readonly neighbours?: number
}

const row = ROWS['400 B']('row', 1)
const read: Make = (cache, key) => (n) => cache.get(key(n))
const miss: Make = (cache) => (n) => cache.get(`new-${n}`)

export async function instance({ redis, prefix }: Place): Promise<Tiercel> {
  const tiercel = createTiercel({ redis: connect(redis), namespace: prefix, logger: quiet })
  await tiercel.ready()
  return tiercel
}

function prepare(make: Make, { policy, keys: count = 1000, keyOf, neighbours = 0 }: Shape = {}) {
  return async (place: Place): Promise<Operation> => {
    const tiercel = await instance(place)
    for (const n of range(neighbours))
      await tiercel.cache(`other-${n}`, { loader: () => 1 }).get(1, { tags: [`${n}`] })
    const cache = tiercel.cache('rows', { loader: async () => row, writer() {}, ...policy }) as Cache
    if (policy?.filter) await cache.filter.rebuild()
    const keys = range(count).map(keyOf ?? ((n) => `product-${n}`))
    await cache.warm(keys, { concurrency: 256 })
    return make(cache, keyOf ? (n) => keyOf(n % count) : (n) => keys[n % count] as Key, tiercel)
  }
}

const fromRedis = (shape: Shape = {}): Shape => ({
  keys: 20_000,
  ...shape,
  policy: { maxSize: 1000, ...shape.policy },
})
const filter = { capacity: 20_000, keys: () => range(20_000).map((n) => `product-${n}`) }

const OPTIONS: Record<string, Shape> = {
  'number keys': { keyOf: (n) => n },
  'array keys': { keyOf: (n) => ['eu', n] },
  'object keys': { keyOf: (n) => ({ shop: 'eu', page: n }) },
  s3fifo: { policy: { eviction: 's3fifo' } },
  tags: { policy: { tags: (_row, key) => [`tag-${key}`] } },
  'refreshAfterWrite, staleIfError': { policy: { refreshAfterWrite: '4m', staleIfError: '1m' } },
  expireAfterAccess: { policy: { expireAfterAccess: '4m' } },
  scope: { policy: { scope: () => 'tenant' } },
  hashKeys: { policy: { hashKeys: true } },
  "values: 'copied'": { policy: { values: 'copied' } },
  'compressAbove: 100': { policy: { compressAbove: 100 } },
  'schemaVersion, version': { policy: { schemaVersion: 2, version: () => 1 } },
  "consistency: 'strong'": { policy: { consistency: 'strong' } },
}

const OPERATIONS: Record<string, [Make, Shape?]> = {
  peek: [(cache, key) => (n) => cache.peek(key(n))],
  getEntry: [(cache, key) => (n) => cache.getEntry(key(n))],
  explain: [(cache, key) => (n) => cache.explain(key(n))],
  'getIfPresent, absent': [(cache) => (n) => cache.getIfPresent(n)],
  'miss, batchLoader': [miss, { policy: { batchLoader: (keys) => new Map(keys.map((key) => [key, row])) } }],
  'made-up key, Bloom filter': [miss, { policy: { filter: bloomFilter(filter) } }],
  'made-up key, cuckoo filter': [miss, { policy: { filter: cuckooFilter(filter) } }],
  'invalidateMany of 100': [
    (cache, key) => (n) => cache.invalidateMany(range(100).map((i) => key(n * 100 + i))),
  ],
  update: [(cache, key) => (n) => cache.update(key(n), () => {})],
  'update, exclusive': [(cache, key) => (n) => cache.update(key(n), () => {}, { exclusive: true })],
  put: [(cache, key) => (n) => cache.put(key(n), row)],
  'put, write-behind': [(cache, key) => (n) => cache.put(key(n), row), { policy: { writeBehind: true } }],
  refresh: [(cache, key) => (n) => cache.refresh(key(n))],
  'reserve and fill': [(cache) => async (n) => (await cache.reserve(n)).fill(row)],
  clear: [(cache) => () => cache.clear()],
  invalidateTag: [(_cache, _key, tiercel) => (n) => tiercel.invalidateTag(`tag-${n % 1000}`)],
  invalidateAfter: [
    (cache, key, tiercel) => (n) => tiercel.invalidateAfter((changed) => changed(cache, key(n))),
  ],
  lock: [(_cache, _key, tiercel) => (n) => tiercel.lock(`job-${n % 1000}`, () => {})],
  'counter add': [
    (_cache, _key, tiercel) => {
      const counter = tiercel.counter('likes', { loader: () => 0, writer() {} })
      return (n) => counter.add(n % 1000, 1)
    },
  ],
}

function compare(
  group: string,
  name: string,
  callers: number,
  make: Make,
  shapes: Record<string, Shape>,
): Case {
  const contenders = Object.entries(shapes).map(([label, shape]) => [label, prepare(make, shape)])
  return { group, name, callers, contenders: Object.fromEntries(contenders) }
}

const tagged = (keys: number, neighbours = 0): Shape => ({
  keys,
  neighbours,
  policy: { maxSize: keys / 10, tags: (_row, key) => [`tag-${key}`] },
})
const tenfold = (name: string, make: Make, shape: (times: number) => Shape): Case =>
  compare('scale', name, 64, make, { 'ten times as many': shape(10), usual: shape(1) })

export const ownCases: Case[] = [
  ...Object.entries(OPTIONS).flatMap(([name, shape]) => [
    compare('options', `local hit, ${name}`, 1, read, { with: shape, without: {} }),
    compare('options', `Redis hit, ${name}`, 64, read, { with: fromRedis(shape), without: fromRedis() }),
  ]),
  ...[1, 64].map((callers) =>
    compare('options', 'miss and fill, the adaptive limit', callers, miss, {
      with: {},
      without: { policy: { maxConcurrentLoads: Number.POSITIVE_INFINITY } },
    }),
  ),
  ...[1, 64].map((callers) =>
    compare('options', 'read in shadow mode, against bypass', callers, read, {
      with: { policy: { mode: 'shadow' } },
      without: { policy: { mode: 'bypass' } },
    }),
  ),
  {
    ...compare('options', 'Redis hit, shards: 4, on a Cluster', 64, read, {
      with: fromRedis({ keys: 500, policy: { maxSize: 0, shards: 4 } }),
      without: fromRedis({ keys: 500, policy: { maxSize: 0 } }),
    }),
    isOnCluster: true,
  },
  {
    group: 'options',
    name: 'strong local hit, against a Redis GET',
    callers: 1,
    contenders: {
      with: prepare(read, { policy: { consistency: 'strong' } }),
      async without({ redis, prefix }) {
        const client = connect(redis)
        await client.set(prefix, JSON.stringify(row))
        return () => client.get(prefix)
      },
    },
  },
  ...Object.entries(OPERATIONS).flatMap(([name, [make, shape = {}]]) =>
    [1, 64].map((callers) => compare('operations', name, callers, make, { Tiercel: shape })),
  ),
  compare('operations', 'advice', 1, (cache) => () => cache.advice(), { Tiercel: fromRedis() }),
  tenfold('local hit, by keys', read, (times) => ({ keys: 2000 * times, policy: { maxSize: 2000 * times } })),
  tenfold('Redis hit, by keys and tags', read, (times) => tagged(10_000 * times)),
  tenfold('Redis hit, by caches', read, (times) => tagged(10_000, 20 * times)),
  tenfold('miss and fill, by keys and tags', miss, (times) => tagged(10_000 * times)),
  tenfold(
    'invalidate, by keys',
    (cache, key) => (n) => cache.invalidate(key(n)),
    (times) => tagged(10_000 * times),
  ),
  tenfold('invalidateTag, by tags and caches', (OPERATIONS.invalidateTag as [Make])[0], (times) =>
    tagged(10_000 * times, 20 * times),
  ),
]
