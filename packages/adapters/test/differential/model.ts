import type { TablePolicy } from '@tiercel/adapters/pg'
import type { Writer } from './writer.js'

export interface Statement {
  /** `{db}` stands for the database's name, and `{huge}` for a very long comment. */
  readonly sql: string
  readonly values?: unknown[]
  /** Whether its order is total. Other rows are compared in any order. */
  readonly isOrdered?: boolean
  /** How the driver is given it, if not through `query`. */
  readonly via?: 'execute' | 'cursor' | 'copy'
}

/** Of instance `a` or `b`. These never change their session, so all must give the same answer. */
export const READERS = ['a.pool', 'b.pool', 'a.reader', 'b.reader'] as const
export const POOLS = ['a.pool', 'b.pool'] as const
export const CLIENTS = ['a.client', 'b.client'] as const
/** `b.single` is a pool of one connection, and `foreign` is not wrapped. */
export type Name = (typeof READERS | typeof CLIENTS)[number] | 'b.single' | 'foreign'

/** Statements that are sent without waiting for each other. */
export interface Send {
  readonly on: Name
  readonly send: readonly Statement[]
}

export type Step =
  | Send
  /** Compares the round's reads, or only every fifth from `sample` on. */
  | { readonly check: readonly Name[]; readonly sample?: number }
  /** A statement whose answer is never the same twice. */
  | { readonly on: Name; readonly twice: Statement }
  /** Sends these at once while the readers read. Nothing but checks and races may follow. */
  | { readonly race: readonly Send[] }
  | { readonly wait: number }

/** A program for an empty database and an empty cache. */
export interface Round {
  readonly setup: readonly string[]
  readonly tables: readonly string[]
  readonly policies: Record<'a' | 'b', TablePolicy>
  /** Who connects, if not the owner. */
  readonly user?: string
  readonly reads: readonly Statement[]
  readonly steps: readonly Step[]
}

export interface Column {
  readonly name: string
  readonly type: string
  readonly values: readonly (string | number)[]
  /** Other ways to write a value, which the server takes for the same. */
  readonly spellings?: (value: string) => string[]
  readonly isComputed?: boolean
}

/** Every table has the columns `id`, `price`, `stock` and `name`, so that any two can be joined or united. */
export interface Table {
  readonly name: string
  /** Without a primary key, these are the columns that would be one. */
  readonly key: readonly [Column, ...Column[]]
  readonly others: readonly Column[]
  readonly isKeyless?: boolean
  readonly isReadOnly?: boolean
  readonly isUnlisted?: boolean
  /** Whether `id` has a default. */
  readonly isSerial?: boolean
}

export type Template = (writer: Writer) => string

/** A few tables around one feature of the database, with statements that the general ones do not cover. */
export interface Scene {
  readonly setup: readonly string[]
  /** Parents come first. One that is given twice is used twice as often. */
  readonly tables: readonly Table[]
  readonly reads?: readonly Template[]
  readonly writes?: readonly Template[]
  /** Statements that lock readers out until their transaction ends. */
  readonly migrations?: readonly Template[]
  /** Migrations by a process that has no cache. */
  readonly foreign?: readonly string[]
  readonly settings?: readonly Template[]
  /** Reads that never give the same answer twice. */
  readonly changing?: readonly Template[]
  readonly policy?: TablePolicy
  /** Cached too, though no general statement names them. */
  readonly listed?: readonly string[]
  /** Whether the general reads are left out, since their joins would be too large. */
  readonly hasOwnReadsOnly?: boolean
  readonly user?: string
  /** After a USE, the bare driver's `execute` reads the old database or the new, by whether it still has the statement. */
  readonly isUnprepared?: boolean
}

export const PRICE: Column = { name: 'price', type: 'int', values: [0, 1, 2, 3] }
export const STOCK: Column = { ...PRICE, name: 'stock' }
export const NAME: Column = { name: 'name', type: 'text', values: ['ash', 'elm', 'fir', "o'ak"] }
export const ID: Column = {
  ...{ name: 'id', type: 'int', values: [1, 2, 3, 4, 5, 6] },
  spellings: (value) => [`0${value}`, ` ${value}`, `+${value}`],
}
export const SHOP_ID: Column = { ...ID, name: 'shop_id', values: [1, 2, 3] }
export const COLUMNS = 'price int default 1, stock int default 2, name varchar(9)'

export function table(
  name: string,
  id: Column = ID,
  others: Column[] = [],
  more: Partial<Table> = {},
): Table {
  return { name, key: [id], others: [PRICE, STOCK, NAME, ...others], ...more }
}
