import parse from 'ms'

/** Whole milliseconds, or NaN. Text needs a unit: `'60'` is seconds to some and milliseconds to others. */
export function toMilliseconds(duration: unknown): number {
  if (typeof duration === 'number') return Math.floor(duration)
  if (typeof duration !== 'string' || !/[a-z]\s*$/i.test(duration)) return Number.NaN
  return Math.floor(parse(duration.trim() as parse.StringValue))
}

/** Rounded to one unit, as in `3s` or `5m`. */
export function toText(ms: number): string {
  return parse(Math.round(ms))
}
