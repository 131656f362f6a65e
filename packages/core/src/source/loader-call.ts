import { ClosedError, LoadTimeoutError } from '../api/errors.js'
import type { Clock } from '../api/instance.js'
import type { LoadContext } from '../api/policy.js'
import type { Counts } from '../api/stats.js'
import { Caller } from '../dependencies/caller.js'
import type { Party } from '../dependencies/parties.js'
import { LONGEST_DELAY } from '../runtime/timers.js'
import type { Limited, Limiter, Outcome } from './limit/limiter.js'
import type { Place } from './limit/places.js'
import { Rank, rankOf } from './limit/queue.js'
import { Context, type Requests } from './load-context.js'
import { isAbort, isOverloaded, shedError } from './outage.js'
import type { LoadRequest, SourceCall } from './source.js'

export type Loader = (context: LoadContext) => unknown

export interface LoaderCallParts {
  readonly namespace: string
  readonly party: Party
  readonly where: string
  readonly loadTimeout: number
  readonly clock: Clock
  readonly counts: Counts
  readonly limiter: Limiter
}

/** What the calls of one cache keep together. */
export interface CallTally {
  readonly parts: LoaderCallParts
  active: number
  queued: number
  setTimer(timeOut: () => void): NodeJS.Timeout
  clearTimer(timer: NodeJS.Timeout): void
}

/** Past `loadTimeout`, a loader has as long again, and at least this, before it is taken never to settle. */
const LEAST_GRACE = 2000

/**
 * One question to the source. It runs the loader once, and again for a caller who comes after a timeout; the first
 * answer counts. A run keeps its place until it settles, since its query goes on whether or not anyone waits.
 */
export class LoaderCall implements Limited, SourceCall {
  rank: number = Rank.background
  before: this | undefined = undefined
  after: this | undefined = undefined
  queuedAt = 0
  #state: 'queued' | 'running' | 'overdue' | 'settled' = 'queued'
  /** The context of its latest run, until that ends. */
  #latest: Context | undefined
  #readers = 0
  #isNested = false

  constructor(
    private readonly tally: CallTally,
    private readonly requests: Requests,
    private readonly context: Pick<LoadRequest, 'enter'>,
    private readonly loader: Loader,
    private readonly resolve: (value: unknown) => void,
    private readonly reject: (error: unknown) => void,
  ) {}

  get askedAt(): number {
    return this.queuedAt - (this.tally.parts.clock.now() - this.requests[0].askedAt)
  }

  get isOverdue(): boolean {
    return this.#state === 'overdue'
  }

  get deadline(): number {
    return this.queuedAt + this.tally.parts.loadTimeout
  }

  ask(): void {
    const { limiter } = this.tally.parts
    this.#state = 'queued'
    this.#readers = 0
    for (const request of this.requests) {
      request.sourceCall = this
      this.#readers += request.waiters.readers
      this.#isNested ||= request.waiters.callers !== undefined
    }
    this.queuedAt = limiter.clock.now()
    this.tally.queued++
    limiter.admit(this, this.#wantedRank)
  }

  joined(isReader: boolean, isNested: boolean): void {
    if (isReader) this.#readers++
    this.#isNested ||= isNested
    if (this.#state === 'queued') this.tally.parts.limiter.promote(this, this.#wantedRank)
    else if (this.#state === 'overdue') this.ask()
  }

  get #wantedRank(): number {
    return this.#isNested ? Rank.nested : rankOf(this.#readers)
  }

  shed(reason?: string): void {
    const { counts, where } = this.tally.parts
    const error = reason === undefined ? new ClosedError() : shedError(where, reason)
    this.tally.queued--
    if (reason !== undefined && this.#readers > 0) counts.shed++
    this.#state = 'overdue'
    if (this.#latest === undefined) this.#settle(this.reject, error)
    else for (const request of this.requests) request.timedOut(error)
  }

  start(place: Place): void {
    const { tally, requests } = this
    const { counts, limiter, loadTimeout, where, party } = tally.parts
    const context = new Context(where, requests)
    const caller = new Caller({ cache: party, loads: requests, limiter })
    let timeout: LoadTimeoutError | undefined
    let isOver = false

    const count = (outcome: Outcome, now: number): void => {
      counts.totalLoadMs += now - place.startedAt
      if (outcome !== 'answered') counts.loadFailures++
      limiter.learn(place, outcome, now)
    }
    const leave = (outcome: Outcome): void => {
      const now = limiter.clock.now()
      isOver = true
      tally.clearTimer(timer)
      if (timeout === undefined) count(outcome, now)
      tally.active--
      caller.end()
      limiter.leave(place, now)
    }
    const succeed = (value: unknown): void => {
      if (isOver) return
      this.#settle(this.resolve, value)
      leave('answered')
    }
    const fail = (error?: unknown): void => {
      if (isOver) return
      const isLatest = this.#latest === context
      if (isLatest) this.#latest = undefined
      if (isLatest && this.#state !== 'queued') this.#settle(this.reject, timeout ?? error)
      // New callers could otherwise keep the lease from other instances for ever.
      else if (this.#state !== 'settled') for (const request of requests) request.abandon()
      leave(isOverloaded(error) && !isAbort(error) ? 'refused' : 'failed')
    }
    const timeOut = (): void => {
      timeout = loadTimedOut(where, loadTimeout)
      count('refused', limiter.clock.now())
      tally.clearTimer(timer)
      timer = setTimeout(fail, Math.min(Math.max(loadTimeout, LEAST_GRACE), LONGEST_DELAY)).unref()
      if (this.#state === 'running') {
        this.#state = 'overdue'
        for (const request of requests) request.timedOut(timeout)
      }
      Context.abort(context, timeout)
    }

    this.#state = 'running'
    this.#latest = context
    this.#countStart(place.startedAt - this.queuedAt)
    for (const request of requests) request.begin()
    let timer = tally.setTimer(timeOut)
    try {
      this.context.enter(() => caller.run(() => this.loader(context))).then(succeed, fail)
    } catch (error) {
      fail(error)
    }
  }

  #countStart(waited: number): void {
    const { tally } = this
    const { counts } = tally.parts
    tally.queued--
    tally.active++
    counts.loads++
    counts.loadedKeys += this.requests.length
    if (waited <= 0) return
    counts.delayedLoads++
    counts.totalQueueMs += waited
  }

  #settle(answer: (outcome: unknown) => void, outcome: unknown): void {
    if (this.#state === 'queued') {
      this.tally.parts.limiter.withdraw(this)
      this.tally.queued--
    }
    this.#state = 'settled'
    answer(outcome)
  }
}

export function loadTimedOut(where: string, loadTimeout: number): LoadTimeoutError {
  return new LoadTimeoutError(`${where}: a load outlasted loadTimeout (${loadTimeout} ms)`)
}
