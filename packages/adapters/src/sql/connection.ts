import type { Tiercel } from 'tiercel'
import { CATALOGUE } from './catalogues.js'
import { Changes } from './changes.js'
import { EVERYTHING, type Link, opaquePlan, type Plan, type Session, type Statement } from './dialect.js'
import type { Planned, QueryCache } from './query-cache.js'

/** A transaction, or a statement that commits by itself. */
interface Work {
  readonly transaction: ReturnType<Tiercel['extension']['transaction']>
  readonly changes: Changes
  /** Of the catalogue under which its first write was planned. */
  version: string | undefined
  /** Whether it has changes that have not been through a statement that may commit, and whether that succeeded. */
  state: 'clean' | 'written' | 'committed' | 'unknown'
  hasChangedSession: boolean
  hasChangedCatalogue: boolean
}

const UNKNOWN_TEXT = opaquePlan('(unknown)', 'its text cannot be seen')
const NO_CATALOGUE = opaquePlan(
  '(any)',
  "the database's catalogue or the session's settings could not be read",
)

/**
 * Stands between one connection and its callers. Their statements take turns, since a caller need not await one before
 * it sends the next, and what a statement means depends on all that came before it.
 */
export class Connection<S extends Session, C, V, R> {
  /** As it was last read. */
  session: S | undefined
  #hasSessionChanged = true
  /** Of the catalogue when the session was read. A new schema or grant changes what a search path resolves to. */
  #sessionVersion: string | undefined
  #work: Work | undefined
  #turn: Promise<unknown> = Promise.resolve()
  #waiting = 0

  constructor(
    private readonly cache: QueryCache<S, C, V, R>,
    private readonly link: Link<S, C>,
  ) {}

  /** Whether no statement waits or runs. */
  get isQuiet(): boolean {
    return this.#waiting === 0
  }

  /** Whether its next statement would run in `session`, and commit by itself. */
  get isPredictable(): boolean {
    return !this.#isSessionStale && this.link.status === 'idle'
  }

