import { isDeepStrictEqual } from 'node:util'
import type { Change, RowChange, TableName } from '../feed/change.js'
import { mayBe } from '../feed/tables.js'
import type { Plan } from './setup.js'

const HARMLESS =
  /^\s*(BEGIN|COMMIT|ROLLBACK|SAVEPOINT|XA (START|END|ROLLBACK)|ANALYZE|OPTIMIZE|FLUSH|GRANT|REVOKE)\b/i
/** An XA transaction's rows were logged when it was prepared, perhaps long before. */
const TOUCHES_ALL = /\bDROP\s+(DATABASE|SCHEMA)\b|^\s*XA COMMIT/i

/** A statement is logged as text when it is DDL, a TRUNCATE, or from a session that does not log rows. */
export function changesOfStatement({ tables, cascades }: Plan, sql: string): Change[] {
  if (HARMLESS.test(sql)) return []
  if (TOUCHES_ALL.test(sql)) return [{ whole: true }]
  const isNamed = ({ name }: TableName): boolean =>
    new RegExp(
      `(?<![\\w$])${name.replaceAll('`', '``').replace(/[\\^$.*+?()[\]{}|]/g, '\\$&')}(?![\\w$])`,
      'i',
    ).test(sql)
  const reached = cascades.filter(({ parent }) => isNamed(parent)).map(({ mapped }) => mapped)
  return [...tables.filter(isNamed), ...reached].map((table) => ({ whole: true, table }))
}

export function changesOfRow({ cascades }: Plan, change: RowChange): Change[] {
  const { table, before, after } = change
  const acted = cascades.filter(({ parent, column, onDelete, onUpdate }) => {
    if (typeof before !== 'object' || !mayBe(parent, table)) return false
    return after === undefined ? onDelete : onUpdate && !isDeepStrictEqual(before[column], after[column])
  })
  return [change, ...acted.map(({ mapped }) => ({ whole: true as const, table: mapped }))]
}
