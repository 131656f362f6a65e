import type { Change, Row } from '../feed/change.js'
import { isRecord, parseJson } from './json.js'

/** Stands for a large PostgreSQL value that did not change. */
const UNAVAILABLE = '__debezium_unavailable_value'
/** What Debezium Server's Redis sink writes for a tombstone. */
const REDIS_TOMBSTONE = 'default'

function known(row: unknown, isKnown: (value: unknown) => boolean = () => true): Row | undefined {
  if (!isRecord(row)) return undefined
  return Object.fromEntries(
    Object.entries(row).filter(([, value]) => value !== UNAVAILABLE && isKnown(value)),
  )
}

/** Decodes Debezium's JSON, with or without its schema envelope. Columns keep Debezium's own representations. */
export function debezium(text: string): Change[] {
  const message = text === '' || text === REDIS_TOMBSTONE ? null : parseJson(text)
  const event = isRecord(message) && 'payload' in message ? message.payload : message
  // A tombstone follows the delete that it belongs to.
  if (event === null) return []
  if (!isRecord(event)) throw new Error('it is not an object')
  const { op, source, before, after } = event
  const isHeartbeat = 'ts_ms' in event && Object.keys(event).length === 1
  const isTransactionBoundary = 'event_count' in event && op === undefined
  if (isHeartbeat || isTransactionBoundary || op === 'm') return []
  if (typeof event.ddl === 'string') return tablesOf(source)
  if (!isRecord(source) || typeof source.table !== 'string') {
    throw new Error(
      'it has no source.table; send the whole change event, without the ExtractNewRecordState transform',
    )
  }
  const table = { schema: String(source.schema ?? source.db ?? ''), name: source.table }
  const at = typeof source.ts_ms === 'number' ? source.ts_ms : undefined
  switch (op) {
    case 'c':
    case 'r':
      return [{ table, after: known(after) ?? {}, at }]
    case 'u':
      return [{ table, before: known(before) ?? 'same key', after: known(after) ?? {}, at }]
    case 'd':
      // Columns outside PostgreSQL's replica identity come as null, zero or empty.
      return [
        { table, before: known(before, source.connector === 'postgresql' ? Boolean : undefined) ?? {}, at },
      ]
    case 't':
      return [{ whole: true, table }]
    default:
      throw new Error('its op is none of c, r, u, d and t')
  }
}

function tablesOf(source: unknown): Change[] {
  if (!isRecord(source) || typeof source.table !== 'string') return []
  return source.table.split(',').map((name) => ({ whole: true, table: { name } }))
}
