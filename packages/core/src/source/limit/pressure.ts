const WINDOW = 500
/** A queue that has grown for so long is overload, and not a burst. It is then cut to as much work as this. */
const PATIENCE = 2000

/** Tells how long a queue may be, from the rates at which calls have joined it and started while it has stood. */
export class Pressure {
  #windowAt: number
  #arrived = 0
  #started = 0
  /** Calls started in a millisecond. */
  #rate = 0
  #growingFor = 0

  constructor(private readonly since: number) {
    this.#windowAt = since
  }

  /** The keys of one large `getMany` take seconds to come from Redis, and are one burst all the same. */
  arrived(askedAt: number): void {
    if (askedAt > this.#windowAt - WINDOW) this.#arrived++
  }

  started(): void {
    this.#started++
  }

  /** How many calls may wait. Under lasting overload, the rest would only keep later ones waiting. */
  room(now: number, longestWait: number): number {
    const elapsed = now - this.#windowAt
    if (elapsed >= WINDOW) {
      const rate = this.#started / elapsed
      this.#rate = this.#windowAt === this.since ? rate : (this.#rate + rate) / 2
      // A burst that has blocked the event loop makes one long window, which must not pass for lasting growth.
      const hasGrown = this.#arrived > this.#rate * elapsed
      this.#growingFor = hasGrown ? this.#growingFor + Math.min(elapsed, 2 * WINDOW) : 0
      this.#windowAt = now
      this.#arrived = this.#started = 0
    }
    const isOverloaded = this.#growingFor >= PATIENCE
    return isOverloaded ? this.#rate * Math.min(PATIENCE, longestWait) : Number.POSITIVE_INFINITY
  }
}
