import type { Change, Eviction } from '../feed/change.js'
import { isRecord, parseJson } from './json.js'

const SHAPES = 'it must be { cache, keys }, { cache, clear: true } or { tags }'

function check(event: unknown): Eviction {
  const { cache, keys, clear, tags, scope } = isRecord(event) ? event : ({} as Record<string, unknown>)
  const scoped = { scope: scope as string | undefined }
  if (cache === undefined && Array.isArray(tags) && tags.every((tag) => typeof tag === 'string'))
    return { tags, ...scoped }
  if (typeof cache !== 'string' || tags !== undefined) throw new TypeError(SHAPES)
  if (clear === true) return { cache, clear }
  if (Array.isArray(keys)) return { cache, keys, ...scoped }
  throw new TypeError(SHAPES)
}

/** Decodes plain eviction events. They name their cache, so they need no `tables`. */
export function evictions(text: string): Change[] {
  const revive = (_key: string, value: unknown): unknown =>
    isRecord(value) && typeof value.$date === 'string' ? new Date(value.$date) : value
  return [check(parseJson(text, revive))]
}

/** The message that `evictions` decodes, for a producer of your own. A date in a key becomes `{ "$date": … }`. */
export function encodeEviction(eviction: Eviction): string {
  return JSON.stringify(check(eviction), function (this: Record<string, unknown>, key, value: unknown) {
    if (this[key] instanceof Date) return { $date: value }
    return typeof value === 'bigint' ? String(value) : value
  })
}
