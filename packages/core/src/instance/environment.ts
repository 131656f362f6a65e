import type { Override } from '../api/policy.js'
import { checkOverride, SCHEMA } from '../cache/policy-schema.js'
import type { Rule } from '../runtime/options.js'

const PREFIX = 'TIERCEL_'
const UNSET = 'unset'

/** Marks an override whose name is a cache's as `spelling` gives it. Registered, since both builds may be loaded. */
export const FROM_ENVIRONMENT = Symbol.for('tiercel.fromEnvironment')
/** Lists the variables that name no option. They may be the application's own, unless they name a cache. */
export const NOT_UNDERSTOOD = Symbol.for('tiercel.notUnderstood')

/** A name in lower case with `_` between its words: `user_profiles` for `userProfiles` and `user-profiles`. */
export function spelling(name: string): string {
  return name
    .replace(/(\p{Ll}|\d)(\p{Lu})/gu, '$1_$2')
    .replace(/[^\p{L}\p{N}]+/gu, '_')
    .toLowerCase()
}

/** The variable that sets a cache's option. */
export function variableFor(cache: string, option: string): string {
  return `${PREFIX}${spelling(cache)}_${spelling(option)}`.toUpperCase()
}

/**
 * Reads variables such as `TIERCEL_PRODUCTS_MAX_SIZE=500` as `overrides`. The value `unset` unsets an option, and an
 * empty one is passed over. Throws for a value that its option does not take.
 */
export function overridesFromEnv(
  env: Readonly<Record<string, string | undefined>> = process.env,
): Record<string, Override> {
  // The longest goes first: LOCAL_EXPIRE_AFTER_WRITE ends in the name of another option.
  const options = Object.keys(SCHEMA).sort((one, other) => other.length - one.length)
  const overrides = new Map<string, Record<string, unknown>>()
  const notUnderstood: string[] = []
  for (const [variable, given] of Object.entries(env)) {
    const text = given?.trim()
    if (!variable.toUpperCase().startsWith(PREFIX) || !text) continue
    const words = variable.slice(PREFIX.length).toLowerCase()
    const option = options.find((name) => words.endsWith(`_${spelling(name)}`))
    if (option === undefined) {
      notUnderstood.push(variable)
      continue
    }
    const cache = words.slice(0, -spelling(option).length - 1)
    const override = overrides.get(cache) ?? Object.defineProperty({}, FROM_ENVIRONMENT, { value: true })
    const setting = { [option]: readValue(Reflect.get(SCHEMA, option), text) }
    checkOverride(variable, setting)
    overrides.set(cache, Object.assign(override, setting))
  }
  return {
    ...Object.fromEntries(overrides),
    ...(notUnderstood.length > 0 && { [NOT_UNDERSTOOD]: notUnderstood }),
  }
}

function readValue(rule: Rule<unknown>, text: string): unknown {
  const word = text.toLowerCase()
  if (word === UNSET) return null
  const value = word === 'true' || word === 'false' ? word === 'true' : Number(text)
  // A duration needs its unit: 60 is seconds to some and milliseconds to others.
  const lacksUnit = rule.read('1h') === 3_600_000 && value !== 0 && value !== Number.POSITIVE_INFINITY
  return lacksUnit || rule.read(value) === undefined ? text : value
}
