import { AsyncResource } from 'node:async_hooks'
import type pg from 'pg'
import { mayBeRead, PoolConnections } from '../sql/pool.js'
import {
  type Callback,
  type Config,
  type Driver,
  deliver,
  readArguments,
  statementOf,
  withPreparedValues,
} from './call.js'
import { connectionOf, FOR_LOAD, type PgCache } from './client.js'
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
    readonly #running = new Set<Promise<unknown>>()
    /** The end of the latest statement. */
    #latest: Promise<unknown> = Promise.resolve()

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
      const config = withPreparedValues(driver, {
        ...readArguments(first, second, third),
        callback: undefined,
      })
      // With one connection, statements run in the order in which they were given.
      const isInLine = this.options.max === 1 && this.#running.size > 0
      const result = isInLine ? this.#latest.then(() => this.#run(config)) : this.#run(config)
      const ended: Promise<unknown> = result.catch(() => {}).then(() => this.#running.delete(ended))
      this.#running.add(ended)
      this.#latest = ended
      return deliver(result, callback)
    }

    /** A statement that is being looked up has yet to ask for its connection. */
    // biome-ignore lint/suspicious/noExplicitAny: it stands for both of the driver's overloads
    override end(callback?: Callback): any {
      const ending =
        this.#running.size === 0 ? super.end() : Promise.all(this.#running).then(() => super.end())
      return deliver(ending, callback)
    }

    async #run(config: Config): Promise<pg.QueryResult> {
      // An application that hooks the lending of a connection may choose its tenant there.
      const isHooked = this.listenerCount('acquire') > 0 || this.connect !== Pool.prototype.connect
      const mayLookUp = !this.ending && !isHooked && mayBeRead(config.text)
      const agreed = mayLookUp ? this.#connections.agreed : undefined
      const planned = agreed && cache.planAhead({ sql: config.text }, agreed.session)
      if (agreed !== undefined && planned?.plan.read !== undefined) {
        // Every connection might be held by a caller who has joined this load, so it does not wait for one.
        const fetch = async (): Promise<RawResult | undefined> =>
          this.#hasRoom ? Reflect.apply(super.query, this, [{ ...config, [FOR_LOAD]: planned }]) : undefined
        const read = await cache.read(planned, statementOf(driver, agreed.key, config, this.#send), fetch)
        if (typeof read === 'object') return read.answer
      }
      return this.#send(config)
    }

    get #hasRoom(): boolean {
      return !this.ending && this.idleCount + this.options.max - this.totalCount > this.waitingCount
    }
  }
}
