import { AUTOCOMMIT, type Wire } from '../mysql/link.js'
import { type Packets, type RawResult, unpack } from '../mysql/result.js'
import type { Command, DriverConnection, Packet, PacketClass, StatementCommand } from './internals.js'

const [OK, HEADER] = [0, 4]

/** Sends commands past the cache, and follows their replies. */
export class Mysql2Wire implements Wire {
  flags = AUTOCOMMIT
  #isUnsure = false
  #hasEnded = false
  #fatal: Error | undefined
  /** Ends the wait for the command that is at the driver. */
  #stop: (() => void) | undefined
  #running: Promise<void> = Promise.resolve()
  #Packet: PacketClass | undefined
  readonly #add: DriverConnection['addCommand']
  /** Takes the connection's place while a command is given a stored reply, so that nothing is sent or changed. */
  readonly #offline: DriverConnection

  constructor(
    readonly driver: DriverConnection,
    closed: () => void = () => {},
  ) {
    this.#add = driver.addCommand.bind(driver)
    this.#offline = Object.assign(Object.create(driver), { writePacket() {}, _resetSequenceId() {} })
    driver.stream.once('close', () => {
      this.#hasEnded = true
      this.#stop?.()
      closed()
    })
  }

  get isClosed(): boolean {
    const { _closing, _fatalError, _protocolError } = this.driver
    return Boolean(this.#hasEnded || this.#fatal || _closing || _fatalError || _protocolError)
  }

  /** All that decides the bytes of a statement and the layout of its reply. */
  get format(): string {
    const { config, clientEncoding, _mariadbExtendedMetadata } = this.driver
    return `mysql2 ${config.charsetNumber} ${clientEncoding} ${_mariadbExtendedMetadata}`
  }

  async settle(): Promise<void> {
    await this.#running
    if (!this.#isUnsure || this.isClosed) return
    this.#isUnsure = false
    // Unlike a statement, a ping leaves the error for SHOW WARNINGS.
    await this.call(this.driver.ping.call({ addCommand: (command) => command })).catch(() => {})
  }

  query(sql: string): Promise<Packets> {
    const { createQuery } = this.driver.constructor as unknown as {
      createQuery(sql: string, values: undefined, callback: undefined, config: object): StatementCommand
    }
    return this.record(createQuery(sql, undefined, undefined, {}))
  }

  /** Resolves when the server has finished with it. The outcome goes to the command's own callback or listeners. */
  send(command: Command): Promise<void> {
    if (this.isClosed) {
      const error = this.#fatal ?? this.driver._fatalError ?? this.driver._protocolError
      if (error && command.onResult) command.onResult(error)
      else this.driver._addCommandClosedState(command)
      return Promise.resolve()
    }
    this.#running = new Promise((resolve) => {
      const { execute, onResult } = command
      this.#stop = resolve
      command.execute = (packet, connection) => {
        if (packet !== undefined && packet !== null) this.#follow(command, packet)
        const isDone = execute.call(command, packet, connection)
        // A command that has succeeded calls back on the next tick.
        if (isDone) process.nextTick(resolve)
        return isDone
      }
      if (onResult !== undefined)
        command.onResult = (error, ...results) => {
          if (Object(error).fatal === true) this.#fatal ??= error ?? undefined
          if (error && this.isClosed) resolve()
          onResult.call(command, error, ...results)
        }
      this.#add(command)
    })
    return this.#running
  }

  /** Sends one of the cache's own commands, and gives what it calls back with. */
  call(command: Command): Promise<unknown> {
    return new Promise((resolve, reject) => {
      let hasCalledBack = false
      command.onResult = (error, result) => {
        hasCalledBack = true
        if (error) reject(error)
        else resolve(result)
      }
      this.send(command).then(() => hasCalledBack || reject(lost()), reject)
    })
  }

  /** Sends a statement, and keeps its rows instead of parsing them. */
  async record(command: StatementCommand): Promise<Packets> {
    const [columns, rows]: [Buffer[], Buffer[]] = [[], []]
    const { execute } = command
    command.execute = (packet, connection) => {
      if (packet && !packet.isEOF() && !packet.isError()) {
        const isRow = command.next === command.row
        const bytes = packet.buffer.subarray(packet.offset, packet.end)
        if (isRow || command.next === command.readField) (isRow ? rows : columns).push(bytes)
        if (isRow) return false
      }
      return execute.call(command, packet, connection)
    }
    await this.call(command)
    return { columns, rows }
  }

  /** Has a command parse a stored reply as if the server had sent it. */
  replay(command: StatementCommand, result: RawResult): void {
    // The session has been read through this wire, so a packet has been seen.
    const Packet = this.#Packet as PacketClass
    command.execute(undefined, this.#offline)
    unpack(result, (bytes, start, end) =>
      command.execute(new Packet(0, bytes, start - HEADER, end), this.#offline),
    )
  }

  #follow(command: Command & { readonly row?: unknown }, packet: Packet): void {
    this.#Packet ??= packet.constructor as PacketClass
    const { buffer, offset } = packet
    if (packet.isError()) this.#isUnsure = true
    else if (command.next === command.row) {
      if (packet.isEOF()) this.flags = buffer.readUInt16LE(offset + 3)
    } else if (buffer[offset] === OK && !('prepareHeader' in command)) {
      // The flags follow two numbers, each of which says in its first byte how long it is.
      const skip = (at: number): number => at + ({ 252: 3, 253: 4, 254: 9 }[buffer.readUInt8(at)] ?? 1)
      this.flags = buffer.readUInt16LE(skip(skip(offset + 1)))
    }
  }
}

export function lost(): Error {
  const error = new Error('Connection lost: The server closed the connection.')
  return Object.assign(error, { code: 'PROTOCOL_CONNECTION_LOST', fatal: true })
}
