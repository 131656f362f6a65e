// Compiled by types.test.ts, and never run.
import {
  type AddResult,
  bloomFilter,
  type Cache,
  type CacheDefinition,
  type CacheEntry,
  type Classes,
  type Codec,
  type Counter,
  createTiercel,
  type Delivery,
  type Duration,
  defineCache,
  type FilterDefinition,
  type GetManyOptions,
  type Key,
  type LoadContext,
  type Policy,
  type StandardSchema,
  type TiercelOptions,
} from 'tiercel'
import { expectTypeOf } from 'vitest'

interface Row {
  id: number
  tags: string[]
}
interface FrozenRow {
  readonly id: number
  readonly tags: readonly string[]
}
type Awaitable<T> = T | PromiseLike<T>
declare const row: Row
declare function find(id: number): Promise<Row | undefined>
declare function findOrNull(id: number): Promise<Row | null>
declare const url: string | undefined

const tiercel = createTiercel({ redis: false })

export function namespaceIsRequiredWithRedis() {
  createTiercel({ redis: url, namespace: 'shop' })
  createTiercel({ redis: url ?? false, namespace: 'shop' })
  createTiercel({ redis: { host: 'localhost', port: 6379 }, namespace: 'shop' })
  // @ts-expect-error
  createTiercel({ redis: 'redis://localhost' })
  // @ts-expect-error
  createTiercel({ redis: url ?? false })
  // @ts-expect-error
  createTiercel({ namespace: 'shop' })
  // @ts-expect-error: it would belie every cache's types
  createTiercel({ redis: false, defaults: { values: 'copied' } })
  expectTypeOf<keyof TiercelOptions>().toEqualTypeOf<
    | 'redis'
    | 'namespace'
    | 'credentials'
    | 'defaults'
    | 'overrides'
    | 'maxMemory'
    | 'redisTimeout'
    | 'logger'
    | 'clock'
  >()
}

export async function typesComeFromTheLoader() {
  const rows = tiercel.cache('rows', {
    loader: find,
    tags(value, key) {
      expectTypeOf([value, key] as const).toEqualTypeOf<readonly [FrozenRow, number]>()
      return value.tags
    },
    writer: (entries) => expectTypeOf(entries.map(({ key }) => key)).toEqualTypeOf<number[]>(),
  })
  expectTypeOf(await rows.get(1)).toEqualTypeOf<FrozenRow | undefined>()
  expectTypeOf(await rows.getIfPresent(1)).toEqualTypeOf<FrozenRow | undefined>()
  expectTypeOf(await rows.refresh(1)).toEqualTypeOf<FrozenRow | undefined>()
  expectTypeOf(rows.peek(1)).toEqualTypeOf<FrozenRow | undefined>()
  expectTypeOf(await rows.getEntry(1, { load: false })).toEqualTypeOf<CacheEntry<FrozenRow> | undefined>()
  // @ts-expect-error
  await rows.get('1')
  // @ts-expect-error
  await rows.get(1, { loader: () => 'no row' })
  // @ts-expect-error
  tiercel.cache('rows', { loader: find, fallback: () => 'no row' })
  // @ts-expect-error
  tiercel.cache('rows', { loader: find, filter: bloomFilter({ capacity: 1, keys: () => ['1'] }) })
  // @ts-expect-error
  tiercel.cache('rows', { loader: find, ttl: 5 })
  expectTypeOf(await tiercel.cache('untyped').get({ any: 'key' })).toBeUnknown()
}

export async function typesComeFromADefinition() {
  const definition = defineCache<number, Row>('rows', { expireAfterWrite: '1h' })
  expectTypeOf(defineCache('rows', { loader: find })).toEqualTypeOf<CacheDefinition<number, Row>>()
  expectTypeOf(tiercel.cache(definition)).toEqualTypeOf<Cache<number, Row>>()
  const rows = tiercel.cache(definition, {
    loader(id) {
      expectTypeOf(id).toEqualTypeOf<number>()
      return find(id)
    },
  })
  expectTypeOf(await rows.get(1)).toEqualTypeOf<FrozenRow | undefined>()
  // @ts-expect-error
  tiercel.cache(definition, { loader: () => 'no row' })
  // @ts-expect-error
  tiercel.cache(definition, { values: 'copied' })
}

