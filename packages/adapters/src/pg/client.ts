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

    /** The driver's queue is empty between any two of our turns. */
    override emit(event: string | symbol, ...args: unknown[]): boolean {
      return event !== 'drain' && super.emit(event, ...args)
    }

    #run(config: Config): Promise<pg.QueryResult> {
      return new Promise((resolve, reject) => {
        const send: Send = (each) =>
          this.#send(each).catch((error: unknown) => {
            // After `query_timeout` the server is still at work, and the caller is not to wait for that.
            if (statement.hasTimeout && !(error instanceof driver.DatabaseError)) reject(error)
            throw error
          })
        const statement = statementOf(driver, this, config, send)
        this.#connection
          .run(statement)
          .then(resolve, reject)
          .finally(() => this.#drained())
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
