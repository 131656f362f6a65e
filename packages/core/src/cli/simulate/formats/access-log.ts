import { type Access, BadLine } from '../access.js'
import { ACCESS_LOG_TIME, accessOf, ISO_TIME, readTime } from '../fields.js'

/** Found wherever it stands, since servers are set up to log other fields around it. */
const REQUEST = /(?<!\\)"([A-Z]+) ((?:[^\s"\\]|\\.)+) HTTP\/[\d.]+"(?: (\d{3})\b)?/

export const isAccessLine = (line: string): boolean => REQUEST.test(line)

/** A line of nginx's or Apache's access log. */
export function parseAccessLine(line: string): Access[] {
  const request = REQUEST.exec(line)
  if (request === null) throw new BadLine('it has no request such as "GET /path HTTP/1.1"')
  const [, method, target = '', status = ''] = request
  const [time] = ACCESS_LOG_TIME.exec(line) ?? ISO_TIME.exec(line) ?? []
  if (time === undefined) throw new BadLine('it has no time such as [14/Mar/2026:09:26:53 +0000]')
  const accesses = accessOf(target, method, readTime(time.trim()))
  // A write that the server refused has changed nothing.
  return status.startsWith('4') && accesses[0]?.operation === 'write' ? [] : accesses
}
