import { isDeepStrictEqual } from 'node:util'
import type { Resolved, ResolvedPolicy, UntypedPolicy } from '../api/policy.js'
import type { Classes } from '../api/values.js'
import { checkFlushOptions } from '../features/write-behind/options.js'
import { life } from '../read/call.js'
import * as is from '../runtime/options.js'
import { show } from '../runtime/options.js'
import { DEFAULT_HOLD_OFF } from '../store/settings.js'
import { mergeClasses } from '../values/classes.js'

const LEAST_STALENESS = 20
const MOST_SHARDS = 64
const DEFAULT_SIZE = 10_000

export const SCHEMA: is.Schema<UntypedPolicy> = {
  mode: is.oneOf('normal', 'shadow', 'bypass'),
  loader: is.callback(),
  batchLoader: is.callback(),
  maxSize: is.count(0),
  maxWeight: is.numberRule('a positive number', (value) => value > 0),
  weigher: is.callback(),
  eviction: is.oneOf('lru', 's3fifo'),
  expireAfterWrite: life,
  localExpireAfterWrite: is.positiveDuration,
  expireAfterAccess: is.positiveDuration,
  expireAbsentAfter: is.durationOrZero,
  jitter: is.numberRule('a share from 0 to less than 1', (value) => value >= 0 && value < 1),
  maxStaleness: is.durationRule(
    `a finite duration of at least "${LEAST_STALENESS}ms"; for none, use consistency: 'strong'`,
    (ms) => ms >= LEAST_STALENESS && Number.isFinite(ms),
  ),
  consistency: is.oneOf('bounded', 'strong'),
  loadTimeout: is.positiveDuration,
  values: is.oneOf('frozen', 'copied', 'shared'),
  classes: is.objectWith('a list of classes, or an object of them by name'),
  codec: is.objectWith('an object with encode and decode', 'encode', 'decode'),
  onRemoval: is.callback(),
  source: is.label,
  maxConcurrentLoads: is.count(1),
  maxLoadsPerSecond: is.count(1),
  maxQueuedLoads: is.count(0),
  fallback: is.callback(),
  refreshAfterWrite: is.finiteDuration,
  staleIfError: is.durationOrZero,
  softTimeout: is.finiteDuration,
  tags: is.callback(),
  dependencies: is.flag,
  scope: is.callback(),
  hashKeys: is.flag,
  key: is.callback(),
  filter: is.rule(
    'what bloomFilter() or cuckooFilter() returns',
    (value) => Object(value).shape?.kind !== undefined,
  ),
  schemaVersion: is.rule('text or a number', (value) => typeof value === 'string' || Number.isFinite(value)),
  schema: is.rule('a Standard Schema, as Zod and Valibot make', (value) =>
    Boolean(Object(value)['~standard']?.validate),
  ),
  compressAbove: is.count(0),
  shards: is.wholeNumber(1, MOST_SHARDS),
  writer: is.callback(),
  writeBehind: is.flagOr('an object'),
  doubleDelete: is.durationRule(
    'zero or a finite duration such as "500ms"',
    (ms) => ms >= 0 && Number.isFinite(ms),
  ),
  version: is.callback(),
}

const DEFAULTS = {
  mode: 'normal',
  eviction: 'lru',
  expireAfterWrite: 5 * 60_000,
  expireAbsentAfter: 10_000,
  jitter: 0.1,
  maxStaleness: 1000,
  consistency: 'bounded',
  loadTimeout: 30_000,
  values: 'frozen',
  shards: 1,
  dependencies: true,
  doubleDelete: DEFAULT_HOLD_OFF,
} as const

/** Part of a policy, with each option checked and in its normal form. */
export type Layer = Resolved<UntypedPolicy>

export function whereOf(name: unknown): string {
  return `cache ${show(is.check('cache', 'the name', is.label, name))}`
}

export function checkLayer(where: string, policy: unknown): Layer {
  return is.checkOptions(where, SCHEMA, policy)
}

/** As `checkLayer`. An option that is `null` is in the layer as `undefined`, which unsets it. */
export function checkOverride(where: string, override: unknown): Layer {
  const unset = Object.keys(SCHEMA).filter((name) => Object(override)[name] === null)
  if (unset.length === 0) return checkLayer(where, override)
  const cleared = Object.fromEntries(unset.map((name) => [name, undefined]))
  return { ...checkLayer(where, { ...Object(override), ...cleared }), ...cleared }
}

/** Later layers win, except that their classes add up. The first is the defaults. Throws for options that contradict each other. */
export function mergeLayers(where: string, layers: readonly (Layer | undefined)[]): ResolvedPolicy {
  const all = Object.entries(Object.assign({}, ...layers))
  const given: Layer = Object.fromEntries(all.filter(([, value]) => value !== undefined))
  const { writeBehind, staleIfError } = given
  const policy = {
    ...DEFAULTS,
    maxSize: given.maxWeight === undefined ? DEFAULT_SIZE : Number.POSITIVE_INFINITY,
    ...given,
    // The defaults' classes are for the caches that use the default codec.
    classes:
      given.classes &&
      layers
        .slice(given.codec === undefined ? 0 : 1)
        .reduce((all: Classes | undefined, layer) => mergeClasses(all, layer?.classes), undefined),
    staleIfError: staleIfError === 0 ? undefined : staleIfError,
    writeBehind: writeBehind
      ? checkFlushOptions(`${where}: writeBehind`, writeBehind === true ? {} : writeBehind)
      : undefined,
  }
  const conflict = findConflict(policy)
  if (conflict !== undefined) throw new TypeError(`${where}: ${conflict}`)
  return policy
}

function findConflict(policy: ResolvedPolicy): string | undefined {
  const { expireAfterWrite, refreshAfterWrite = 0, writeBehind, shards } = policy
  if (policy.weigher && policy.maxWeight === undefined) return 'weigher needs maxWeight'
  if (policy.softTimeout && !policy.staleIfError) {
    return 'softTimeout needs staleIfError, which says for how long an expired value may be served'
  }
  if (typeof expireAfterWrite === 'number' && refreshAfterWrite >= expireAfterWrite) {
    return 'refreshAfterWrite must be shorter than expireAfterWrite'
  }
  if (writeBehind && !policy.writer) return 'writeBehind needs a writer'
  if (writeBehind && policy.hashKeys) return 'writeBehind must store keys in Redis, which hashKeys forbids'
  if (shards > 1 && writeBehind) return 'shards cannot be used with writeBehind'
  if (shards > 1 && policy.consistency === 'strong') return `shards cannot be used with consistency: 'strong'`
  return undefined
}

/** Whether two policies have the same settings and functions as far as their source text shows. */
export function isSameAsWritten(one: ResolvedPolicy, other: ResolvedPolicy): boolean {
  const written = (policy: ResolvedPolicy): unknown => {
    const { classes, codec, schema, filter, ...rest } = policy
    const texts = Object.entries(rest).map(([name, value]) => [
      name,
      typeof value === 'function' ? String(value) : value,
    ])
    return [Object.fromEntries(texts), filter?.shape, [classes, codec, schema].map(Boolean)]
  }
  return isDeepStrictEqual(written(one), written(other))
}
