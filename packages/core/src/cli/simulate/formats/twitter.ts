import { type Access, BadLine } from '../access.js'
import { isOperation, readOperation } from '../fields.js'

/** Seconds, key, key size, value size, client, operation and life. Nothing is quoted, and a key may have commas. */
const ROW = /^(\d+),(.+),\d+,(\d+),\d+,([A-Za-z]+),(\d+)$/

export const isTwitterLine = (line: string): boolean => isOperation(ROW.exec(line)?.[4] ?? '')

/** A row of the traces at github.com/twitter/cache-trace. */
export function parseTwitterLine(line: string): Access[] {
  const [, seconds, key, size, op = '', life] = ROW.exec(line) ?? []
  if (key === undefined) throw new BadLine('it is not time,key,key size,value size,client,operation,TTL')
  const named = readOperation(op)
  if (named === undefined) return []
  const operation = named === 'read' && size === '0' ? 'miss' : named
  return [{ operation, key, time: 1000 * Number(seconds), life: 1000 * Number(life) || undefined }]
}
