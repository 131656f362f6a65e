import { createHash } from 'node:crypto'
import { inspect } from 'node:util'

const WHOLE = { depth: null, maxArrayLength: null, maxStringLength: null, customInspect: false }

/** Marks what JSON alone would confuse: a date with its text, a bigint with a number, one class with another. */
function mark(this: Record<string, unknown>, name: string, value: unknown): unknown {
  const original = this[name]
  if (typeof original === 'string') return `s${original}`
  if (typeof original === 'bigint' || typeof original === 'number') return `${typeof original}${original}`
  if (typeof original !== 'object' || original === null) return value
  const type = Object.getPrototypeOf(original)?.constructor ?? Object
  return type === Object || type === Array ? value : `${type.name}:${inspect(original, WHOLE)}`
}

/** The key of a query. It is a hash, since a query may be long and its parameters secret. */
export function queryKey(...parts: unknown[]): string {
  return `q${createHash('sha256').update(JSON.stringify(parts, mark)).digest('base64url')}`
}
