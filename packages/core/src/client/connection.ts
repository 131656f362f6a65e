import { type Redis, type RedisOptions, ReplyError } from 'ioredis'
import { RedisUnavailableError } from '../api/errors.js'
import type { Clock } from '../api/instance.js'
import { toError } from '../runtime/reporter.js'
import { nextTick } from '../runtime/timers.js'
import { redisChannel } from '../runtime/tracing.js'
import { type Argument, WholeCommand } from './command.js'
import { Deadlines, type Direction, type PendingCommand } from './deadlines.js'
import { dial, hangUp } from './dial.js'
import { HeldUpError, InterruptedError, isRepeatable } from './held-up.js'
import { redact } from './redact.js'
import type { Script } from './script.js'
import { describe } from './target.js'
import { turn } from './turn.js'

export type { Argument }

export interface Environment {
  readonly namespace: string
  readonly timeout: number
  readonly clock: Clock
}

/** An error reply. It keeps none of the request's arguments, which hold users' keys and values. */
export class RedisReplyError extends RedisUnavailableError {
  readonly code: string
  readonly reply: string

  constructor(address: string, text: string) {
    const reply = redact(text)
    super(`Redis at ${address} refused: ${reply}`)
    this.reply = reply
    // Before Redis 7, a script wraps the error of the command that failed in it.
    this.code = /-(OOM|READONLY|MISCONF|NOREPLICAS) /.exec(reply)?.[1] ?? reply.split(' ', 1).join()
  }
}

/** Whether the server lacks a command, or this user may not run it. */
export function isDenied(error: unknown): error is RedisReplyError {
  return error instanceof RedisReplyError && ['NOPERM', 'ERR'].includes(error.code)
}

export function unavailable(address: string, cause: unknown): RedisUnavailableError {
  if (cause instanceof RedisUnavailableError) return cause
  const { message, code } = toError(cause) as NodeJS.ErrnoException
  if (cause instanceof ReplyError) return new RedisReplyError(address, message)
  return new RedisUnavailableError(`Redis at ${address} cannot be reached: ${message || code}`)
}

export interface ConnectionListener {
  /** `wasSilent` if requests have waited out their deadlines on it. */
  lost(cause: Error, wasSilent: boolean): void
  /** Requests wait behind a large transfer. Says whether another connection will take over. */
  heldUp(direction: Direction): boolean
}

/** After these, nothing will work on this connection; a new one may find the right server. */
const FATAL = new Set(['READONLY', 'NOAUTH', 'WRONGPASS', 'LOADING', 'MASTERDOWN', 'BUSY'])
/** After these, the request has not run, and nor has its script been loaded. */
const NOT_RUN = new Set(['MOVED', 'ASK', 'TRYAGAIN'])
/** The deadline until the round trip is known, and the longest round trip that is allowed for. */
const LONGEST_ROUND_TRIP = 3000

/** One socket to one server, with our own deadline on each request. A failed request may still have run. */
export class Connection {
  /** Changes when the server restarts or is promoted; 0 where the server does not tell. */
  identity = 0
  /** Whether this is one endpoint before several shards, where a script's keys must share a slot. */
  isSharded = false
  isInfoDenied = false
  /** The server's time less ours, erring high: a deadline converted with it errs early. */
  offset = Number.NaN
  /** On our clock, when that was last checked. */
  offsetAt = Number.NEGATIVE_INFINITY
  /** The shortest that has been measured, in milliseconds. */
  roundTrip = Number.POSITIVE_INFINITY
  /** About the shortest of late. It falls at once and rises slowly, so that a stall hardly shows. */
  usualRoundTrip = Number.POSITIVE_INFINITY
  readonly #deadlines: Deadlines
  readonly #scripts = new Set<Script>()
  #ended: Error | undefined
  #retired: (() => void) | undefined

  static async open(
    options: RedisOptions,
    environment: Environment,
    signal: AbortSignal,
    listener: ConnectionListener,
  ): Promise<Connection> {
    let connection: Connection | undefined
    const client = await dial(options, signal, (cause) => connection?.fail(cause))
    connection = new Connection(client, describe(options), environment, listener)
    return connection
  }

