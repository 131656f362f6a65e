import type { A_Expr, Node } from 'libpg-query'
import type { Column, Relation } from '../catalogue.js'
import { allConstantsOf, type Constant, constantsOf, type Pins } from './constants.js'
import type { Names } from './names.js'
import { itemsOf, partsOf, referenceOf } from './tree.js'

/** One SELECT, or the target and FROM of one write. */
export interface Level {
  readonly where: Node | undefined
  readonly mentions: Mention[]
  /** Whether USING or NATURAL makes one column of two, so that a bare name may be either's. */
  mergesColumns: boolean
  /** Whether each row of its result comes from one row of its FROM, and from no other. */
  isRowByRow: boolean
}

/** One appearance of a relation in a FROM. */
export interface Mention {
  readonly relation: Relation
  readonly alias: string | undefined
  readonly level: Level
  /** Whether an alias gives its columns other names, or hides it. */
  readonly isRenamed: boolean
  /** Whether it is on the side of an outer join that may be null. */
  readonly isNullable: boolean
  /** Whether a star or NATURAL takes in all its columns, other than as a bare item of the result. */
  usesAllColumns: boolean
}

/** The column that a reference in the mention's own level certainly means. A name that two tables have is an error. */
export function columnOf(mention: Mention, node: Node | undefined): Column | undefined {
  const { relation, alias, level, isRenamed } = mention
  const [name, table, schema] = referenceOf(node)?.reverse() ?? []
  if (isRenamed || (table === undefined ? level.mergesColumns : table !== (alias ?? relation.name)))
    return undefined
  if (schema !== undefined && (alias !== undefined || schema !== relation.schema)) return undefined
  return relation.columns.find((column) => column.name === name)
}

/** Whether values of this form reach the server as the text that we see. */
export function canTrust({ form }: Column, { session }: Names): boolean {
  return form !== undefined && (form !== 'text' || session.settings.client_encoding === 'UTF8')
}

/** What the ANDed `=`, `IN` and `= ANY` of its own WHERE say of its key and its narrowing columns. */
export function pinsOf(mention: Mention, names: Names): Pins {
  const pins = new Map<Column, Constant[]>()
  const { key, narrowing } = mention.relation
  // Somebody's own `=` may take the place of the built-in one.
  if (names.operators(['=']).some(({ takesBuiltIns }) => takesBuiltIns)) return pins
  const pin = (left: Node | undefined, right: readonly (Node | undefined)[], isArray = false): void => {
    if (left !== undefined && 'RowExpr' in left && !isArray) {
      const { args = [] } = left.RowExpr
      const rows = right.map((row) => (row !== undefined && 'RowExpr' in row ? (row.RowExpr.args ?? []) : []))
      // A star would shift the columns after it.
      if (args.every((arg) => referenceOf(arg)?.at(-1)) && rows.every((row) => row.every(isOneValue)))
        for (const [index, arg] of args.entries())
          pin(
            arg,
            rows.map((row) => row[index]),
          )
      return
    }
    const column = columnOf(mention, left)
    if (!column?.form || !canTrust(column, names) || pins.has(column)) return
    if (!(key.includes(column) || narrowing.includes(column)) || !right.every((node) => node !== undefined))
      return
    const constants = isArray
      ? right[0] && constantsOf(right[0], column.form, true, names)
      : allConstantsOf(right, column.form, names)
    if (constants !== undefined) pins.set(column, constants)
  }
  for (const { kind, name, lexpr, rexpr } of conjunctsOf(mention.level.where)) {
    if (partsOf(name).join('.') !== '=') continue
    if (kind === 'AEXPR_IN') pin(lexpr, itemsOf(rexpr))
    if (kind === 'AEXPR_OP_ANY') pin(lexpr, [rexpr], true)
    if (kind === 'AEXPR_OP') {
      pin(lexpr, [rexpr])
      pin(rexpr, [lexpr])
    }
  }
  return pins
}

/** Whether an item of a row cannot stand for several, as `t.*` and `(t).*` do. */
export function isOneValue(node: Node): boolean {
  return !('A_Indirection' in node) && referenceOf(node)?.at(-1) !== ''
}

function conjunctsOf(node: Node | undefined): A_Expr[] {
  if (node === undefined) return []
  if ('A_Expr' in node) return [node.A_Expr]
  return 'BoolExpr' in node && node.BoolExpr.boolop === 'AND_EXPR'
    ? (node.BoolExpr.args ?? []).flatMap(conjunctsOf)
    : []
}
