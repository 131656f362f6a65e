import type pg from 'pg'
import { Connection } from '../sql/connection.js'
import type { Planned, QueryCache } from '../sql/query-cache.js'
import {
  type Callback,
  type Config,
  type Driver,
  deliver,
  type Handlers,
  prepare,
  readArguments,
  statementOf,
  timeoutOf,
} from './call.js'
import type { Catalogue } from './catalogue.js'
import { PgLink, type Send } from './link.js'
import type { PgSession } from './session.js'
import type { RawResult, Values } from './values.js'

export type PgCache = QueryCache<PgSession, Catalogue, Values, RawResult>
export type PgConnection = Connection<PgSession, Catalogue, Values, RawResult>

/** On a statement from a pool, whose client is only to ask the database for a load that the pool has begun. */
export const FOR_LOAD = Symbol('tiercel.load')

type Ordered = Config & { readonly [FOR_LOAD]?: Planned<Catalogue, Values, RawResult> }

/** A cursor, a stream or a copy. A `QueryStream` has its statement in its cursor. */
interface Submittable extends pg.Submittable, Partial<Config> {
  readonly cursor?: Partial<Config> & Closable
  close?: Closable['close']
  handleError(error: unknown, connection: pg.Connection): void
}

interface Closable {
  close?(...args: unknown[]): unknown
}

const connections = new WeakMap<object, PgConnection>()

export function connectionOf(client: object): PgConnection | undefined {
  return connections.get(client)
}

export function cachingClient(driver: Driver, Base: Driver['Client'], cache: PgCache): Driver['Client'] {
  return class Client extends Base {
    readonly #link: PgLink
    readonly #connection: PgConnection
    /** The server has not seen a named statement that the cache answered. */
    readonly #named = new Map<string, string>()
    /** Whether the driver knows that it can send no more. After a login that failed, it would wait for ever. */
    #refusesQueries = false
    readonly #send: Send = (config, keeps) => {
      if (this.#link.status === 'closed' && !this.#refusesQueries)
        return Promise.reject(new Error('Connection terminated unexpectedly'))
      if (keeps === undefined) return super.query(config)
      return new Promise((resolve, reject) => {
        const callback: Callback = (error, result) =>
          error ? reject(error) : resolve(result as pg.QueryResult)
        const query = new driver.Query({ ...config, callback } as Config) as pg.Query & Handlers
        const handle = query.handleDataRow.bind(query)
        query.handleDataRow = (message) => keeps(message.fields) && handle(message)
        super.query(Object.assign(query, { query_timeout: (config as Config).query_timeout }))
      })
    }

    constructor(config?: string | pg.ClientConfig) {
      super(config)
      const closed = (): void => void this.#connection.reset(async () => {}).catch(() => {})
      this.#link = new PgLink(this, this.#send, closed)
      this.#connection = new Connection(cache, this.#link)
      connections.set(this, this.#connection)
      this.connection.on('parameterStatus', ({ parameterName }: { parameterName: string }) => {
        if (parameterName !== 'application_name') this.#connection.noticeSetting()
      })
    }

    // biome-ignore lint/suspicious/noExplicitAny: it stands for all of the driver's overloads
    override query(first: any, second?: unknown, third?: unknown): any {
      if (first === null || first === undefined) return super.query(first)
      if (typeof first.submit === 'function') return this.#submit(first, second, third)
      const config: Ordered = this.#withText(readArguments(first, second, third))
      const planned = config[FOR_LOAD]
      if (planned === undefined) return deliver(this.#run(config), config.callback)
      const { raw } = statementOf(driver, this, config, this.#send)
      return deliver(
        Promise.resolve(raw && this.#connection.fetchFor(planned, () => raw.fetch())),
        config.callback,
      )
    }

    override emit(event: string | symbol, ...args: unknown[]): boolean {
      if (event === 'error') this.#close()
      // The driver's queue is empty between any two of our turns.
      return event !== 'drain' && super.emit(event, ...args)
    }

    // biome-ignore lint/suspicious/noExplicitAny: it stands for both of the driver's overloads
    override end(callback?: (error: Error) => void): any {
      const end = (): Promise<void> => {
        this.#close()
        return super.end()
      }
      // In pipeline mode, the driver finishes what it was given.
      const ending = Reflect.get(this, 'pipeline') ? this.#connection.inTurn(end) : end()
      return callback ? void ending.then(() => process.nextTick(callback)) : ending
    }

    #close(): void {
      this.#refusesQueries = true
      this.#link.close()
    }

    #run(config: Config): Promise<pg.QueryResult> {
      return new Promise((resolve, reject) => {
        // As with the driver, the time runs from the call, and its caller does not wait for the server to finish.
        const timeout = timeoutOf(this, config)
        let late: Error | undefined
        const expire = (): void => {
          late = new Error('Query read timeout')
          reject(late)
        }
        const timer = timeout > 0 ? setTimeout(expire, timeout) : undefined
        const send: Send = (each, keeps) =>
          late ? Promise.reject(late) : this.#send(each, keeps).finally(() => clearTimeout(timer))
        this.#connection
          .run(statementOf(driver, this, config, send))
          .then(resolve, reject)
          .finally(() => clearTimeout(timer) ?? this.#drained())
      })
    }

    #submit(query: Submittable, second: unknown, third: unknown): Submittable {
      const { text, values } = this.#withText(query.cursor ?? query)
      let isSent = false
      let isClosed = false
      // A cursor that is closed before it is sent would open all the same, and hold the connection.
      const cursor = query.cursor ?? query
      const { close } = cursor
      if (close !== undefined) {
        cursor.close = (...args) => {
          isClosed = true
          return close.apply(cursor, args)
        }
      }
      const send = async (): Promise<void> => {
        if (isClosed) return
        isSent = true
        Reflect.apply(super.query, this, [query, second, third])
        return this.#link.settle()
      }
      const statement = {
        sql: text,
        values: prepare(driver, values) ?? [],
        hasTimeout: false,
        raw: undefined,
        send,
      }
      this.#connection
        .run(statement)
        .catch((error: unknown) =>
          isSent
            ? cache.tiercel.extension.report('a streamed write could not be confirmed', error)
            : query.handleError(error, this.connection),
        )
        .finally(() => this.#drained())
      return query
    }

    #withText<T extends Partial<Config>>(config: T): T {
      const { name, text } = config
      if (!name) return config
      if (!text) return { ...config, text: this.#named.get(name) }
      this.#named.set(name, text)
      return config
    }

    #drained(): void {
      if (this.listenerCount('drain') > 0) setImmediate(() => this.#connection.isQuiet && super.emit('drain'))
    }
  }
}
