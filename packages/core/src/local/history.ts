import type { Clock } from '../api/instance.js'
import type { Counts } from '../api/stats.js'
import type { KeyId } from '../keys/key.js'
import { shortId } from '../keys/tags.js'
import { type Arrival, type HistoryListener, Operation } from '../store/store.js'

/** What was done, by which instance if not this one, and when on our clock it was sent. */
export interface Invalidated {
  /** An `Operation`, or one of `Whole`. */
  readonly operation: string
  readonly sender: string | undefined
  readonly at: number
}

/** What ends all of a cache's local entries: a clear, or the risk of having missed an invalidation. */
export const Whole = { clear: 'c', gap: 'g' } as const

/** Hears of each finished write, whichever instance made it. */
export interface WriteListener {
  wrote(id: KeyId): void
  cleared(): void
}

const MOST_REMEMBERED = 10_000

/** Counts the invalidations of one cache, or of an instance's tags, and remembers the latest. */
export class History implements HistoryListener {
  cleared: Invalidated | undefined
  gap: Invalidated | undefined
  /** A ring, since it is written far more often than it is searched. */
  readonly #ids: KeyId[] = []
  readonly #events: Invalidated[] = []
  #next = 0
  #latest: Invalidated | undefined

  constructor(
    private readonly clock: Clock,
    readonly counts: Counts,
    private readonly listener?: WriteListener,
  ) {}

  /** Without an id, it is the whole cache that is invalidated. */
  sent(id: KeyId | undefined, operation: string, isCounted = true): void {
    this.#add(id, operation, undefined, Math.floor(this.clock.now()))
    if (isCounted && operation !== Operation.mark) this.counts.invalidationsSent++
  }

  received(
    id: KeyId | undefined,
    operation: string,
    { sender, sentAt, tookMs }: Arrival,
    isCounted = true,
  ): void {
    this.#add(id, operation, sender, sentAt)
    if (!isCounted || operation === Operation.mark) return
    this.counts.invalidationsReceived++
    this.counts.totalArrivalMs += tookMs
  }

  noteGap(): void {
    this.gap = { operation: Whole.gap, sender: undefined, at: this.clock.now() }
  }

  /** The latest invalidation of an id that is wanted. Ids are as `shortId` gives them, as text. */
  latest(isWanted: (id: string) => boolean): (Invalidated & { readonly id: string }) | undefined {
    const { length } = this.#ids
    for (let back = 1; back <= length; back++) {
      const index = (this.#next - back + length) % length
      const id = String(this.#ids[index])
      if (isWanted(id)) return { ...(this.#events[index] as Invalidated), id }
    }
    return undefined
  }

  #add(id: KeyId | undefined, operation: string, sender: string | undefined, at: number): void {
    if (id === undefined) this.cleared = { operation: Whole.clear, sender, at }
    else {
      const last = this.#latest
      const isSame = last?.at === at && last.operation === operation && last.sender === sender
      this.#latest = isSame ? last : { operation, sender, at }
      this.#ids[this.#next] = shortId(id)
      this.#events[this.#next] = this.#latest
      this.#next = (this.#next + 1) % MOST_REMEMBERED
    }
    if (operation === Operation.mark) return
    if (id === undefined) this.listener?.cleared()
    else this.listener?.wrote(id)
  }
}
