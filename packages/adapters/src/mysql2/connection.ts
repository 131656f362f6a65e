import { AsyncResource } from 'node:async_hooks'
import { MysqlConnection, type Shared } from '../mysql/connection.js'
import { snapshot } from '../mysql/values.js'
import { type Commands, callOf, Outcome } from './call.js'
import type { Command, DriverConnection, Prepare, StatementCommand } from './internals.js'
import { Mysql2Wire } from './wire.js'

const adopted = new WeakMap<DriverConnection, CachingConnection>()

export function adoptConnection(driver: DriverConnection, shared: Shared): CachingConnection {
  const connection = adopted.get(driver) ?? new CachingConnection(driver, shared)
  adopted.set(driver, connection)
  return connection
}

/** Takes over a connection's queue of commands. Its own methods still read the arguments and format the values. */
export class CachingConnection {
  readonly wire: Mysql2Wire
  readonly connection: MysqlConnection
  readonly #execute: DriverConnection['execute']
  #gathered: Command[] | undefined

  constructor(
    readonly driver: DriverConnection,
    shared: Shared,
  ) {
    this.wire = new Mysql2Wire(driver, () => this.connection.closed())
    this.connection = new MysqlConnection(shared, this.wire)
    this.#execute = driver.execute
    const { query } = driver
    driver.addCommand = (command) => {
      this.#add(command)
      return command
    }
    driver.execute = (...args) => {
      const commands = this.gather(args)
      // A connection that has been closed has its own `addCommand`, which has failed them.
      if (commands.prepare !== undefined) this.#run(commands)
      return commands.command
    }
    driver.query = (...args) => {
      // Only while it is busy does the driver escape values for both modes, in case a statement ahead changes sql_mode.
      if (driver._command || this.connection.core.isQuiet) return query.apply(driver, args)
      driver._command = {}
      try {
        return query.apply(driver, args)
      } finally {
        driver._command = null
      }
    }
  }

  /** The commands that `execute` makes of its arguments, unsent. */
  gather(args: unknown[]): Commands {
    this.#gathered = []
    try {
      const command = this.#execute.apply(this.driver, args)
      return { command, prepare: this.#gathered[0] as Prepare | undefined, copy: snapshot(command.values) }
    } finally {
      this.#gathered = undefined
    }
  }

  #run(commands: Commands): void {
    const outcome = new Outcome(commands.command)
    void outcome.after(this.connection.run(callOf(this.wire, commands, outcome)))
  }

  #add(command: Command | StatementCommand): void {
    if (this.#gathered !== undefined) this.#gathered.push(command)
    else if ('row' in command)
      this.#run({ command, copy: snapshot(command._executeOptions && command.values) })
    else this.#addOther(command).catch(() => {})
  }

  #addOther(command: Command): Promise<unknown> {
    const { connection, wire } = this
    const callback = command.onResult && AsyncResource.bind(command.onResult)
    let failure: Error | null | undefined
    if (callback !== undefined)
      command.onResult = (...args) => {
        failure = args[0]
        process.nextTick(callback, ...args)
      }
    const send = async (): Promise<void> => {
      await wire.send(command)
      if (failure) throw failure
    }
    if ('prepareHeader' in command) return connection.prepare(send)
    const isReset = 'resetConnectionResponse' in command || 'currentConfig' in command
    return isReset ? connection.reset(send) : connection.core.inTurn(send)
  }
}
