import { callback, checkOptions, objectWith, rule } from '../runtime/options.js'
import type { Row, TableName } from './change.js'
import type { Evictable, Scope } from './host.js'

/** What a change to a table invalidates. Each function is called for both the old row and the new. */
export interface Rule {
  readonly cache?: Evictable | undefined
  /** The row's key in `cache`, or `null` for none. Without it, every change clears the cache. */
  readonly key?: ((row: Row) => unknown) | undefined
  readonly tags?: readonly string[] | ((row: Row) => readonly string[]) | undefined
  /** The row's tenant, for a cache with `scope`. */
  readonly scope?: ((row: Row) => Scope) | undefined
  /** For Debezium: the columns that a delete's old row really has, and that an update without one has kept. Default: `['id']`. */
  readonly primaryKey?: readonly string[] | undefined
}

/** Rules by table, as `products`, `public.products` or `"Sales"."Order Items"`. */
export type Tables = Readonly<Record<string, Rule | readonly Rule[]>>

export interface Mapping {
  /** As the user wrote it. */
  readonly label: string
  readonly table: TableName
  readonly rules: readonly Rule[]
}

const PART = '("(?:[^"]|"")+"|`(?:[^`]|``)+`|[^."`]+)'
const NAME = new RegExp(`^(?:${PART}\\.)?${PART}$`)

function unquote(part: string): string {
  const quote = /^["`]/.exec(part)?.[0]
  return quote === undefined ? part.trim() : part.slice(1, -1).replaceAll(quote + quote, quote)
}

export function parseTableName(where: string, label: string): TableName {
  const [, schema, name] = NAME.exec(label) ?? []
  if (name === undefined)
    throw new TypeError(`${where}: ${JSON.stringify(label)} is not a table name such as "public.products"`)
  return { schema: schema && unquote(schema), name: unquote(name) }
}

const OPTIONS = {
  cache: objectWith('a cache, as tiercel.cache() returns', 'invalidateMany'),
  key: callback(),
  tags: rule(
    'a list, or a function of a row',
    (value) => Array.isArray(value) || typeof value === 'function',
  ),
  scope: callback(),
  primaryKey: rule('a list of columns', Array.isArray),
} satisfies Record<keyof Rule, unknown>

function checkRule(where: string, given: Rule): Rule {
  const { cache, key, tags } = checkOptions(where, OPTIONS, given)
  if (cache === undefined && (key !== undefined || tags === undefined))
    throw new TypeError(`${where}: a rule needs a cache, as tiercel.cache() returns, or tags`)
  return given
}

export function readTables(where: string, tables: Tables): Mapping[] {
  return Object.entries(tables).map(([label, given]) => ({
    label,
    table: parseTableName(where, label),
    rules: [given].flat().map((rule) => checkRule(`${where}: the rule for ${label}`, rule)),
  }))
}

/** Of the tables that the database has, the one that `wanted` means: its exact spelling, or else the only other. */
export function chooseTable<T extends TableName>(wanted: TableName, existing: readonly T[]): T | undefined {
  const near = existing.filter((table) => mayBe(wanted, table))
  const exact = near.find(({ schema, name }) => name === wanted.name && schema === (wanted.schema ?? schema))
  return exact ?? (near.length === 1 ? near[0] : undefined)
}

/** Case is ignored, since databases and their tools disagree on it, and to invalidate too much is safe. */
export function mayBe(wanted: TableName, table: TableName): boolean {
  const same = (a: string | undefined, b: string | undefined): boolean =>
    !a || !b || a.toLowerCase() === b.toLowerCase()
  return same(wanted.name, table.name) && same(wanted.schema, table.schema)
}

/** The columns that the rules read, as far as a trial with made-up values shows. */
export function columnsRead(rules: readonly Rule[]): string[] {
  const columns = new Set<string>()
  const row = new Proxy(
    {},
    { get: (_row, column) => (typeof column === 'string' && columns.add(column) ? '1' : undefined) },
  )
  for (const read of rules.flatMap(({ key, tags, scope }) => [key, tags, scope])) {
    try {
      if (typeof read === 'function') read(row)
    } catch {
      // The made-up value was of the wrong type. What the trial misses is caught when a real row lacks it.
    }
  }
  return [...columns]
}
