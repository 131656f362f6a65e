import type { Change } from '../feed/change.js'
import { isRecord, parseJson } from './json.js'

/** Decodes Canal's flat JSON messages. Every column is text, which for a number makes the same key. */
export function canal(text: string): Change[] {
  const message = parseJson(text)
  if (!isRecord(message) || typeof message.type !== 'string')
    throw new Error('it has no type; set canal.mq.flatMessage to true')
  const { type, data, old, isDdl, es, sql } = message
  const table = { schema: String(message.database ?? ''), name: String(message.table ?? '') }
  if (!['INSERT', 'UPDATE', 'DELETE'].includes(type)) {
    // A renamed table is named only by its new name, and a dropped database by none.
    if (type === 'RENAME' || /\bDROP\s+(DATABASE|SCHEMA)\b/i.test(String(sql))) return [{ whole: true }]
    return (isDdl || type === 'TRUNCATE') && table.name !== '' ? [{ whole: true, table }] : []
  }
  if (table.name === '') throw new Error('it has no table')
  // `old` has only the columns that changed, and leaves out a row in which none did: then nothing lines up.
  const olds = type === 'UPDATE' && Array.isArray(old) ? old : undefined
  if (!Array.isArray(data) || (olds !== undefined && olds.length !== data.length))
    return [{ whole: true, table }]
  const at = typeof es === 'number' ? es : undefined
  return data.map((row: unknown, index) => {
    if (!isRecord(row)) throw new Error('a row in its data is not an object')
    if (type === 'DELETE') return { table, before: row, at }
    return { table, before: olds && { ...row, ...olds[index] }, after: row, at }
  })
}
