import type { Logger } from '../api/events.js'
import type { TiercelOptions } from '../api/instance.js'
import { checkLayer, type Layer } from '../cache/policy-schema.js'
import type { Environment } from '../client/connection.js'
import { resolveTarget, type Target } from '../client/target.js'
import { MemoryBudget, processBudget } from '../local/memory.js'
import { SystemClock } from '../runtime/clock.js'
import {
  callback,
  checkOptions,
  count,
  finiteDuration,
  label,
  objectWith,
  rule,
  type Schema,
} from '../runtime/options.js'
import { stderrLogger } from '../runtime/reporter.js'
import { Overrides } from './overrides.js'

export interface CheckedOptions extends Environment {
  /** `undefined` without Redis. */
  readonly target: Target | undefined
  readonly defaults: Layer
  readonly overrides: Overrides
  readonly logger: Logger
  readonly memory: MemoryBudget
}

const WHERE = 'createTiercel'
const SCHEMA: Schema<Extract<TiercelOptions, { namespace: string }>> = {
  redis: rule('anything', () => true),
  namespace: label,
  credentials: callback(),
  defaults: objectWith('an object'),
  overrides: objectWith('an object'),
  redisTimeout: finiteDuration,
  maxMemory: count(1),
  logger: objectWith('an object with info, warn and error, as pino makes', 'info', 'warn', 'error'),
  clock: objectWith('an object with now()', 'now'),
}

export function checkTiercelOptions(options: object): CheckedOptions {
  // A URL on its own would be quoted, password and all, by the usual error.
  if (typeof options === 'string') throw new TypeError(`${WHERE}: pass the URL as { redis: url }`)
  const { redis, defaults, overrides = {}, ...rest } = checkOptions(WHERE, SCHEMA, options)
  const target = redis === false ? undefined : resolveTarget(redis, rest.credentials)
  if (target !== undefined && rest.namespace === undefined) {
    throw new TypeError(
      `${WHERE}: namespace is required with Redis, since instances that have the same one share their entries; name the application and its environment, as in "shop-production"`,
    )
  }
  return {
    target,
    namespace: rest.namespace ?? 'tiercel',
    timeout: rest.redisTimeout ?? 250,
    clock: rest.clock ?? new SystemClock(),
    logger: rest.logger ?? stderrLogger,
    memory: rest.maxMemory === undefined ? processBudget : new MemoryBudget(rest.maxMemory),
    defaults: checkLayer(`${WHERE}: defaults`, defaults),
    overrides: new Overrides(overrides),
  }
}