export async function onlyFrozenValuesAreReadOnly() {
  const frozen = tiercel.cache('rows', { loader: find })
  const value = await frozen.get(1)
  // @ts-expect-error
  value?.tags.push('new')
  await frozen.set(1, value)
  for (const cache of [
    tiercel.cache('rows', { loader: find, values: 'copied' }),
    tiercel.cache('rows', { loader: find, values: 'shared' }),
    tiercel.cache(defineCache<number, Row, 'copied'>('rows', { values: 'copied' })),
  ]) {
    expectTypeOf(await cache.get(1)).toEqualTypeOf<Row | undefined>()
  }
}

export async function aLoaderMayGiveNull() {
  type Answer = FrozenRow | null | undefined
  const inferred = tiercel.cache('rows', { loader: findOrNull, version: ({ id }) => id })
  expectTypeOf(await inferred.get(1)).toEqualTypeOf<Answer>()
  expectTypeOf(
    await tiercel.cache<number, Row>('rows', { loader: findOrNull }).get(1),
  ).toEqualTypeOf<Answer>()
  const withNull = defineCache<number, Row>('rows', { loader: findOrNull })
  expectTypeOf(await tiercel.cache(withNull).get(1)).toEqualTypeOf<Answer>()
  const without = defineCache<number, Row>('rows')
  expectTypeOf(await tiercel.cache(without, { loader: findOrNull }).get(1)).toEqualTypeOf<Answer>()
  expectTypeOf(await tiercel.cache(without).get(1, { loader: findOrNull })).toEqualTypeOf<Answer>()
  expectTypeOf(await tiercel.cache(without).getMany([1], { loader: findOrNull })).toEqualTypeOf<Answer[]>()
  const never = tiercel.cache<number, Row>('rows', { loader: find })
  expectTypeOf(await never.get(1)).toEqualTypeOf<FrozenRow | undefined>()
}

export async function keyGivesACanonicalForm() {
  class ObjectId {
    declare readonly hex: string
  }
  const byId = tiercel.cache('rows', { key: String, loader: (id: ObjectId) => id.hex })
  expectTypeOf(byId.get).parameter(0).toEqualTypeOf<ObjectId>()
  tiercel.cache('rows', { loader: (email: string) => email, key: (email) => email.toLowerCase() })
  tiercel.cache('rows', { key: (email) => email.toLowerCase(), loader: (email: string) => email })
  // @ts-expect-error
  tiercel.cache('rows', { loader: find, key: () => undefined })
  // @ts-expect-error
  tiercel.cache('rows', { loader: (flag: boolean) => flag })
}

export async function batchesMayHoldErrors() {
  const batchLoader = async (ids: number[]) => new Map(ids.map((id) => [id, id < 0 ? new Error('bad') : row]))
  const rows = tiercel.cache('rows', { batchLoader })
  expectTypeOf(await rows.get(1)).toEqualTypeOf<FrozenRow | undefined>()
  const options = {
    batchLoader,
    tags: ['a'],
    expireAfterWrite: '1m',
    minVersion: 2,
    signal: AbortSignal.abort(),
  }
  expectTypeOf(await rows.getMany(new Set([1]), options)).toEqualTypeOf<(FrozenRow | undefined)[]>()
  expectTypeOf<keyof GetManyOptions>().toEqualTypeOf<keyof typeof options | 'loader'>()
  // @ts-expect-error
  await rows.getMany([1], { ttl: 5 })
  // @ts-expect-error
  await rows.get(1, { batchLoader })
  // @ts-expect-error
  tiercel.cache('rows', { batchLoader: (ids: number[]) => ids.map(() => row) })
}

