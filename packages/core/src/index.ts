export type { FeedStats } from '@tiercel/invalidation'
export type * from './api/advice.js'
export type * from './api/audit.js'
export type * from './api/calls.js'
export type * from './api/counter.js'
export * from './api/errors.js'
export type { Events, LoadTrace, Logger, RedisTrace, StaleEvent } from './api/events.js'
export type * from './api/explanation.js'
export type { FilterDefinition, FilterOptions } from './api/filter.js'
export type * from './api/frozen.js'
export type * from './api/instance.js'
export type * from './api/key.js'
export type * from './api/lock.js'
export type {
  AnyPolicy,
  BatchLoader,
  CacheDefinition,
  Duration,
  LoadContext,
  Loader,
  Mode,
  Override,
  PlainPolicy,
  Policy,
  Protection,
  RemovalCause,
  ResolvedPolicy,
  RowPolicy,
  Served,
  WriteBehindOptions,
  WriteEntry,
} from './api/policy.js'
export type { CacheStats, ShadowStats, WriteBehindStats } from './api/stats.js'
export type * from './api/tiercel.js'
export type { ClassCodec, Classes, Codec, StandardSchema } from './api/values.js'
export { defineCache } from './cache/define.js'
export { bloomFilter, cuckooFilter } from './features/filter/definition.js'
export { overridesFromEnv } from './instance/environment.js'
export { createTiercel } from './instance/instance.js'
