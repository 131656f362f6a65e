import { AsyncResource } from 'node:async_hooks'
import type { MysqlPlanned, Shared } from '../mysql/connection.js'
import { PoolReads } from '../mysql/pool.js'
import type { RawResult } from '../mysql/result.js'
import { snapshot } from '../mysql/values.js'
import { type Commands, callOf, Outcome } from './call.js'
import { adoptConnection, type CachingConnection } from './connection.js'
import {
  another,
  type DriverCluster,
  type DriverConnection,
  type DriverPool,
  type Lend,
  type StatementCommand,
} from './internals.js'

const adopted = new WeakMap<DriverPool, CachingPool>()

export function adoptPool(pool: DriverPool, shared: Shared): void {
  if (!adopted.has(pool)) adopted.set(pool, new CachingPool(pool, shared))
}

export function adoptCluster(cluster: DriverCluster, shared: Shared): void {
  const { _getConnection } = cluster
  cluster._getConnection = (node, callback) => {
    adoptPool(node.pool, shared)
    _getConnection.call(cluster, node, callback)
  }
}

class CachingPool {
  readonly #reads: PoolReads<CachingConnection>
  readonly #getConnection: DriverPool['getConnection']

  constructor(
    private readonly pool: DriverPool,
    private readonly shared: Shared,
  ) {
    this.#reads = new PoolReads(shared)
    const { emit, getConnection, query, execute } = pool
    // Applications remove the pool's listeners, and their own may send statements, so this comes before any.
    pool.emit = (event: string | symbol, ...args: unknown[]): boolean => {
      if (event === 'connection' || event === 'acquire' || event === 'release')
        this.#reads.follow(adoptConnection(args[0] as DriverConnection, shared), event !== 'release')
      return emit.call(pool, event, ...args)
    }
    // The pool calls back in the context of whoever released the connection, whose loader would get our dependencies.
    this.#getConnection = (callback) => getConnection.call(pool, AsyncResource.bind(callback))
    pool.getConnection = this.#getConnection
    pool.query = (...args) => {
      const member = this.#memberFor(args)
      if (member === undefined) return query.apply(pool, args)
      let lend: Lend = () => {}
      const later = (callback: Lend): void => {
        lend = callback
      }
      const command = query.apply({ config: pool.config, getConnection: later }, args)
      this.#query(member, command, () => pool.getConnection(lend))
      return command
    }
    pool.execute = (...args) => {
      const member = this.#memberFor(args)
      const commands = member && attempt(() => member.gather(args))
      if (member === undefined || commands === undefined) return execute.apply(pool, args)
      const outcome = new Outcome(commands.command)
      const send = (): Promise<void> =>
        this.#borrow(({ connection, wire }) => connection.run(callOf(wire, commands, outcome)))
      void outcome.after(
        this.#answer(member, commands, outcome).then((isAnswered) => (isAnswered ? undefined : send())),
      )
    }
  }

  /** With one connection, statements run in the order in which they were given. */
  #memberFor(args: unknown[]): CachingConnection | undefined {
    const { _closed, config } = this.pool
    const isWanted = !_closed && config.connectionLimit !== 1 && typeof args.at(-1) === 'function'
    // An application that hooks the lending of a connection may choose its tenant there.
    const isHooked = this.pool.listenerCount('acquire') > 0 || this.pool.getConnection !== this.#getConnection
    return isWanted && !isHooked ? this.#reads.memberFor(args[0]) : undefined
  }

  /** A copy is looked up, since the connection that `send` borrows must escape the values by its own sql_mode. */
  #query(member: CachingConnection, given: StatementCommand, send: () => void): void {
    const sql = attempt(() => member.driver.format(given.sql, given.values ?? [], given.namedPlaceholders))
    const command = another(given, { ...given._queryOptions, sql }, given.onResult)
    command.emit = given.emit.bind(given)
    const outcome = new Outcome(command)
    const answering = this.#answer(member, { command, copy: snapshot(undefined) }, outcome)
    const deliver = (): Promise<void> => outcome.after(answering)
    answering.then((isAnswered) => (isAnswered ? deliver() : send()), deliver)
  }

  async #answer(member: CachingConnection, commands: Commands, outcome: Outcome): Promise<boolean> {
    const fetch = async (planned: MysqlPlanned): Promise<RawResult | undefined> =>
      this.#hasRoom
        ? this.#borrow(({ connection, wire }) =>
            connection.fetchFor(planned, callOf(wire, commands, outcome)),
          )
        : undefined
    return (await this.#reads.answer(member, callOf(member.wire, commands, outcome), fetch)) !== undefined
  }

  get #hasRoom(): boolean {
    const { _closed, _freeConnections, _allConnections, config } = this.pool
    const limit = config.connectionLimit || Number.POSITIVE_INFINITY
    return !_closed && (_freeConnections.length > 0 || _allConnections.length < limit)
  }

  async #borrow<T>(use: (connection: CachingConnection) => Promise<T>): Promise<T> {
    const driver = await new Promise<DriverConnection>((resolve, reject) =>
      this.pool.getConnection((error, connection) => (connection ? resolve(connection) : reject(error))),
    )
    return use(adoptConnection(driver, this.shared)).finally(() => driver.release())
  }
}

/** The driver will throw the same again, and report it in its own way. */
function attempt<T>(make: () => T): T | undefined {
  try {
    return make()
  } catch {
    return undefined
  }
}