export async function writesSayWhatBecameOfThem() {
  const rows = tiercel.cache('rows', { loader: find })
  expectTypeOf(await rows.set(1, row)).toEqualTypeOf<'delivered' | 'queued' | 'skipped'>()
  expectTypeOf<Delivery>().toEqualTypeOf<'delivered' | 'queued'>()
  expectTypeOf(await rows.invalidate(1, { version: 2, scope: 'acme' })).toEqualTypeOf<Delivery>()
  expectTypeOf(await rows.update(1, async () => row, { exclusive: true })).toEqualTypeOf<Row>()
  expectTypeOf(await tiercel.lock('job', ({ token }) => token)).toEqualTypeOf<number>()
  expectTypeOf(await (await rows.reserve(1)).fill(row)).toEqualTypeOf<boolean>()
  // @ts-expect-error
  await rows.set(1, { id: 1 })
  await tiercel.invalidateAfter(async (changed) => {
    await changed(rows, 1)
    // @ts-expect-error
    await changed(rows, '1')
  })
  const stock = tiercel.counter('stock', { loader: (sku: string) => sku.length, writer() {} })
  expectTypeOf(stock).toEqualTypeOf<Counter<string>>()
  expectTypeOf(await stock.add('kettle', -1, { id: 1 })).toEqualTypeOf<AddResult>()
}

export function eachOptionKeepsItsNameAndType() {
  type Given = Policy<number, Row, 'copied'>
  interface Expected {
    loader: (key: number, context: LoadContext) => Awaitable<Row | undefined>
    batchLoader: (
      keys: number[],
      context: LoadContext,
    ) => Awaitable<ReadonlyMap<unknown, Row | Error | undefined>>
    loadTimeout: Duration
    fallback: (key: number, error: unknown) => Awaitable<Row | undefined>
    maxConcurrentLoads: number
    maxLoadsPerSecond: number
    maxQueuedLoads: number
    source: string
    filter: FilterDefinition<number>
    expireAfterWrite: Duration | ((value: Row, key: number) => Duration)
    jitter: number
    expireAbsentAfter: Duration
    localExpireAfterWrite: Duration
    expireAfterAccess: Duration
    refreshAfterWrite: Duration
    staleIfError: Duration
    softTimeout: Duration
    maxSize: number
    maxWeight: number
    weigher: (value: Row, key: number) => number
    eviction: 'lru' | 's3fifo'
    onRemoval: (
      key: number,
      value: Row,
      cause: 'size' | 'expired' | 'explicit' | 'replaced' | 'remote',
    ) => unknown
    key: (given: number) => Key
    hashKeys: boolean
    scope: () => string | number | bigint | null | undefined
    values: 'copied'
    classes: Classes
    codec: Codec
    schema: StandardSchema
    schemaVersion: string | number
    compressAbove: number
    maxStaleness: Duration
    consistency: 'bounded' | 'strong'
    tags: (value: Row, key: number) => readonly string[]
    writer: (
      entries: Readonly<{ key: number; value: Row; sequence: number; scope?: string; isDoubtful?: true }>[],
    ) => unknown
    doubleDelete: Duration
    version: (value: Row) => number | bigint | Date
    writeBehind:
      | boolean
      | Readonly<{ flushEvery?: Duration; maxBatch?: number; maxPending?: number; waitForReplicas?: boolean }>
    mode: 'normal' | 'shadow' | 'bypass'
    shards: number
    dependencies: boolean
  }
  expectTypeOf<{ -readonly [Name in keyof Given]-?: Given[Name] }>().toEqualTypeOf<Expected>()
  expectTypeOf<Record<never, never>>().toExtend<Given>()
  expectTypeOf<keyof LoadContext>().toEqualTypeOf<
    'signal' | 'skipCache' | 'tag' | 'scope' | 'recentlyWritten'
  >()
}
