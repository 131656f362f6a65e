import { mayBeRead, PoolConnections } from '../sql/pool.js'
import type { Call, MysqlConnection, MysqlPlanned, Shared } from './connection.js'
import type { RawResult } from './result.js'
import type { MysqlSession } from './session.js'

interface Member {
  readonly connection: MysqlConnection
}

/** Answers a pool's reads without a connection, while all of its connections have the same session. */
export class PoolReads<M extends Member> {
  readonly #members = new PoolConnections<MysqlSession, M>()

  constructor(private readonly shared: Shared) {}

  follow(member: M, isLent: boolean): void {
    if (member.connection.isClosed) return
    member.connection.onClosed = () => this.#members.delete(member)
    this.#members.set(member, member.connection.core, isLent)
  }

  /** A connection that stands for all in formatting this statement, or its options, and in parsing its result. */
  memberFor(statement: unknown): M | undefined {
    const sql: unknown = typeof statement === 'string' ? statement : Object(statement).sql
    return typeof sql === 'string' && mayBeRead(sql) ? this.#members.agreed?.key : undefined
  }

  /**
   * Without an answer, the caller borrows a connection as usual. `fetch` must not wait for one, since each may be held by
   * a caller who has joined this load.
   */
  async answer<T>(
    { connection }: M,
    call: Call<T>,
    fetch: (planned: MysqlPlanned) => Promise<RawResult | undefined>,
  ): Promise<{ readonly answer: T } | undefined> {
    const { cache } = this.shared
    const { session } = connection.core
    const sql = call.sql()
    const planned = session && cache.planAhead({ sql }, session)
    if (planned?.plan.read === undefined) return undefined
    const read = await cache.read(planned, { sql, values: { refusal: undefined }, raw: call.raw() }, () =>
      fetch(planned),
    )
    return typeof read === 'object' ? read : undefined
  }
}
