import { getTableName, is, type Table } from 'drizzle-orm'
import { MySqlTable, getTableConfig as mysqlConfig } from 'drizzle-orm/mysql-core'
import { PgTable, getTableConfig as pgConfig } from 'drizzle-orm/pg-core'
import { bareName } from '../queries/sql.js'

/** Gives the tables that a write to some tables may change, through the foreign keys of `schema`. */
export function cascadesOf(schema: object): (tables: readonly string[]) => string[] {
  const children = new Map<string, string[]>()
  for (const table of Object.values(schema)) {
    const keys = is(table, PgTable)
      ? pgConfig(table).foreignKeys
      : is(table, MySqlTable)
        ? mysqlConfig(table).foreignKeys
        : []
    for (const key of keys.filter(({ onDelete, onUpdate }) =>
      /cascade|set/.test(`${onDelete} ${onUpdate}`),
    )) {
      const parent = bareName(getTableName(key.reference().foreignTable as Table))
      children.set(parent, [...(children.get(parent) ?? []), bareName(getTableName(table))])
    }
  }
  return (tables) => {
    const reached = new Set(tables)
    for (const table of reached) for (const child of children.get(table) ?? []) reached.add(child)
    return [...reached]
  }
}
