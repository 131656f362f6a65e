import { type Node, parseSync, type RangeVar, type RawStmt } from 'libpg-query'
import type { PgSession } from '../session.js'

/** A longer text is not parsed. */
const LONGEST = 1024 * 1024

/** Why the parser must not be given this text, if so. */
export function whyUnreadable(sql: string, { settings }: PgSession): string | undefined {
  if (sql.length > LONGEST) return 'it is longer than 1 MiB'
  // The parser repeats the right side of `SET (a, b, …) = …` for each column.
  if (/\((?:[^(),]*,){100}[^()]*\)\s*=/.test(sql)) return 'it assigns a row of more than 100 columns'
  // The parser always takes a backslash in a plain string for itself, and the bytes for UTF-8.
  if (settings.standard_conforming_strings === 'off' && sql.includes('\\'))
    return 'it has a backslash, and standard_conforming_strings is off'
  if (settings.client_encoding !== 'UTF8' && /\P{ASCII}/u.test(sql))
    return 'it is not ASCII, and client_encoding is not UTF8'
  return undefined
}

/** Throws if it does not parse. */
export function parse(sql: string): RawStmt[] {
  return sql.trim() === '' ? [] : (parseSync(sql).stmts ?? [])
}

export function kindOf(node: Node): string {
  return Object.keys(node)[0] ?? ''
}

/** The parts of a name. A star gives the empty string, which no name can be. */
export function partsOf(nodes: readonly Node[] = []): string[] {
  return nodes.map((node) => ('String' in node ? (node.String.sval ?? '') : ''))
}

export function nameOf({ schemaname, relname = '' }: RangeVar): string[] {
  return schemaname === undefined ? [relname] : [schemaname, relname]
}

export function itemsOf(node: Node | undefined): Node[] {
  return node !== undefined && 'List' in node ? (node.List.items ?? []) : []
}

/** The parts of a column's name, if the node is nothing more. */
export function referenceOf(node: Node | undefined): string[] | undefined {
  return node !== undefined && 'ColumnRef' in node ? partsOf(node.ColumnRef.fields) : undefined
}

export function stringOf(node: Node | undefined): string | undefined {
  return node !== undefined && 'A_Const' in node ? node.A_Const.sval?.sval : undefined
}

/** The argument of one of a statement's options. */
export function optionOf(options: readonly Node[] | undefined, name: string): { arg?: Node } | undefined {
  return options
    ?.flatMap((node) => ('DefElem' in node ? node.DefElem : []))
    .find(({ defname }) => defname === name)
}
