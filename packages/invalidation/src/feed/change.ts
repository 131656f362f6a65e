import type { Scope } from './host.js'

/** A row's columns by name, as the database's usual driver would give them. */
// biome-ignore lint/suspicious/noExplicitAny: a rule knows the types of its own table's columns
export type Row = Readonly<Record<string, any>>

export interface TableName {
  /** In MySQL, the database. */
  readonly schema?: string | undefined
  readonly name: string
}

export interface RowChange {
  readonly table: TableName
  /** Columns that are not known are left out. `'same key'` says only that the primary key has not changed. */
  readonly before?: Row | 'same key' | undefined
  readonly after?: Row | undefined
  /** When it was committed, in milliseconds since 1970. */
  readonly at?: number | undefined
}

/** Any of a table's rows may have changed; without a table, those of any table. */
export interface WholeChange {
  readonly whole: true
  readonly table?: TableName | undefined
}

/** An order to invalidate some keys of a cache, a whole cache, or some tags. */
export type Eviction =
  | { readonly cache: string; readonly keys: readonly unknown[]; readonly scope?: Scope | undefined }
  | { readonly cache: string; readonly clear: true }
  | { readonly tags: readonly string[]; readonly scope?: Scope | undefined }

export type Change = RowChange | WholeChange | Eviction
