import type { Position } from '@tiercel/invalidation/internal'
import type { Delivery } from '../api/calls.js'
import type { Logger } from '../api/events.js'
import { isPlainTag } from '../keys/tags.js'
import type { LocalTags } from '../local/tags.js'
import { realClock } from '../runtime/clock.js'
import { ignore } from '../runtime/reporter.js'
import { backoff, outside, pause } from '../runtime/timers.js'
import { type Fleet, Operation, type TagMarker } from '../store/store.js'
import { Applied } from './applied.js'

/** A queue of invalidations that could not be delivered. */
export interface Lane {
  size(): number
  /** Sends all that it holds, and forgets what is confirmed. Rejects if any of it fails. */
  deliver(): Promise<void>
  /** Whether it holds an invalidation that ends the entries with this tag. */
  coversTag(tag: string): boolean
}

/** Past so many keys of one cache, or so many tags, the lane collapses into one wider invalidation. */
export const MOST_QUEUED = 10_000
const FIRST_RETRY = 50
const SLOWEST_RETRY = 500

/** Retries an instance's undelivered invalidations until they land. It is itself the lane for tags and epochs. */
export class Outbox {
  /** When each lane was last empty. */
  readonly #lanes = new Map<Lane, number>()
  /** Each with the number of its latest queueing. */
  readonly #tags = new Map<string, number>()
  #epoch = 0
  #count = 0
  #wake: AbortController | undefined
  #isRetrying = false
  #isClosed = false
  #inFlight = 0
  readonly #own: Lane = {
    size: () => this.#tags.size + Math.sign(this.#epoch),
    deliver: () => this.#deliver(),
    coversTag: (tag) => this.#epoch !== 0 || this.#tags.has(tag),
  }
  readonly #applied: Applied

  constructor(
    private readonly fleet: Fleet,
    private readonly localTags: LocalTags,
    private readonly logger: Logger,
  ) {
    this.#applied = new Applied(fleet)
    fleet.events.on('connected', () => this.#kick())
  }

  /** No local tier holds anything that an invalidation up to this position has ended. */
  get heard(): Position {
    return this.#applied.position
  }

  /** What has come of a change that Redis has confirmed. */
  readonly delivery = (): Delivery => (this.fleet.isUnconfirmed ? 'queued' : 'delivered')

  /** Counts a write or an invalidation as under way until the returned function is called. `drain` waits for it. */
  begin(): () => void {
    this.#inFlight++
    return this.#end
  }

  readonly #end = (): void => void this.#inFlight--

  /**
   * Sends an invalidation between two local drops: a read may slip in after the first, and bring the old entry back
   * from Redis. `confirmed` or `failed` runs in the same step as the second, so no read comes between them.
   */
  async send<R, T>(
    drop: () => void,
    send: () => Promise<R>,
    confirmed: (result: R) => T,
    failed: (error: unknown) => T,
  ): Promise<T> {
    const end = this.begin()
    const hold = this.#applied.hold()
    let result: R
    drop()
    try {
      result = await send()
    } catch (error) {
      drop()
      return failed(error)
    } finally {
      this.#applied.release(hold)
      end()
    }
    drop()
    return confirmed(result)
  }

  invalidateTags(tags: readonly string[], marker?: TagMarker): Promise<Delivery> {
    const operation = marker?.operation ?? Operation.invalidate
    for (const tag of tags) this.localTags.history.sent(tag, operation, isPlainTag(tag))
    return this.send(
      () => this.localTags.invalidate(tags, 'explicit'),
      () => this.fleet.invalidateTags(tags, marker),
      this.delivery,
      () => this.#queueTags(tags),
    )
  }

  /** A new epoch, which empties every local tier as it becomes known. */
  invalidateAll(): Promise<Delivery> {
    return this.send(
      ignore,
      () => this.fleet.newEpoch(),
      this.delivery,
      () => this.#queueEpoch(),
    )
  }

  get size(): number {
    let size = this.fleet.isUnconfirmed ? 1 : 0
    for (const lane of this.#lanes.keys()) size += lane.size()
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
    for (const lane of this.#lanes.keys()) if (tags.some((tag) => lane.coversTag(tag))) return true
    return this.#epoch !== 0
  }

  /** Resolves once it holds nothing of these tags, or is closed. */
  async delivered(tags: readonly string[]): Promise<void> {
    while (this.coversTags(tags) && !this.#isClosed) await pause(FIRST_RETRY)
  }

  #queueTags(tags: readonly string[]): Delivery {
    const overflows = this.#tags.size + tags.length > MOST_QUEUED
    if (overflows && this.#epoch === 0) this.overflowed('tags', 'the namespace')
    if (overflows || this.#epoch !== 0) return this.#queueEpoch()
    for (const tag of tags) this.#tags.set(tag, ++this.#count)
    return this.retry(this.#own)
  }

  #queueEpoch(): Delivery {
    this.#epoch = ++this.#count
    this.#tags.clear()
    this.retry(this.#own)
    this.#kick()
    return 'queued'
  }

  overflowed(what: string, cleared: string): void {
    this.logger.warn(
      {},
      `more than ${MOST_QUEUED} ${what} await Redis, so ${cleared} will be cleared instead`,
    )
  }

  /** Keeps delivering `lane` until it is empty. */
  retry(lane: Lane): Delivery {
    if (!this.#lanes.has(lane)) this.#lanes.set(lane, realClock.now())
    if (!this.#isRetrying) void outside(() => this.#run())
    return 'queued'
  }

  /** Tries again now. */
  #kick(): void {
    this.#wake?.abort()
  }

  async drain(timeout: number): Promise<void> {
    const deadline = realClock.now() + timeout
    this.#kick()
    while (this.undelivered > 0 && realClock.now() < deadline) await pause(5)
  }

  /** Those that are queued, and those that are under way. */
  get undelivered(): number {
    return this.size + this.#inFlight
  }

  close(): void {
    this.#isClosed = true
    this.#kick()
  }

  async #run(): Promise<void> {
    this.#isRetrying = true
    for (let failures = 0; this.#lanes.size > 0 && !this.#isClosed; ) {
      this.#wake = new AbortController()
      await pause(backoff(failures, FIRST_RETRY, SLOWEST_RETRY), this.#wake.signal)
      const results = await Promise.allSettled(Array.from(this.#lanes.keys(), (lane) => lane.deliver()))
      failures = results.some(({ status }) => status === 'rejected') ? failures + 1 : 0
      for (const lane of this.#lanes.keys()) if (lane.size() === 0) this.#lanes.delete(lane)
    }
    this.#isRetrying = false
  }

  async #deliver(): Promise<void> {
    // What is queued again meanwhile stays: this delivery may have come before its write.
    const upTo = this.#count
    if (this.#epoch !== 0) await this.fleet.newEpoch()
    else await this.fleet.invalidateTags([...this.#tags.keys()])
    if (this.#epoch <= upTo) this.#epoch = 0
    for (const [tag, number] of this.#tags) if (number <= upTo) this.#tags.delete(tag)
  }
}
