import { isInteger, parse } from 'lossless-json'

/** Whole numbers past 2^53 become their digits, which make the same key as the bigint would. */
export function parseJson(text: string, reviver?: (key: string, value: unknown) => unknown): unknown {
  return parse(text, reviver, (digits) =>
    isInteger(digits) && !Number.isSafeInteger(Number(digits)) ? digits : Number(digits),
  )
}

export function isRecord(value: unknown): value is Record<string, unknown> {
  return typeof value === 'object' && value !== null && !Array.isArray(value)
}