  get #isSessionStale(): boolean {
    const version = this.session && this.cache.catalogues.last(this.session)?.version
    this.#sessionVersion ??= version
    return this.#hasSessionChanged || version !== this.#sessionVersion
  }

  /** Resolves once the statement has run, and any commit has been followed by its invalidation. */
  run<T>(statement: Statement<V, R, T>): Promise<T> {
    return this.inTurn(() => this.#run(statement))
  }

  /** Runs `fetch` for a load that was planned elsewhere, unless this connection would see something else. */
  fetchFor({ session }: Planned<C, V, R>, fetch: () => Promise<R>): Promise<R | undefined> {
    // A statement ahead of it may be waiting for this very load.
    if (!this.isQuiet) return Promise.resolve(undefined)
    return this.inTurn(async () => {
      if (this.link.status !== 'idle') return undefined
      if (this.#isSessionStale) await this.#readSession()
      return this.session?.key === session.key ? this.#fetchInSession(fetch) : undefined
    })
  }

  /** The server has changed a setting, perhaps by itself. */
  noticeSetting(): void {
    this.#hasSessionChanged = true
  }

  /** For a connection that has been closed, reset or given another user, which ends its transaction and its session. */
  reset<T>(command: () => Promise<T>): Promise<T> {
    return this.inTurn(() =>
      command().finally(() => {
        this.#hasSessionChanged = true
        return this.#finish()
      }),
    )
  }

  inTurn<T>(work: () => Promise<T>): Promise<T> {
    this.#waiting++
    const result = this.#turn
      .then(() => this.link.settle())
      .then(work)
      .finally(() => this.#waiting--)
    this.#turn = result.catch(() => {})
    return result
  }

  async #run<T>(statement: Statement<V, R, T>): Promise<T> {
    const { cache, link } = this
    const planned = await this.#plan(statement.sql)
    // The driver has its own error for this.
    if (link.status === 'closed') return statement.send(undefined)
    const plan = planned?.plan ?? (statement.sql === undefined ? UNKNOWN_TEXT : NO_CATALOGUE)
    let outcome: string | false = plan.read !== undefined && 'it ran in a transaction'
    if (planned !== undefined && plan.read !== undefined && link.status === 'idle') {
      const read = await this.#read(planned, statement)
      if (typeof read === 'object') return read.answer
      outcome = read
    }
    cache.shapes.count(plan, outcome)

    this.#work ??= {
      transaction: cache.tiercel.extension.transaction(),
      changes: new Changes(cache.tiercel, cache.tables.isAnyStrong),
      ...{ version: undefined, state: 'clean', hasChangedSession: false, hasChangedCatalogue: false },
    }
    const work = this.#work
    if (link.status !== 'idle') work.transaction.join()
    if (plan.write !== undefined) work.version ??= planned?.catalogue.version
    work.hasChangedSession ||= plan.changesSession
    this.#hasSessionChanged ||= plan.changesSession || (work.hasChangedSession && !plan.usesSession)
    try {
      return await this.#send(plan, statement, work)
    } finally {
      await this.#finish()
    }
  }

  async #read<T>(
    planned: Planned<C, V, R>,
    statement: Statement<V, R, T>,
  ): ReturnType<typeof this.cache.read<T>> {
    let hasTurn = true
    // After its caller's turn, as in a refresh, the connection may be in somebody else's transaction.
    const fetch = async (): Promise<R | undefined> => {
      const { raw } = statement
      return (
        raw && (hasTurn ? this.#fetchInSession(() => raw.fetch()) : this.fetchFor(planned, () => raw.fetch()))
      )
    }
    try {
      return await this.cache.read(planned, statement, fetch)
    } finally {
      hasTurn = false
    }
  }

  /** A result that came with news of a setting belongs to another session than its key names. */
  async #fetchInSession(fetch: () => Promise<R>): Promise<R | undefined> {
    const result = await fetch()
    return this.#hasSessionChanged ? undefined : result
  }

  async #send<T>(plan: Plan<V, R>, statement: Statement<V, R, T>, work: Work): Promise<T> {
    const { link } = this
    const { write, mayCommit, changesCatalogue } = plan
    const { values, raw, hasTimeout } = statement
    if (changesCatalogue) work.changes.add([CATALOGUE])
    work.hasChangedCatalogue ||= changesCatalogue
    if (write === undefined) {
      const commits = mayCommit || link.status === 'idle'
      return commits && !work.changes.isEmpty
        ? this.#commit(work, () => statement.send(plan))
        : statement.send(plan)
    }
    work.state = 'written'
    // After DDL, the columns to return may be gone or forbidden.
    const returning = raw && !mayCommit && !work.hasChangedCatalogue ? write.returning?.(values) : undefined
    const send = async (): Promise<T> => {
      if (raw === undefined || returning === undefined) return statement.send(plan)
      const result = await raw.fetch(returning).catch((error: unknown) => {
        work.changes.add(write.tags(values), write)
        throw error
      })
      work.changes.add(returning.tags(result), write)
      return raw.replay(result, returning.added)
    }
    if (returning === undefined) work.changes.add(write.tags(values), write)
    if (link.status !== 'idle') return mayCommit ? this.#commit(work, send) : send()
    if (returning === undefined && !(hasTimeout && write.isPlain)) return this.#commit(work, send)

    // Markers must stand at the commit, and only the result says on which tags. Or the statement may outlive its caller.
    await link.command('BEGIN')
    const result = await send().catch(async (error: unknown) => {
      await this.#rollBack()
      throw error
    })
    await this.#commit(work, () => link.command('COMMIT'))
    return result
  }

  async #commit<T>(work: Work, send: () => Promise<T>): Promise<T> {
    const { cache, link, session } = this
    const hasFailed = link.status === 'failed'
    const last = session && cache.catalogues.last(session)
    if (work.version !== undefined && work.version !== last?.version) work.changes.add([EVERYTHING])
    let isSent = false
    try {
      return await work.changes.commit(async () => {
        isSent = true
        work.state = 'unknown'
        const result = await send().finally(() => link.settle())
        if (link.status === 'transaction') work.state = 'written'
        else if (!hasFailed) work.state = 'committed'
        return result
      })
    } finally {
      // A commit that fails leaves no transaction open, and callers count on that.
      if (!isSent) await this.#rollBack()
      else if (session !== undefined) cache.catalogues.wrote(session, () => this.#lookAtCatalogue(session))
    }
  }

  async #rollBack(): Promise<void> {
    const { link } = this
    await link.settle()
    if (link.status === 'transaction' || link.status === 'failed')
      await link.command('ROLLBACK').catch(() => {})
  }

  /** Ends the work if its transaction has ended. */
  async #finish(): Promise<void> {
    const work = this.#work
    await this.link.settle()
    const { status } = this.link
    if (work === undefined) return
    if (status === 'transaction' || status === 'failed') return work.transaction.join()
    this.#work = undefined
    // Settings may have been local to the transaction, or have been rolled back with it.
    this.#hasSessionChanged ||= work.hasChangedSession
    if (work.state === 'written') await work.changes.invalidate()
    if (work.state === 'unknown' && status === 'closed') work.changes.invalidateLater()
    await work.transaction.end(work.state === 'written' || work.state === 'unknown')
  }

  async #plan(sql: string | undefined): Promise<Planned<C, V, R> | undefined> {
    const { cache, link } = this
    if (sql === undefined || link.status === 'closed') return undefined
    // A query of ours would fix a transaction's snapshot, so in one it goes only before a statement that does so too.
    const isIdle = link.status === 'idle'
    try {
      let session = this.session ?? (await this.#readSession())
      const last = cache.catalogues.last(session)
      const early = last && cache.plan(sql, session, last)
      if (early?.plan.readsPrevious) return early
      for (;;) {
        const known = isIdle ? cache.catalogues.fresh(session) : cache.catalogues.last(session)
        const mayRead = isIdle || link.status === 'manual'
        const catalogue = known ?? (mayRead ? await cache.catalogues.read(session, link) : undefined)
        const isPlanned = early?.catalogue === catalogue && early?.session.key === session.key
        const planned = isPlanned ? early : catalogue && cache.plan(sql, session, catalogue)
        if (!this.#isSessionStale || !planned?.plan.usesSession) return planned
        if (link.status === 'failed') return planned.plan.mayCommit ? undefined : planned
        session = await this.#readSession()
      }
    } catch (error) {
      await link.settle()
      if (this.link.status !== 'closed') cache.tiercel.extension.report(NO_CATALOGUE.reason as string, error)
      return undefined
    }
  }

  async #readSession(): Promise<S> {
    await this.cache.dialect.ready()
    this.session = await this.link.readSession()
    this.#hasSessionChanged = false
    this.#sessionVersion = this.cache.catalogues.last(this.session)?.version
    return this.session
  }

  /** Says whether it could. */
  #lookAtCatalogue(session: S): Promise<boolean> {
    const look = async (): Promise<boolean> =>
      this.link.status === 'idle' && Boolean(await this.cache.catalogues.read(session, this.link))
    return this.inTurn(look).catch(() => false)
  }
}
