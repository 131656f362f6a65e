import type { Wire } from '../mysql/link.js'
import { type Packets, type RawResult, unpack } from '../mysql/result.js'
import type { AddCommand, Command, DriverConnection, Method, Packet, Param, Receive } from './internals.js'

const EXTENDED_METADATA = 1n << 35n
const [EOF, ERROR, LONGEST_PACKET, HEADER] = [0xfe, 0xff, 0xffffff, 4]

/** MariaDB sends a prepared statement's columns only once, and the driver keeps them parsed. */
const columnPackets = new WeakMap<object, Buffer[]>()

/** Takes over a connection's `addCommand`, sends commands past the cache, and follows their replies. */
export class MariadbWire implements Wire {
  #isUnsure = false
  #add: AddCommand
  readonly #running = new Set<Command>()
  readonly #onIdle: (() => void)[] = []
  readonly #onClose = new Set<(error: Error) => void>()
  /** By the options of each call that has its turn: where to keep its result, if anywhere. */
  readonly #direct = new WeakMap<object, Packets | undefined>()
  /** The driver's own methods. */
  readonly base: DriverConnection

  /** `queue` gets every command that was not made by `call`. */
  constructor(
    readonly driver: DriverConnection,
    queue?: AddCommand,
    closed?: () => void,
  ) {
    this.base = Object.getPrototypeOf(driver)
    this.#add = driver.addCommand
    // While it imports a file, the driver sets other commands aside, and adds them again afterwards.
    let isSettingAside = false
    const add: AddCommand = (command, expectsReply) => {
      if (queue === undefined || this.isDirect(command.cmdParam)) this.send(command, expectsReply)
      else queue.call(driver, command, expectsReply)
    }
    const setAside: AddCommand = (command, expectsReply) =>
      (this.isDirect(command.cmdParam) ? add : driver.addCommandQueue).call(driver, command, expectsReply)
    Object.defineProperty(driver, 'addCommand', {
      get: () => (isSettingAside ? setAside : add),
      set: (method: AddCommand) => {
        isSettingAside = method === driver.addCommandQueue
        if (!isSettingAside) this.#add = method
      },
    })
    driver.clear = () => {
      this.base.clear.call(driver)
      // The driver has first go at failing the commands under way, which it does a turn of the event loop later.
      setImmediate(() => setImmediate(() => this.#abandon()))
      closed?.()
    }
  }

  get isClosed(): boolean {
    return !this.driver.isValid()
  }

  get flags(): number {
    return this.driver.info.status
  }

  /** All that decides the bytes of a statement and the layout of its reply. */
  get format(): string {
    const { streamOut, info } = this.driver
    return `mariadb ${streamOut?.encoding} ${info.clientCapabilities & EXTENDED_METADATA}`
  }

  isDirect(param: Param | null | undefined): boolean {
    return param?.opts !== undefined && this.#direct.has(param.opts)
  }

  async settle(): Promise<void> {
    if (this.#running.size > 0 && !this.isClosed) await new Promise<void>((wake) => this.#onIdle.push(wake))
    if (!this.#isUnsure || this.isClosed) return
    this.#isUnsure = false
    // Unlike a statement, a ping leaves the error for SHOW WARNINGS.
    await this.call(this.base.ping, {}).catch(() => {})
  }

  query(sql: string): Promise<Packets> {
    return this.record(this.base.query, { sql, opts: { rowsAsArray: true } })
  }

  /** Runs one of the driver's methods at once. */
  call(method: Method, param: Param, packets?: Packets): Promise<unknown> {
    const opts = { ...param.opts }
    this.#direct.set(opts, packets)
    // A stack that was captured on it is not enumerable.
    const own = Object.create(param, { opts: { value: opts } })
    return this.untilClosed((resolve, reject) => method.call(this.driver, own, resolve, reject))
  }

  /** Runs a statement, and keeps its rows instead of parsing them. */
  async record(method: Method, param: Param): Promise<Packets> {
    const packets = { columns: [], rows: [] }
    await this.call(method, param, packets)
    return packets
  }

  /** A promise that is rejected if the connection closes first. */
  untilClosed(
    start: (resolve: (result?: unknown) => void, reject: (error: unknown) => void) => void,
  ): Promise<unknown> {
    let stop: (error: Error) => void
    return new Promise((resolve, reject) => {
      stop = reject
      this.#onClose.add(stop)
      start(resolve, reject)
    }).finally(() => this.#onClose.delete(stop))
  }

  send(command: Command, expectsReply: boolean): void {
    const packets = this.#direct.get(command.cmdParam?.opts ?? command)
    if (packets !== undefined || command.binary) keepColumns(command)
    if (packets !== undefined) keepRows(command, packets)
    if (expectsReply) {
      const { emit } = command
      this.#running.add(command)
      command.emit = (event: string | symbol, ...args: unknown[]): boolean => {
        if (event === 'end') this.#ended(command, args[0] !== undefined)
        return emit.call(command, event, ...args)
      }
    }
    try {
      this.#add.call(this.driver, command, expectsReply)
    } catch (error) {
      this.#ended(command, false)
      throw error
    }
  }

  /** The command that a method would send. */
  make(
    method: Method,
    param: Param,
    resolve: (result?: unknown) => void,
    reject: (error: unknown) => void,
  ): Command {
    let made: Command | undefined
    const { opts, info } = this.driver
    const addCommand = (command: Command): void => {
      made = command
    }
    const _logAndReject = (fail: typeof reject, error: unknown): void => fail(error)
    method.call({ opts, info, addCommand, _logAndReject }, param, resolve, reject)
    return made as Command
  }

  /** Has a command parse a stored reply as if the server had sent it. */
  replay(command: Command, result: RawResult): void {
    const { opts, info, streamIn } = this.driver
    const packet: Packet = Object.create(streamIn.packet ?? streamIn.reader?.packet ?? null)
    const offline = {
      status: 0,
      eofDeprecated: false,
      clientCapabilities: info.clientCapabilities,
      threadId: -1,
    }
    command.canSkipMeta = false
    command.onPacketReceive = command.readResponsePacket
    unpack(result, (bytes, start, end) =>
      command.onPacketReceive?.(packet.update(bytes, start, end), undefined, opts, offline),
    )
  }

  /** The bytes of the query that the driver would make of these arguments, if it can tell without sending them. */
  render(param: Param): Buffer | undefined {
    const { opts, info, streamOut } = this.driver
    // Its writers for other encodings are bound to the connection's own buffer.
    if (streamOut?.encoding !== 'utf8') return undefined
    const parts: Buffer[] = []
    const stream = {
      writeBuf: (bytes: Buffer) => parts.push(Buffer.from(bytes.subarray(HEADER))),
      flush() {},
    }
    const out = Object.assign(Object.create(streamOut), { stream, buf: Buffer.allocUnsafe(256) })
    out.changeDebug(false)
    const ignore = (): void => {}
    this.make(this.base.query, param, ignore, ignore).start(
      out,
      Object.create(opts, { logger: { value: {} } }),
      info,
    )
    // The first byte says that it is a query.
    return parts.length === 0 ? undefined : Buffer.concat(parts).subarray(1)
  }

  #ended(command: Command, hasFailed: boolean): void {
    this.#isUnsure ||= hasFailed
    this.#running.delete(command)
    if (this.#running.size === 0) for (const wake of this.#onIdle.splice(0)) wake()
  }

  #abandon(): void {
    const error = Object.assign(new Error('the connection was closed'), { fatal: true })
    for (const stop of this.#onClose) stop(error)
    for (const command of this.#running) this.#ended(command, false)
  }
}

function keepColumns(command: Command): void {
  for (const name of ['readColumn', 'readPrepareColumnsPacket'] as const) {
    const read = command[name]
    if (read === undefined) continue
    command[name] = (packet, ...rest) => {
      const columns = command._columns ?? {}
      const kept = columnPackets.get(columns) ?? []
      columnPackets.set(columns, kept)
      kept.push(Buffer.from(packet.buf.subarray(packet.pos, packet.end)))
      read.call(command, packet, ...rest)
    }
  }
}

function keepRows(command: Command, packets: Packets): void {
  const read = command.readResultSetRow as Receive
  command.readResultSetRow = (packet, ...rest) => {
    const bytes = packet.buf.subarray(packet.pos, packet.end)
    const isLast = bytes[0] === ERROR || (bytes[0] === EOF && bytes.length < LONGEST_PACKET)
    if (!isLast) packets.rows.push(bytes)
    else {
      packets.columns = columnPackets.get(command._columns ?? {}) ?? []
      read.call(command, packet, ...rest)
    }
  }
}
