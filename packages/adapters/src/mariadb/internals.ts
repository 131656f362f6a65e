/* The parts of mariadb that the cache uses. Every statement is a command, and every command passes `addCommand`. */
import type { EventEmitter } from 'node:events'

export interface Packet {
  readonly buf: Buffer
  readonly pos: number
  readonly end: number
  update(bytes: Buffer, start: number, end: number): Packet
}

/** The arguments of a call. All the commands that it makes have the same `opts`. */
export interface Param {
  readonly sql?: string
  readonly values?: unknown
  readonly opts?: object | undefined
}

export type Resolve = (result?: unknown) => void
export type Reject = (error: unknown) => void
export type Receive = (packet: Packet, out?: unknown, opts?: unknown, info?: unknown) => void
export type Method = (param: Param, resolve: Resolve, reject: Reject) => void

export interface Command extends EventEmitter {
  readonly cmdParam?: Param | null
  readonly sql?: string
  readonly binary?: boolean
  readonly inStream?: unknown
  readonly _columns?: object | null
  canSkipMeta?: boolean
  resolve: Resolve | null
  reject: Reject | null
  /** `null` once it has ended. */
  onPacketReceive?: Receive | null
  readResponsePacket?: Receive
  readColumn?: Receive
  readPrepareColumnsPacket?: Receive
  readResultSetRow?: Receive
  start(out: unknown, opts: unknown, info: unknown): void
}

export type AddCommand = (this: DriverConnection, command: Command, expectsReply: boolean) => void

/** What the promise API's connection wraps. */
export interface DriverConnection extends EventEmitter {
  readonly opts: {
    permitRedirect?: boolean
    readonly initSql?: string | string[]
    readonly namedPlaceholders?: boolean
    readonly logger: object
  }
  readonly info: { readonly status: number; readonly clientCapabilities: bigint }
  readonly streamOut?: { readonly encoding: string }
  readonly streamIn: { readonly packet?: Packet; readonly reader?: { readonly packet: Packet } }
  addCommand: AddCommand
  readonly addCommandQueue: AddCommand
  query: Method
  prepareExecute: Method
  batch: Method
  ping: Method
  changeTransaction: Method
  end: Method
  /** A pool's connection has this for `end`. */
  forceEnd?: Method
  executePromise(param: Param, prepared: object | null, resolve: Resolve, reject: Reject): void
  isValid(): boolean
  clear(): void
}

/** A connection of the promise API. */
export interface PublicConnection extends Pick<EventEmitter, 'once' | 'on' | 'removeListener'> {
  importFile(options: unknown): Promise<void>
  end(): Promise<void>
}

export type PoolMethod = (sql: unknown, values?: unknown) => Promise<unknown>

export interface DriverPool extends EventEmitter {
  readonly closed: boolean
  query: PoolMethod
  execute: PoolMethod
  batch: PoolMethod
  idleConnections(): number
  totalConnections(): number
}

export interface DriverCluster {
  _createPool(options: unknown): DriverPool
}

/** It is a private field, but its listeners are called on it. */
export function innerOf(connection: PublicConnection): DriverConnection {
  let inner: unknown
  const [event, listener] = [Symbol(), () => {}]
  connection.once('newListener', function (this: unknown) {
    inner = this
  })
  connection.on(event, listener)
  connection.removeListener(event, listener)
  return inner as DriverConnection
}
