import { RedisUnavailableError } from '../api/errors.js'
import { realClock } from '../runtime/clock.js'
import { ignore } from '../runtime/reporter.js'
import { nextTick } from '../runtime/timers.js'
import { type Connection, isDenied } from './connection.js'
import { replicasIn } from './server-info.js'

export const WAIT_MS = 500
/** A replica that has gone may have been promoted. If this server is still our primary so much later, it was not. */
const MISSED_FOR = 5000

/** `WAIT` concerns only its own connection's writes, so this must make one. */
type Write = (connection: Connection) => Promise<unknown>

/** Waits for one primary's replicas. `WAIT` blocks its connection, so it has one of its own, opened at the first need. */
export class Replicas {
  #own: Promise<Connection> | undefined
  #attempt: AbortController | undefined
  #identity = 0
  /** How many it has had lately, and since when it has had fewer. */
  #expected = 0
  #missedSince: number | undefined
  /** The wait that is running, and the one that all later callers share. */
  #running: Promise<unknown> = Promise.resolve()
  #next: { readonly primary: Connection; readonly done: Promise<void> } | undefined
  /** The count that has not left yet. */
  #counting: { readonly primary: Connection; readonly done: Promise<void> } | undefined

  constructor(private readonly dial: (signal: AbortSignal, lost: () => void) => Promise<Connection>) {}

  get areExpected(): boolean {
    return this.#expected > 0
  }

  /** The server with this identity has so many at present. */
  observe(identity: number, count: number): void {
    const now = realClock.now()
    const isMissing = identity === this.#identity && count < this.#expected
    this.#identity = identity
    this.#missedSince = isMissing ? (this.#missedSince ?? now) : undefined
    if (now - (this.#missedSince ?? Number.NEGATIVE_INFINITY) >= MISSED_FOR) this.#expected = count
  }

  /** Counts them now, since one that has joined after the last probe may be promoted too. One tick's callers share an `INFO`. */
  count(primary: Connection): Promise<void> | undefined {
    if (primary.isInfoDenied) return undefined
    if (this.#counting?.primary === primary) return this.#counting.done
    const done = primary.info('replication').then((info) => this.observe(primary.identity, replicasIn(info)))
    this.#counting = { primary, done }
    nextTick(() => (this.#counting = undefined))
    return done
  }

  /** Whether, within `WAIT_MS`, those that are following have all that `primary` has confirmed so far. */
  async confirm(primary: Connection, write: Write): Promise<boolean> {
    return this.#wait(primary, replicasIn(await primary.info('replication')), write)
  }

  /** Resolves once every replica that it has had lately has all that `primary` has confirmed so far. Rejects if that connection ends. */
  reach(primary: Connection, write: Write): Promise<void> | undefined {
    if (this.#expected === 0 && !primary.isClosed) return undefined
    if (this.#next?.primary === primary) return this.#next.done
    const done = this.#running.then(async () => {
      if (this.#next?.done === done) this.#next = undefined
      while (!(await this.#wait(primary, this.#expected, write)))
        this.observe(primary.identity, replicasIn(await primary.info('replication')))
    })
    this.#next = { primary, done }
    this.#running = done.catch(ignore)
    return done
  }

  close(): void {
    this.#attempt?.abort()
    this.#own?.then((connection) => connection.close(), ignore)
    this.#own = undefined
  }

  /** Also true where the server has no `WAIT`. */
  async #wait(primary: Connection, replicas: number, write: Write): Promise<boolean> {
    const gone = (): Error =>
      new RedisUnavailableError(`Redis at ${primary.address} may have changed servers`)
    if (primary.isClosed) throw gone()
    if (replicas === 0) return true
    const own = await (this.#own ?? this.#open())
    if (own.identity !== primary.identity) this.close()
    if (own.identity !== primary.identity || primary.isClosed) throw gone()
    const writing = write(own)
    const waiting = own.call<number>('wait', [replicas, WAIT_MS]).catch((error: unknown) => {
      if (isDenied(error)) return replicas
      throw error
    })
    const [, reached] = await Promise.all([writing, waiting])
    return reached >= replicas
  }

  #open(): Promise<Connection> {
    const attempt = new AbortController()
    const forget = (): void => {
      if (this.#attempt === attempt) this.#own = undefined
    }
    this.#attempt = attempt
    this.#own = this.dial(attempt.signal, forget)
    this.#own.catch(forget)
    return this.#own
  }
}
