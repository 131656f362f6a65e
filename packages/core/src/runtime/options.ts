import { objectWith, type Rule, rule } from '@tiercel/invalidation/internal'
import type { Resolved } from '../api/policy.js'
import { toMilliseconds } from './duration.js'

// The feeds check their options too, so the checker is defined in that package.
export {
  callback,
  check,
  checkOptions,
  describeValue,
  objectWith,
  oneOf,
  type Rule,
  rule,
  show,
} from '@tiercel/invalidation/internal'

/** A rule for each option of a public type. With `satisfies`, neither can gain, lose or rename one alone. */
export type Schema<Options> = {
  readonly [Name in keyof Options]-?: Rule<NonNullable<Resolved<Options>[Name]>>
}

export function numberRule(expected: string, accepts: (value: number) => boolean): Rule<number> {
  return rule(expected, (value) => typeof value === 'number' && accepts(value))
}

export function durationRule(expected: string, accepts: (ms: number) => boolean): Rule<number> {
  return {
    expected,
    read(value) {
      const ms = toMilliseconds(value)
      return accepts(ms) ? ms : undefined
    },
  }
}

/** A whole number of at least `least`, or Infinity. */
export function count(least: number): Rule<number> {
  return numberRule(
    `a whole number of at least ${least}`,
    (value) => value >= least && Math.floor(value) === value,
  )
}

export function secret<T>(given: Rule<T>): Rule<T> {
  return { ...given, isPrivate: true }
}

export function wholeNumber(least: number, most: number): Rule<number> {
  return numberRule(
    `a whole number from ${least} to ${most}`,
    (n) => Number.isInteger(n) && n >= least && n <= most,
  )
}

export function flagOr<T>(expected: string): Rule<boolean | T> {
  return rule(`true, false or ${expected}`, (value) => typeof value === 'boolean' || Object(value) === value)
}

const LONGEST_NAME = 512

export const flag: Rule<boolean> = rule('true or false', (value) => typeof value === 'boolean')
export const finite: Rule<number> = numberRule('a finite number', Number.isFinite)
export const abortSignal: Rule<AbortSignal> = objectWith('an AbortSignal', 'addEventListener')
export const positiveDuration: Rule<number> = durationRule('a positive duration such as "5m"', (ms) => ms > 0)
export const durationOrZero: Rule<number> = durationRule('zero or a duration such as "10s"', (ms) => ms >= 0)
export const finiteDuration: Rule<number> = durationRule(
  'a positive, finite duration such as "500ms"',
  (ms) => ms > 0 && Number.isFinite(ms),
)
export const label: Rule<string> = secret(
  rule(
    `well-formed text of 1 to ${LONGEST_NAME} characters`,
    (value) =>
      typeof value === 'string' && value !== '' && value.length <= LONGEST_NAME && value.isWellFormed(),
  ),
)
