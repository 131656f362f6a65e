import type { RawStmt } from 'libpg-query'
import type { Relation } from '../catalogue.js'
import type { Change } from './findings.js'
import { type Names, quote } from './names.js'
import { canTrust } from './pins.js'
import { canNarrow, type Rewrite } from './write.js'

/** In a larger table, a write that no key bounds could return more rows than are worth holding in memory. */
const MOST_ROWS = 100_000
const PUBLIC = 0

/** The statement with a RETURNING that tells the rows of `change`, if that can make no other difference. */
export function rewriteOf(sql: string, raw: RawStmt, change: Change, names: Names): Rewrite | undefined {
  const { stmt, stmt_location: start = 0, stmt_len: length } = raw
  if (stmt === undefined) return undefined
  const { table, rows = [] } = change
  const statement =
    ('InsertStmt' in stmt && stmt.InsertStmt) ||
    ('UpdateStmt' in stmt && stmt.UpdateStmt) ||
    ('DeleteStmt' in stmt && stmt.DeleteStmt)
  if (!statement || !canNarrow(change)) return undefined
  // RETURNING needs the SELECT privilege, and applies the policies for SELECT.
  if (table.hasRowSecurity || !maySelect(table, names)) return undefined
  const hasKey = table.key.length > 0 && table.key.every((column) => canTrust(column, names))
  if (!hasKey && change.operations.some((operation) => operation !== 'insert')) return undefined
  const source = 'InsertStmt' in stmt ? stmt.InsertStmt.selectStmt : undefined
  const isBounded =
    'InsertStmt' in stmt
      ? source === undefined || ('SelectStmt' in source && source.SelectStmt.valuesLists !== undefined)
      : table.rows <= MOST_ROWS || rows.some((pins) => pins.size > 0)
  const columns = [...new Set([...(hasKey ? table.key : []), ...table.narrowing])]
  if (!isBounded || columns.length === 0) return undefined

  const target = quote(statement.relation?.alias?.aliasname ?? table.name)
  const list = columns.map(({ name }) => columnOrSpace(target, quote(name))).join(', ')
  // The parser counts bytes. The line break ends any comment.
  const text = length === undefined ? sql : Buffer.from(sql).toString('utf8', 0, start + length)
  return { change, columns, sql: `${text}\n${statement.returningClause ? ',' : 'RETURNING'} ${list}` }
}

/**
 * A migration may have dropped or renamed the column since the catalogue was read, and the caller's statement must not
 * fail for that. The name then means the outer column, whose space is no canonical value.
 */
function columnOrSpace(table: string, column: string): string {
  return `(SELECT (SELECT ${column} FROM (SELECT ${table}.*) "tiercel row") FROM (SELECT ' ' AS ${column}) "tiercel none")`
}

function maySelect({ readers }: Relation, { catalogue, session }: Names): boolean {
  const role = catalogue.named.roles.get(session.role)
  if (role === undefined) return false
  const held = new Set([PUBLIC, role.oid])
  for (const oid of held)
    for (const inherited of catalogue.roles.get(oid)?.inherits ?? []) held.add(inherited)
  return role.isSuperuser || readers.some((reader) => held.has(reader))
}
