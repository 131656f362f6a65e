import { show } from '../../runtime/options.js'
import { type Access, BadLine, type Operation } from './access.js'

export const TIME_UNITS: Readonly<Record<string, number>> = { s: 1000, ms: 1, us: 1e-3, ns: 1e-6 }

/** A table from each of the words in `lists` to the name of its list. */
export function byWord<Name extends string>(lists: Record<Name, string>): Map<string, Name> {
  const names = Object.keys(lists) as Name[]
  return new Map(names.flatMap((name) => lists[name].split(/\s+/).map((word) => [word, name] as const)))
}

const OPERATIONS = byWord({
  read: 'get gets mget read r select head',
  hit: 'hit',
  miss: 'miss',
  set: 'set setex add',
  write: `put post patch write w update insert upsert delete del invalidate evict replace cas append prepend
    incr decr purge`,
  neither: 'options connect trace propfind pri',
})

export const ISO_TIME: RegExp =
  /(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?) ?(Z|UTC|[+-]\d\d(?::?\d\d)?)?/i
export const ACCESS_LOG_TIME: RegExp = /(\d\d\/[A-Z][a-z]{2}\/\d{4}):(\d\d:\d\d:\d\d(?:\.\d+)?) ([+-]\d{4})/
/** The years 2001 to 2286 have ten digits in seconds, which tells the unit of a time since 1970. */
const EPOCH_MS = [1e12, 1e13] as const
const URL_WITH_QUERY = /^((?:\/|https?:\/\/)[^?]*)\?(.+)$/
const REQUEST_LINE = /^([A-Z]+) (\S+) HTTP\/[\d.]+$/

export const isOperation = (text: string): boolean => OPERATIONS.has(text.toLowerCase())

/** Gives nothing for an operation that neither reads nor writes, such as `OPTIONS`. */
export function readOperation(text: string): Operation | undefined {
  const operation = OPERATIONS.get(text.toLowerCase())
  if (operation !== undefined) return operation === 'neither' ? undefined : operation
  throw new BadLine(
    `the operation ${show(text)} is neither a read (get, select, …) nor a write (set, put, update, delete, …)`,
  )
}

function parseDate(text: string): number {
  const [whole, day, clock = '', zone = 'Z'] = ISO_TIME.exec(text) ?? []
  if (whole === text) {
    const offset = zone
      .replace(/UTC/i, 'Z')
      .replace(/^([+-]\d\d):?(\d\d)?$/, (_all, hours, minutes = '00') => `${hours}:${minutes}`)
    return Date.parse(`${day}T${clock.replace(',', '.')}${offset}`)
  }
  const parts = ACCESS_LOG_TIME.exec(text)
  return parts?.[0] === text ? Date.parse(parts.slice(1).join(' ').replaceAll('/', ' ')) : Number.NaN
}

/** In milliseconds, or NaN. A time without a zone is taken as UTC, since only differences matter. */
export function parseTime(text: string, unit: number | undefined): number {
  if (!/^\d+(\.\d+)?$/.test(text)) return parseDate(text)
  if (unit !== undefined) return Number(text) * unit
  const times = Object.values(TIME_UNITS).map((scale) => Number(text) * scale)
  return times.find((ms) => ms >= EPOCH_MS[0] && ms < EPOCH_MS[1]) ?? Number.NaN
}

export function readTime(text: string, unit?: number): number {
  const time = parseTime(text, unit)
  if (Number.isFinite(time)) return time
  throw new BadLine(
    /^[\d.]+$/.test(text)
      ? `the unit of the time ${show(text)} is not clear; give --time-unit`
      : `the time ${show(text)} must be a number, or like 2026-03-14T09:26:53Z`,
  )
}

/** The access of a record whose key may be a URL, or a whole request line. */
export function accessOf(key: string, op: string | undefined, time?: number, entity?: string): Access[] {
  const [, method = 'get', target = key] = REQUEST_LINE.exec(key) ?? []
  const operation = readOperation(op ?? method)
  if (operation === undefined) return []
  const [, path = target, query] = URL_WITH_QUERY.exec(target) ?? []
  const parts = query === undefined || operation === 'write' ? undefined : [query]
  return [{ operation, key: path, parts, time, entity }]
}
