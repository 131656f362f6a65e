import { toMilliseconds } from '../time/duration.js'
import { show } from './errors.js'

/** Checks one option and gives its normal form, or `undefined` if it is not acceptable. */
export interface Rule<T> {
  readonly expected: string
  read(value: unknown): T | undefined
}

type Rules = Record<string, Rule<unknown>>
export type Checked<R extends Rules> = { [Name in keyof R]?: R[Name] extends Rule<infer T> ? T : never }

/** Reads an options object, refusing unknown names and bad values. `undefined` counts as not given. */
export function checkOptions<R extends Rules>(where: string, rules: R, options: unknown = {}): Checked<R> {
  if (typeof options !== 'object' || options === null || Array.isArray(options)) {
    throw new TypeError(`${where}: options must be an object; got ${show(options)}`)
  }
  const checked: Record<string, unknown> = {}
  for (const name of Object.keys(options)) {
    const rule = Object.hasOwn(rules, name) ? rules[name] : undefined
    if (rule === undefined) {
      throw new TypeError(
        `${where}: unknown option ${show(name)}; the options are ${Object.keys(rules).join(', ')}`,
      )
    }
    const value = (options as Record<string, unknown>)[name]
    if (value !== undefined) checked[name] = check(where, name, rule, value)
  }
  return checked as Checked<R>
}

export function check<T>(where: string, name: string, rule: Rule<T>, value: unknown): T {
  const read = rule.read(value)
  if (read === undefined)
    throw new TypeError(`${where}: ${name} must be ${rule.expected}; got ${show(value)}`)
  return read
}

export function rule<T>(expected: string, accepts: (value: unknown) => boolean): Rule<T> {
  return { expected, read: (value) => (accepts(value) ? (value as T) : undefined) }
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

export function oneOf<const T extends string>(...choices: T[]): Rule<T> {
  return rule(choices.map(show).join(' or '), (value) => choices.includes(value as T))
}

export function callback<T>(): Rule<T> {
  return rule('a function', (value) => typeof value === 'function')
}

export function objectWith<T>(expected: string, ...methods: string[]): Rule<T> {
  return rule(expected, (value) => methods.every((name) => typeof Object(value)[name] === 'function'))
}

/** A whole number of at least `least`, or Infinity. */
export function count(least: number): Rule<number> {
  return numberRule(
    `a whole number of at least ${least}`,
    (value) => value >= least && Math.floor(value) === value,
  )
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
export const label: Rule<string> = rule(
  `well-formed text of 1 to ${LONGEST_NAME} characters`,
  (value) =>
    typeof value === 'string' && value !== '' && value.length <= LONGEST_NAME && !/\p{Cs}/u.test(value),
)