  private constructor(
    private readonly client: Redis,
    readonly address: string,
    private readonly environment: Environment,
    private readonly listener: ConnectionListener,
  ) {
    this.#deadlines = new Deadlines(Math.max(environment.timeout, LONGEST_ROUND_TRIP), {
      bytesRead: () => client.stream.bytesRead,
      heldUp: listener.heldUp,
      idle: () => this.#retired && this.close(),
      silent: (cause) => this.fail(cause, true),
    })
  }

  get isClosed(): boolean {
    return this.#ended !== undefined
  }

  /** Sends a command; strings in its reply are text. */
  call<T = unknown>(name: string, args: Argument[]): Promise<T> {
    return this.#send(name, name, args, 'utf8', 0)
  }

  /** Sends a command; strings in its reply are Buffers. */
  callBinary<T = unknown>(name: string, args: Argument[]): Promise<T> {
    return this.#send(name, name, args, null, 0)
  }

  /** A section of `INFO`; empty where that is denied. */
  info(section: string): Promise<string> {
    return this.call<string>('info', [section]).catch((error: unknown) => {
      if (!isDenied(error)) throw error
      this.isInfoDenied = true
      return ''
    })
  }

  run<T = unknown>(
    script: Script,
    keys: string[],
    args: Argument[],
    encoding: 'utf8' | null = 'utf8',
  ): Promise<T> {
    const rest = [keys.length, ...keys, ...args]
    let bytes = 0
    for (const arg of args) if (typeof arg !== 'number') bytes += arg.length
    const load = (): Promise<T> => {
      this.#scripts.add(script)
      return this.#send<T>(script.name, 'eval', [script.source, ...rest], encoding, bytes).catch(
        (error: unknown) => {
          // Loading it after NOSCRIPT would come too late for an ASKING.
          if (error instanceof RedisReplyError && NOT_RUN.has(error.code)) this.#scripts.delete(script)
          throw error
        },
      )
    }
    if (!this.#scripts.has(script)) return load()
    return this.#send<T>(script.name, 'evalsha', [script.sha, ...rest], encoding, bytes).catch(
      (error: unknown) => {
        if (error instanceof RedisReplyError && error.code === 'NOSCRIPT') return load()
        throw error
      },
    )
  }

  /** Holds back writes until the next tick, so that many small commands share one packet. */
  gather(): void {
    const { stream } = this.client
    if (stream.writableCorked > 0) return
    stream.cork()
    nextTick(() => stream.uncork())
  }

  observeRoundTrip(ms: number): void {
    this.usualRoundTrip = Math.min(ms, 1.25 * this.usualRoundTrip + 0.05)
  }

  /** Narrows `offset` with a server time that was read after `sentAt` on our clock. */
  observeTime(serverTime: number, sentAt: number): void {
    const highest = serverTime + 1 - sentAt
    const lowest = serverTime - this.environment.clock.now()
    if (!(this.offset >= lowest && this.offset <= highest)) this.offset = highest
    this.offsetAt = sentAt
    this.observeRoundTrip(highest - lowest - 1)
    if (highest - lowest >= this.roundTrip) return
    this.roundTrip = highest - lowest
    // A near server's deadline stays a round number.
    const distance = Math.min(10 * Math.floor(this.roundTrip / 10), LONGEST_ROUND_TRIP)
    this.#deadlines.setTimeout(this.environment.timeout + distance)
  }

  /** Gives up the requests that may be sent again. */
  handBack(): void {
    this.#deadlines.fail(
      (request) => isRepeatable(request.operation) && !this.#deadlines.isReceivingPiece(request),
      () => new HeldUpError(this.address),
    )
  }

  /** Closes once nobody waits for a reply, which ends a download that was given up. */
  retire(closed: () => void): void {
    this.#retired = closed
    this.handBack()
    if (this.#deadlines.isIdle) this.close()
  }

  fail(cause: unknown, wasSilent = false): void {
    if (this.#ended !== undefined) return
    const error = unavailable(this.address, cause)
    if (!wasSilent) this.interrupt(error)
    this.close(error)
    this.listener.lost(error, wasSilent)
  }

  /** Has the requests that may be repeated sent again, since this connection is about to end. */
  interrupt(cause: Error): void {
    this.#deadlines.fail(
      ({ operation }) => isRepeatable(operation),
      () => new InterruptedError(cause.message, { cause }),
    )
  }

  close(cause: Error = new RedisUnavailableError(`the connection to ${this.address} was closed`)): void {
    this.#ended ??= cause
    this.#deadlines.failAll(cause)
    hangUp(this.client)
    this.#retired?.()
  }

  #send<T>(
    operation: string,
    name: string,
    args: Argument[],
    encoding: 'utf8' | null,
    bytes: number,
  ): Promise<T> {
    if (!redisChannel.hasSubscribers) return this.#request(operation, name, args, encoding, bytes)
    const trace = { namespace: this.environment.namespace, operation, address: this.address }
    return redisChannel.tracePromise(() => this.#request<T>(operation, name, args, encoding, bytes), trace)
  }

  #request<T>(
    operation: string,
    name: string,
    args: Argument[],
    replyEncoding: 'utf8' | null,
    bytes: number,
  ): Promise<T> {
    return new Promise((resolve, reject) => {
      if (this.#ended !== undefined) return reject(this.#ended)
      const deadlines = this.#deadlines
      const command = new WholeCommand(name, args, replyEncoding)
      const request: PendingCommand = {
        operation,
        sentAt: deadlines.now,
        number: deadlines.sent,
        bytes,
        settled: false,
        fail: (cause) => reject(unavailable(this.address, cause)),
      }
      command.promise.then(
        (reply: T) => {
          deadlines.answered(request)
          resolve(reply)
        },
        (cause: unknown) => {
          const error = unavailable(this.address, cause)
          if (!(error instanceof RedisReplyError))
            return this.fail(this.client.stream.writable ? error : new Error('the connection was closed'))
          deadlines.answered(request)
          reject(error)
          if (FATAL.has(error.code)) this.fail(error)
        },
      )
      deadlines.add(request)
      if (turn.isShared) this.gather()
      this.client.sendCommand(command)
    })
  }
}
