import { AsyncResource } from 'node:async_hooks'
import type { Call } from '../mysql/connection.js'
import { pack } from '../mysql/result.js'
import type { Snapshot } from '../mysql/values.js'
import { another, type Callback, type Prepare, type Prepared, type StatementCommand } from './internals.js'
import { lost, type Mysql2Wire } from './wire.js'

/** A caller's statement. `prepare` is the command that `execute()` puts before it. */
export interface Commands {
  readonly command: StatementCommand
  readonly prepare?: Prepare | undefined
  /** Of the values that are sent apart from the text. Without it, the result is not cached. */
  readonly copy: Snapshot | undefined
}

/** Keeps a command's outcome from its caller until the cache has done its part, and gives it in the caller's context. */
export class Outcome {
  error: unknown
  readonly isStreamed: boolean
  #held: (() => void)[] = []
  #hasReported = false
  #hasEnded = false
  #isOpen = false
  readonly #context = new AsyncResource('tiercel')
  readonly #emit: (event: string | symbol, ...args: unknown[]) => boolean
  readonly #callback: Callback | undefined

  constructor(private readonly command: StatementCommand) {
    this.#emit = command.emit.bind(command)
    this.#callback = command.onResult?.bind(command)
    this.isStreamed = this.#callback === undefined
    if (!this.isStreamed) command.onResult = (error, ...results) => this.#report(error, results)
    let hasRows = false
    command.emit = (event: string | symbol, ...args: unknown[]): boolean => {
      if (event === 'fields') hasRows = args[0] !== undefined
      if (event === 'error') this.#report(args[0] as Error, [])
      // Rows flow as they come, until there is a write's result, which all that follows must stay behind.
      else this.#give(() => this.#emit(event, ...args), event === 'end' || !hasRows)
      this.#hasEnded ||= event === 'end'
      return true
    }
  }

  /** Gives it once `work` has ended. An error of the cache's, such as a commit that was not sent, takes its place. */
  async after(work: Promise<unknown>): Promise<void> {
    try {
      await work
    } catch (error) {
      if (this.error === undefined) {
        this.#held = []
        this.#hasReported = this.#hasEnded = false
        this.#report(error as Error, [])
      }
    }
    // A pool takes its connection back at the end.
    if (!this.#hasEnded) this.command.emit('end')
    // What a callback throws is an uncaught exception, and not a rejection.
    for (const give of this.#held.splice(0)) process.nextTick(() => this.#context.runInAsyncScope(give))
    process.nextTick(() => {
      this.#isOpen = true
      for (const give of this.#held.splice(0)) this.#context.runInAsyncScope(give)
    })
  }

  fail(error: Error): void {
    this.#report(error, [])
  }

  #report(error: Error | null | undefined, results: unknown[]): void {
    if (this.#hasReported) return
    this.#hasReported = true
    this.error = error ?? undefined
    const callback = this.#callback
    // The connection has reported its own loss, and a command need not be listened to for that.
    if (!callback && Object(error).fatal && this.command.listenerCount('error') === 0) return
    const give = (): unknown => (callback ? callback(error, ...results) : this.#emit('error', error))
    // After a timeout the server is still at work, and the caller is not to wait for that.
    if (isTimeout(error)) this.#context.runInAsyncScope(give)
    else this.#give(give, true)
  }

  #give(give: () => void, mustWait: boolean): void {
    if (!this.#isOpen && (mustWait || this.#held.length > 0)) this.#held.push(give)
    else this.#context.runInAsyncScope(give)
  }
}

function isTimeout(error: unknown): error is Error {
  return Object(error).code === 'PROTOCOL_SEQUENCE_TIMEOUT'
}

export function callOf(wire: Mysql2Wire, { command, prepare, copy }: Commands, outcome: Outcome): Call<void> {
  const { driver } = wire
  const options = command._queryOptions ?? command._executeOptions ?? {}
  const isPrepared = command._executeOptions !== undefined
  const sql = (): string | undefined => {
    if (isPrepared) return command.statement?.query ?? command.sql
    return command._isFormattedForAnotherSqlMode?.(driver)
      ? (command._sqlForOtherMode ?? undefined)
      : command.sql
  }
  const given = command.statement
  const prepared = async (): Promise<Prepared | undefined> => {
    if (prepare === undefined) return given
    const own = Object.assign(another(prepare, prepare.options), { useCache: prepare.useCache })
    return (await wire.call(own)) as Prepared
  }
  return {
    isPrepared,
    hasTimeout: Boolean(command.timeout),
    sql: () => (typeof command.sql === 'string' || given ? sql() : undefined),
    raw() {
      const text = sql()
      if (outcome.isStreamed || copy === undefined || text === undefined) return undefined
      return {
        get key() {
          return isPrepared ? `${wire.format} binary ${driver.config.timezone} ${copy.key()}` : wire.format
        },
        async fetch() {
          const own = {
            ...options,
            sql: command.sql && text,
            values: copy.values,
            statement: await prepared(),
          }
          const packets = await wire.record(another(command, own)).catch((error: unknown) => {
            if (isTimeout(error)) outcome.fail(error)
            throw error
          })
          return pack(packets)
        },
        replay(result) {
          if (isPrepared)
            command.statement ??= { id: 0, query: text, parameters: [], parameterCount: Infinity }
          wire.replay(command, result)
        },
      }
    },
    async send() {
      if (prepare !== undefined) command.statement = await prepared()
      await wire.send(command)
      if (outcome.error !== undefined) throw outcome.error
      if (wire.isClosed && command.next !== null) throw lost()
    },
  }
}
