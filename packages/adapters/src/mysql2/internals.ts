/* The parts of mysql2 that the cache uses. Every statement is a command, and every command passes `addCommand`. */
import type { EventEmitter } from 'node:events'

export interface Packet {
  readonly buffer: Buffer
  readonly offset: number
  readonly end: number
  isEOF(): boolean
  isError(): boolean
}

export type PacketClass = new (id: number, buffer: Buffer, start: number, end: number) => Packet
export type Callback = (error?: Error | null, ...results: unknown[]) => void

export interface Options {
  readonly sql?: string
  readonly values?: unknown
  readonly timeout?: number
  readonly attributes?: unknown
  readonly [option: string]: unknown
}

export interface Command extends EventEmitter {
  onResult?: Callback | undefined
  /** The method that takes the next packet. */
  readonly next: unknown
  /** Says whether the command has ended. Without a packet, it starts. */
  execute(packet: Packet | undefined, connection: DriverConnection): boolean
}

export interface Prepared {
  readonly query: string
  readonly id: number
  readonly parameters: readonly unknown[]
  readonly parameterCount: number
}

export interface Prepare extends Command {
  readonly options: Options
  useCache?: boolean
}

/** A query, or the execution of a prepared statement. */
export interface StatementCommand extends Command {
  sql: string
  readonly values: unknown
  readonly namedPlaceholders?: boolean
  readonly timeout: number | undefined
  statement?: Prepared | undefined
  readonly row: unknown
  readonly readField: unknown
  readonly _queryOptions?: Options
  readonly _executeOptions?: Options
  readonly _sqlForOtherMode?: string | null
  _isFormattedForAnotherSqlMode?(connection: DriverConnection): boolean
}

export interface DriverConnection extends EventEmitter {
  readonly config: { readonly charsetNumber: number; readonly timezone: string; readonly clientFlags: number }
  readonly stream: EventEmitter
  readonly clientEncoding: string
  readonly _mariadbExtendedMetadata?: boolean
  readonly _closing?: boolean
  readonly _fatalError: Error | null
  readonly _protocolError: Error | null
  _command: unknown
  addCommand(command: Command): Command
  _addCommandClosedState(command: Command): void
  query(...args: unknown[]): StatementCommand
  execute(...args: unknown[]): StatementCommand
  format(sql: string, values: unknown, namedPlaceholders?: boolean): string
  ping(this: Pick<DriverConnection, 'addCommand'>): Command
  end(callback: () => void): void
  release(): void
}

export type Lend = (error: Error | null, connection?: DriverConnection) => void

export interface DriverPool extends EventEmitter {
  readonly config: { readonly connectionLimit: number }
  readonly _closed: boolean
  readonly _allConnections: { readonly length: number }
  readonly _freeConnections: { readonly length: number }
  getConnection(callback: Lend): void
  query(...args: unknown[]): StatementCommand
  execute(...args: unknown[]): void
}

export interface DriverCluster {
  _getConnection(node: { readonly pool: DriverPool }, callback: Lend): void
}

/** Another command of the same kind. */
export function another<C extends Command>(command: C, options: Options, callback?: Callback): C {
  return Reflect.construct(command.constructor, [options, callback])
}
