import { backoff, outside, pause } from '@tiercel/invalidation'
import type { Fleet } from '../remote/tier.js'
import type { Reporter } from '../report/reporter.js'
import { realClock } from '../time/clock.js'

/** A queue of invalidations that could not be delivered. */
export interface Lane {
  readonly size: number
  /** Sends all that it holds, and forgets what is confirmed. Rejects if any of it fails. */
  deliver(): Promise<void>
}

/** Past so many keys of one cache, or so many tags, the lane collapses into one wider invalidation. */
export const MOST_QUEUED = 10_000
const FIRST_RETRY = 50
const SLOWEST_RETRY = 500

/** Retries an instance's undelivered invalidations until they land. It is itself the lane for tags and epochs. */
export class Outbox {
  /** Writes and invalidations that are under way. `drain` waits for them. */
  inFlight = 0
  readonly #fleet: Pick<Fleet, 'invalidateTags' | 'newEpoch'>
  readonly #reporter: Reporter
  /** When each lane was last empty. */
  readonly #lanes = new Map<Lane, number>()
  /** Each with the number of its latest queueing. */
  readonly #tags = new Map<string, number>()
  #epoch = 0
  #count = 0
  #wake: AbortController | undefined
  #isRetrying = false
  #isClosed = false
  readonly #own: Lane

  constructor(fleet: Pick<Fleet, 'invalidateTags' | 'newEpoch'>, reporter: Reporter) {
    this.#fleet = fleet
    this.#reporter = reporter
    const outbox = this
    this.#own = {
      get size() {
        return outbox.#tags.size + Math.sign(outbox.#epoch)
      },
      deliver: () => this.#deliver(),
    }
  }

  get size(): number {
    let size = 0
    for (const lane of this.#lanes.keys()) size += lane.size
    return size
  }

  get oldestMs(): number {
    const now = realClock.now()
    return this.size === 0 ? 0 : Math.round(now - Math.min(now, ...this.#lanes.values()))
  }

  get coversEverything(): boolean {
    return this.#epoch !== 0
  }

  coversTags(tags: readonly string[]): boolean {
    return this.#epoch !== 0 || (this.#tags.size > 0 && tags.some((tag) => this.#tags.has(tag)))
  }

  queueTags(tags: readonly string[]): void {
    if (this.#epoch !== 0) this.queueEpoch()
    else if (this.#tags.size + tags.length > MOST_QUEUED) {
      this.overflowed('tags', 'the namespace')
      this.queueEpoch()
    } else for (const tag of tags) this.#tags.set(tag, ++this.#count)
    this.retry(this.#own)
  }

  queueEpoch(): void {
    this.#epoch = ++this.#count
    this.#tags.clear()
    this.retry(this.#own)
    this.kick()
  }

  overflowed(what: string, cleared: string): void {
    this.#reporter.logger.warn(
      {},
      `more than ${MOST_QUEUED} ${what} await Redis, so ${cleared} will be cleared instead`,
    )
  }

  /** Keeps delivering `lane` until it is empty. */
  retry(lane: Lane): void {
    if (!this.#lanes.has(lane)) this.#lanes.set(lane, realClock.now())
    if (this.#isRetrying) return
    this.#isRetrying = true
    void outside(() => this.#run())
  }

  /** Tries again now. */
  kick(): void {
    this.#wake?.abort()
  }

  async drain(timeout: number): Promise<void> {
    const deadline = realClock.now() + timeout
    this.kick()
    while (this.size + this.inFlight > 0 && realClock.now() < deadline) await pause(5)
  }

  /** Stops retrying, and says how many invalidations are undelivered. */
  close(): number {
    this.#isClosed = true
    this.kick()
    return this.size + this.inFlight
  }

  async #run(): Promise<void> {
    for (let failures = 0; this.#lanes.size > 0 && !this.#isClosed; ) {
      this.#wake = new AbortController()
      await pause(backoff(failures, FIRST_RETRY, SLOWEST_RETRY), this.#wake.signal)
      const results = await Promise.allSettled(Array.from(this.#lanes.keys(), (lane) => lane.deliver()))
      failures = results.some(({ status }) => status === 'rejected') ? failures + 1 : 0
      for (const lane of this.#lanes.keys()) if (lane.size === 0) this.#lanes.delete(lane)
    }
    this.#isRetrying = false
  }

  async #deliver(): Promise<void> {
    // What is queued again meanwhile stays: this delivery may have come before its write.
    const upTo = this.#count
    if (this.#epoch !== 0) await this.#fleet.newEpoch()
    else await this.#fleet.invalidateTags([...this.#tags.keys()])
    if (this.#epoch <= upTo) this.#epoch = 0
    for (const [tag, number] of this.#tags) if (number <= upTo) this.#tags.delete(tag)
  }
}
