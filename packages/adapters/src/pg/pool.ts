import { AsyncResource } from 'node:async_hooks'
import type pg from 'pg'
import { PoolConnections } from '../sql/pool.js'
import { type Callback, type Config, type Driver, deliver, readArguments, statementOf } from './call.js'
import { connectionOf, Fetch, type PgCache } from './client.js'
import type { Send } from './link.js'
import type { PgSession } from './session.js'
import type { RawResult } from './values.js'

/** `clientFor` gives the caching subclass of a class of client. */
export function cachingPool(
  driver: Driver,
  clientFor: (Base: Driver['Client']) => Driver['Client'],
  cache: PgCache,
): Driver['Pool'] {
  return class Pool extends driver.Pool {
    readonly #connections = new PoolConnections<PgSession, pg.Client>()
    readonly #send: Send = (config) => super.query(config)
    /** Statements that have gone to a connection of the pool's choice, and have not ended. */
    #running = 0

    constructor(options?: pg.PoolConfig) {
      super(options)
      const own = this as { Client?: Driver['Client'] }
      own.Client = clientFor(own.Client ?? driver.Client)
    }

    /** Applications remove the pool's listeners, so its connections are followed here. */
    override emit(event: string | symbol, ...args: unknown[]): boolean {
      const client = args.at(-1) as pg.Client
      const connection = (event === 'acquire' || event === 'release') && connectionOf(client)
      if (connection) this.#connections.set(client, connection, event === 'acquire')
      else if (event === 'remove') this.#connections.delete(client)
      return super.emit(event, ...args)
    }

    /** The pool calls back in the context of whoever released the connection, whose loader would get our dependencies. */
    // biome-ignore lint/suspicious/noExplicitAny: it stands for both of the driver's overloads
    override connect(callback?: Parameters<pg.Pool['connect']>[0]): any {
      return callback ? super.connect(AsyncResource.bind(callback)) : super.connect()
    }

    // biome-ignore lint/suspicious/noExplicitAny: it stands for all of the driver's overloads
    override query(first: any, second?: unknown, third?: unknown): any {
      const isPlain = typeof first === 'string' || (typeof first?.text === 'string' && !first.submit)
      if (!isPlain) return Reflect.apply(super.query, this, [first, second, third])
      // The pool ignores a callback in the configuration.
      const callback = (typeof second === 'function' ? second : third) as Callback | undefined
      return deliver(this.#run({ ...readArguments(first, second, third), callback: undefined }), callback)
    }

    async #run(config: Config): Promise<pg.QueryResult> {
      // With one connection, statements run in the order in which they were given.
      const agreed =
        this.ending || (this.options.max === 1 && this.#running > 0) ? undefined : this.#connections.agreed
      const planned = agreed && cache.planAhead({ sql: config.text }, agreed.session)
      if (agreed !== undefined && planned?.plan.read !== undefined) {
        // Every connection might be held by a caller who has joined this load, so it does not wait for one.
        const fetch = async (): Promise<RawResult | undefined> =>
          this.#hasRoom
            ? this.#count(Reflect.apply(super.query, this, [new Fetch(planned, config)]))
            : undefined
        const read = await cache.read(planned, statementOf(driver, agreed.key, config, this.#send), fetch)
        if (typeof read === 'object') return read.answer
      }
      return this.#count(this.#send(config))
    }

    get #hasRoom(): boolean {
      return !this.ending && this.idleCount + this.options.max - this.totalCount > this.waitingCount
    }

    #count<T>(query: Promise<T>): Promise<T> {
      this.#running++
      return query.finally(() => this.#running--)
    }
  }
}
