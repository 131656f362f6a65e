import parse from 'ms'

/** Milliseconds, or text such as `'500ms'`, `'30s'`, `'5m'`, `'2h'` or `'7d'`. */
export type Duration = number | `${number}${'ms' | 's' | 'm' | 'h' | 'd'}` | (string & {})

/** Whole milliseconds, or NaN. Text needs a unit: `'60'` is seconds to some and milliseconds to others. */
export function toMilliseconds(duration: unknown): number {
  if (typeof duration === 'number') return Math.floor(duration)
  if (typeof duration !== 'string' || !/[a-z]\s*$/i.test(duration)) return Number.NaN
  return Math.floor(parse(duration.trim() as parse.StringValue))
}
