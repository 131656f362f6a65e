import { MysqlConnection, type Shared } from '../mysql/connection.js'
import { WHERE } from '../sql/options.js'
import { callOf, callOfCommand, copyArguments, type Kind } from './call.js'
import type { Command, DriverConnection, Param, Reject, Resolve } from './internals.js'
import { MariadbWire } from './wire.js'

/** How a pool carries on a call once it has a connection. `run` does so in the usual way. */
export type Handover = (
  connection: CachingConnection,
  run: () => void,
  resolve: Resolve,
  reject: Reject,
) => void

/** By the options of the call. */
export const handovers = new WeakMap<object, Handover>()

export const OLDEST = '3.4'

const adopted = new WeakMap<DriverConnection, CachingConnection>()

export function adoptConnection(driver: DriverConnection, shared: Shared): CachingConnection {
  if (typeof driver?.prepareExecute !== 'function' || typeof driver.addCommandQueue !== 'function')
    throw new TypeError(
      `${WHERE}: this release of mariadb is not supported; install mariadb ${OLDEST} or later`,
    )
  const connection = adopted.get(driver) ?? new CachingConnection(driver, shared)
  adopted.set(driver, connection)
  return connection
}

/** Takes over a connection's statements: whole calls where it can, and otherwise the commands that they make. */
export class CachingConnection {
  readonly wire: MariadbWire
  readonly connection: MysqlConnection

  constructor(
    readonly driver: DriverConnection,
    shared: Shared,
  ) {
    const queue = (command: Command, expectsReply: boolean): void =>
      void this.#add(command, expectsReply).catch(() => {})
    this.wire = new MariadbWire(driver, queue, () => this.connection.closed())
    this.connection = new MysqlConnection(shared, this.wire)
    const { wire, connection } = this
    const { base } = wire
    // The server's advice to move would swap the session under a statement.
    driver.opts.permitRedirect = false
    for (const kind of ['query', 'prepareExecute', 'batch'] as const)
      driver[kind] = (param, resolve, reject) => this.#call(kind, param, resolve, reject)
    driver.executePromise = (param, prepared, resolve, reject) => {
      if (wire.isDirect(param)) base.executePromise.call(driver, param, prepared, resolve, reject)
      else this.#call('prepareExecute', param, resolve, reject, prepared ?? undefined)
    }
    // The driver skips a COMMIT if it sees neither a transaction nor a statement that waits.
    driver.changeTransaction = (...args) =>
      (connection.core.isQuiet ? base.changeTransaction : driver.query).apply(driver, args)
    driver[driver.forceEnd ? 'forceEnd' : 'end'] = (...args) =>
      void connection.core.inTurn(async () => base.end.apply(driver, args))
    // These ran before the driver gave us the connection, so only their consequences are left.
    for (const sql of [driver.opts.initSql ?? []].flat()) {
      const call = {
        isPrepared: false,
        hasTimeout: false,
        sql: () => sql,
        raw: () => undefined,
        send: async () => {},
      }
      connection.run(call).catch(() => {})
    }
  }

  #call(kind: Kind, param: Param, resolve: Resolve, reject: Reject, prepared?: object): void {
    const run = (): void =>
      void this.connection
        .run(callOf(this.wire, copyArguments(kind, param, prepared)))
        .then((answer) => answer(resolve, reject))
        .catch(reject)
    const handover = param.opts && handovers.get(param.opts)
    if (handover) handover(this, run, resolve, reject)
    else run()
  }

  #add(command: Command, expectsReply: boolean): Promise<unknown> {
    const { wire, connection } = this
    const send = async (): Promise<void> => wire.send(command, expectsReply)
    if ('readPrepareResultPacket' in command) return connection.prepare(send)
    if ('readResultSetRow' in command) return this.#addStatement(command)
    const isReset = 'readResetResponsePacket' in command || 'getSocket' in command
    if (!isReset) return connection.core.inTurn(send)
    const { resolve, reject } = command
    let result: unknown
    const reset = async (): Promise<void> => {
      result = await callOfCommand(wire, command).send()
    }
    return connection.reset(reset).then(() => resolve?.(result), reject)
  }

  /** A stream ends, and a promise resolves, only once the cache has done its part. */
  async #addStatement(command: Command): Promise<void> {
    const { resolve, reject, emit } = command
    if (command.inStream !== undefined)
      command.emit = (event: string | symbol, ...args: unknown[]) =>
        event === 'end' || emit.call(command, event, ...args)
    const end = (error?: unknown): unknown =>
      command.inStream && process.nextTick(() => emit.call(command, 'end', error))
    try {
      const result = await this.connection.run(callOfCommand(this.wire, command))
      resolve?.(result)
      end()
    } catch (error) {
      reject?.(error)
      end(error)
    }
  }
}
