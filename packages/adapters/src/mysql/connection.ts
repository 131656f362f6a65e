import type { Tiercel } from 'tiercel'
import { Connection } from '../sql/connection.js'
import type { Plan, RawStatement, Statement } from '../sql/dialect.js'
import { checkQueryCacheOptions, type QueryCacheOptions } from '../sql/options.js'
import { type Planned, QueryCache } from '../sql/query-cache.js'
import { type Catalogue, listedIn } from './catalogue.js'
import { type Circumstances, type MysqlPlan, mysql } from './dialect.js'
import { MysqlLink, NO_BACKSLASH_ESCAPES, type Wire } from './link.js'
import { Listing } from './listing.js'
import type { RawResult } from './result.js'
import type { MysqlSession } from './session.js'
import type { Effects } from './statements.js'

export type MysqlPlanned = Planned<Catalogue, Circumstances, RawResult>

/** What all connections of one driver module share. */
export interface Shared {
  readonly cache: QueryCache<MysqlSession, Catalogue, Circumstances, RawResult>
  readonly listing: Listing
}

export function share(tiercel: Tiercel, options: QueryCacheOptions): Shared {
  checkQueryCacheOptions(tiercel, options)
  const listing = new Listing(Object.keys(options.tables))
  return { listing, cache: new QueryCache(tiercel, options, mysql(listing)) }
}

/** One call of a driver. Its text and its key are asked for in its turn, when the settings that format it are known. */
export interface Call<T> {
  readonly isPrepared: boolean
  readonly hasTimeout: boolean
  sql(): string | undefined
  raw(): RawStatement<RawResult, T> | undefined
  send(): Promise<T>
}

const ANY_EFFECT: Effects = { mayHideTables: true, awaitsTransaction: false }

/** Stands between a connection of either driver and its callers. */
export class MysqlConnection {
  readonly core: Connection<MysqlSession, Catalogue, Circumstances, RawResult>
  onClosed: (() => void) | undefined
  readonly #link: MysqlLink
  /** A prepared statement keeps the database and the settings under which it was prepared, and drivers reuse them. */
  readonly #preparations = new Set<string | undefined>()
  readonly #escapings = new Set<number>()
  /** The last statement, if the server has not seen it. */
  #unsent: RawStatement<RawResult, unknown> | undefined

  constructor(
    private readonly shared: Shared,
    private readonly wire: Wire,
  ) {
    this.#link = new MysqlLink(wire, shared.listing)
    this.core = new Connection(shared.cache, this.#link)
  }

  get isClosed(): boolean {
    return this.wire.isClosed
  }

  run<T>(call: Call<T>): Promise<T> {
    const sql = once(() => this.#textOf(call))
    const raw = once(() => this.#rawOf(call))
    const refusal = (): string | undefined => this.#refusalOf(call)
    const link = this.#link
    const statement: Statement<Circumstances, RawResult, T> = {
      get sql() {
        return sql()
      },
      get raw() {
        return raw()
      },
      get values() {
        return { refusal: refusal() }
      },
      // The transaction that would guard it would release the locks.
      get hasTimeout() {
        return call.hasTimeout && !link.isLocked
      },
      send: (plan) => this.#send(call, plan),
    }
    return this.core.run(statement)
  }

  /** Asks the database for a load that a pool has begun, unless this connection would see something else. */
  async fetchFor(planned: MysqlPlanned, call: Call<unknown>): Promise<RawResult | undefined> {
    const session = planned.session as MysqlSession
    const raw = await this.core.inTurn(async () =>
      this.#refusalOf(call, session) ? undefined : this.#rawOf(call),
    )
    return raw && this.core.fetchFor(planned, () => raw.fetch())
  }

  /** For a command that prepares a statement which its caller keeps. */
  prepare(send: () => Promise<unknown>): Promise<unknown> {
    return this.core.inTurn(async () => {
      const { core } = this
      const session = core.isPredictable
        ? core.session
        : await this.#link.readSession().catch(() => undefined)
      this.#notePrepared(session)
      return send()
    })
  }

  /** For a command that resets the connection or changes its user. It rejects if that failed. */
  reset(send: () => Promise<unknown>): Promise<void> {
    return this.core.reset(async () => {
      await send()
      this.#link.forget()
      this.#preparations.clear()
      this.#escapings.clear()
      this.#unsent = undefined
    })
  }

  closed(): void {
    this.onClosed?.()
    this.core.reset(async () => {}).catch(() => {})
  }

  #textOf(call: Call<unknown>): string | undefined {
    const sql = call.sql()
    const isAmbiguous = call.isPrepared && hasOther(this.#escapings, this.wire.flags & NO_BACKSLASH_ESCAPES)
    return isAmbiguous && sql?.includes('\\') ? undefined : sql
  }

  #refusalOf({ isPrepared }: Call<unknown>, session = this.core.session): string | undefined {
    if (this.#link.isLocked) return 'its connection has locked tables'
    if (isPrepared && hasOther(this.#preparations, session?.preparation))
      return 'its connection has prepared statements under another database, sql_mode or character set'
    return undefined
  }

  #rawOf<T>(call: Call<T>): RawStatement<RawResult, T> | undefined {
    const raw = call.raw()
    return (
      raw && {
        get key() {
          return raw.key
        },
        fetch: async () => {
          // A refresh comes later than the check that let its statement be cached.
          const refusal = this.#refusalOf(call)
          if (refusal !== undefined) throw new Error(`a query's result was not refreshed, since ${refusal}`)
          if (call.isPrepared) this.#notePrepared(this.core.session)
          return raw.fetch()
        },
        replay: (result) => {
          this.#unsent = raw
          return raw.replay(result, 0)
        },
      }
    )
  }

  #notePrepared(session: MysqlSession | undefined): void {
    this.#preparations.add(session?.preparation)
    this.#escapings.add(this.wire.flags & NO_BACKSLASH_ESCAPES)
  }

  async #send<T>(call: Call<T>, plan: Plan<Circumstances, RawResult> | undefined): Promise<T> {
    const { cache, listing } = this.shared
    const { session } = this.core
    const link = this.#link
    const catalogue = session && cache.catalogues.last(session)
    const { effects = ANY_EFFECT } = (plan ?? {}) as Partial<MysqlPlan>
    const unsent = this.#unsent
    this.#unsent = undefined
    if (effects.looksBack) await unsent?.fetch().catch(() => {})
    if (call.isPrepared && plan?.usesSession !== false) this.#notePrepared(session)
    link.suspect(effects.temporary ?? [])
    if (effects.mayHideTables)
      link.suspect(
        session && catalogue ? listedIn(catalogue.contents, listing, session.ignoresCase) : listing.entries,
      )
    let hasFailed = true
    try {
      const result = await call.send()
      hasFailed = false
      return result
    } finally {
      link.note(effects, { hasFailed, isWrite: plan === undefined || plan.write !== undefined })
    }
  }
}

function hasOther<T>(set: ReadonlySet<T>, value: T): boolean {
  return set.size > Number(set.has(value))
}

function once<T>(make: () => T): () => T {
  let made: { readonly value: T } | undefined
  return () => {
    made ??= { value: make() }
    return made.value
  }
}
