import type pg from 'pg'
import { Connection } from '../sql/connection.js'
import type { Planned, QueryCache } from '../sql/query-cache.js'
import {
  type Callback,
  type Config,
  type Driver,
  deliver,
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

/** A pool's order to its client, to ask the database for a load that the pool has begun. */
export class Fetch {
  constructor(
    readonly planned: Planned<Catalogue, Values, RawResult>,
    readonly config: Config,
  ) {}
}

/** A cursor, a stream or a copy. A `QueryStream` has its statement in its cursor. */
interface Submittable extends pg.Submittable, Partial<Config> {
  readonly cursor?: Partial<Config>
  handleError(error: unknown, connection: pg.Connection): void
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
    readonly #send: Send = (config) => super.query(config)

    constructor(config?: string | pg.ClientConfig) {
      super(config)
      const closed = (): void => void this.#connection.reset(async () => {}).catch(() => {})
      this.#link = new PgLink(this, this.#send, closed)
      this.#connection = new Connection(cache, this.#link)
      connections.set(this, this.#connection)
    }

    // biome-ignore lint/suspicious/noExplicitAny: it stands for all of the driver's overloads
    override query(first: any, second?: unknown, third?: unknown): any {
      if (first === null || first === undefined) return super.query(first)
      if (first instanceof Fetch) return deliver(this.#fetch(first), third as Callback)
      if (typeof first.submit === 'function') return this.#submit(first, second, third)
      const config = this.#withText(readArguments(first, second, third))
      return deliver(this.#run(config), config.callback)
    }

    override emit(event: string | symbol, ...args: unknown[]): boolean {
      if (event === 'error') this.#link.close()
      // The driver's queue is empty between any two of our turns.
      return event !== 'drain' && super.emit(event, ...args)
    }

    // biome-ignore lint/suspicious/noExplicitAny: it stands for both of the driver's overloads
    override end(callback?: (error: Error) => void): any {
      this.#link.close()
      return callback ? super.end(callback) : super.end()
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
        const send: Send = (each) =>
          late ? Promise.reject(late) : this.#send(each).finally(() => clearTimeout(timer))
        this.#connection
          .run(statementOf(driver, this, config, send))
          .then(resolve, reject)
          .finally(() => clearTimeout(timer) ?? this.#drained())
      })
    }

    async #fetch({ planned, config }: Fetch): Promise<RawResult | undefined> {
      const { raw } = statementOf(driver, this, this.#withText(config), this.#send)
      return raw && this.#connection.fetchFor(planned, () => raw.fetch())
    }

    #submit(query: Submittable, second: unknown, third: unknown): Submittable {
      const { text, values } = this.#withText(query.cursor ?? query)
      let isSent = false
      const send = (): Promise<void> => {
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
