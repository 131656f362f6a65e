import type { Link, Status } from '../sql/dialect.js'
import { type Catalogue, readCatalogue, readVersion } from './catalogue.js'
import { type Grant, readGrants } from './grants.js'
import { type Listing, quoted } from './listing.js'
import type { Name } from './references.js'
import { type Ask, cellsOf, type Packets } from './result.js'
import { type MysqlSession, readSettings, type Settings, sessionOf } from './session.js'
import type { Effects } from './statements.js'

/** What a link needs of its driver's connection. */
export interface Wire {
  readonly isClosed: boolean
  /** The server's status flags, as of the last `settle`. */
  readonly flags: number
  /** Waits for all that was sent. An error has no flags, though a deadlock ends the transaction, so it then asks for them. */
  settle(): Promise<void>
  /** Sends one of the cache's own statements at once. */
  query(sql: string): Promise<Packets>
}

export const [IN_TRANSACTION, AUTOCOMMIT, NO_BACKSLASH_ESCAPES] = [1, 2, 512]
/** An unknown database, an unknown table, and two kinds of denied access. None is given for a temporary table. */
const NOT_TEMPORARY = [1049, 1146, 1044, 1142]

export function asking(wire: Wire): Ask {
  return async (sql) => (await wire.query(sql)).rows.map(cellsOf)
}

/** Follows a connection's state by the server's flags, and by the statements whose effects those do not show. */
export class MysqlLink implements Link<MysqlSession, Catalogue> {
  isLocked = false
  #awaitsTransaction = false
  #settings: Settings | undefined
  #login: { readonly account: string; readonly grants: readonly Grant[] } | undefined
  /** The server cannot list temporary tables, so it is asked about each name that may be one. */
  readonly #mayBeTemporary = new Map<string, Name>()
  readonly #ask: Ask

  constructor(
    private readonly wire: Wire,
    private readonly listing: Listing,
  ) {
    this.#ask = asking(wire)
  }

  get status(): Status {
    const { isClosed, flags } = this.wire
    if (isClosed) return 'closed'
    // After SET TRANSACTION, a query of ours would use up the isolation level that the caller has set for its own.
    if (flags & IN_TRANSACTION || this.#awaitsTransaction) return 'transaction'
    return flags & AUTOCOMMIT ? 'idle' : 'manual'
  }

  /** A failure leaves whichever state caches less, but a write always ends the wait for a transaction. */
  note({ locks, awaitsTransaction }: Effects, outcome: { hasFailed: boolean; isWrite: boolean }): void {
    if (locks !== undefined && (locks || !outcome.hasFailed)) this.isLocked = locks
    if (awaitsTransaction !== undefined && (outcome.isWrite || !outcome.hasFailed))
      this.#awaitsTransaction = awaitsTransaction
  }

  suspect(tables: readonly Name[]): void {
    for (const { schema = this.#settings?.schema, name } of tables)
      this.#mayBeTemporary.set(quoted({ schema, name }), { schema, name })
  }

  /** After a reset, or a change of user. Temporary tables are looked for again in any case. */
  forget(): void {
    this.isLocked = false
    this.#awaitsTransaction = false
  }

  settle(): Promise<void> {
    return this.wire.settle()
  }

  command(sql: 'BEGIN' | 'COMMIT' | 'ROLLBACK'): Promise<unknown> {
    // The session's completion_type could make it open another transaction, or disconnect.
    return this.wire.query(sql === 'BEGIN' ? 'START TRANSACTION' : `${sql} AND NO CHAIN NO RELEASE`)
  }

  async readSession(): Promise<MysqlSession> {
    const settings = await readSettings(this.#ask)
    const { account } = settings
    this.#settings = settings
    if (this.#login?.account !== account) this.#login = { account, grants: await readGrants(this.#ask) }
    for (const [key, table] of this.#mayBeTemporary)
      if (!(await this.#isTemporary(table))) this.#mayBeTemporary.delete(key)
    const temporary = Array.from(this.#mayBeTemporary.values(), ({ name }) => name.toLowerCase()).sort()
    return sessionOf(settings, { grants: this.#login.grants, temporary }, this.listing.names)
  }

  readVersion(): Promise<string> {
    return this.#leavingNoTransaction(() => readVersion(this.#ask, this.listing))
  }

  readCatalogue(): Promise<Catalogue> {
    return this.#leavingNoTransaction(async () =>
      readCatalogue(this.#ask, this.#settings ?? (await readSettings(this.#ask))),
    )
  }

  async #isTemporary(table: Name): Promise<boolean> {
    try {
      const [[, statement] = []] = await this.#ask(`show create table ${quoted(table)}`)
      return /^CREATE TEMPORARY/.test(statement ?? '')
    } catch (error) {
      await this.settle()
      return !NOT_TEMPORARY.includes(Object(error).errno)
    }
  }

  /** Without autocommit, reading the catalogue can open one. */
  async #leavingNoTransaction<T>(read: () => Promise<T>): Promise<T> {
    const before = this.status
    const result = await read()
    if (before === 'manual' && this.status === 'transaction') await this.command('ROLLBACK')
    return result
  }
}
