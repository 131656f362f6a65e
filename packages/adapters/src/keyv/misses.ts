import type { Reservation } from 'tiercel'

interface Miss {
  readonly reservation: Promise<Reservation<string, unknown>>
  readonly timer: NodeJS.Timeout
  /** Reads that have missed and not yet been followed by a `set`. */
  readers: number
}

/** A `set` that comes later than this after a miss is taken for a write of its own. */
const FILL_WITHIN = 10_000
const MOST_MISSES = 10_000

/** Keyv's callers look up and store in two steps. This pairs the steps, so that the second can be fenced. */
export class Misses {
  readonly #reserve: (key: string) => Miss['reservation']
  readonly #misses = new Map<string, Miss>()

  constructor(reserve: (key: string) => Miss['reservation']) {
    this.#reserve = reserve
  }

  /** Await it before the caller learns of the miss, and so before it reads its source. */
  async note(key: string): Promise<void> {
    let miss = this.#misses.get(key)
    if (miss === undefined) {
      const [oldest] = this.#misses.size < MOST_MISSES ? [] : this.#misses.keys()
      if (oldest !== undefined) this.#release(oldest)
      const timer = setTimeout(() => this.#release(key), FILL_WITHIN).unref()
      miss = { reservation: this.#reserve(key), timer, readers: 0 }
      this.#misses.set(key, miss)
    }
    miss.readers++
    await miss.reservation
  }

  /** The reservation of the miss that a `set` of this key answers, if there is one. */
  take(key: string): Miss['reservation'] | undefined {
    const miss = this.#misses.get(key)
    if (miss !== undefined && --miss.readers === 0) this.#forget(key)
    return miss?.reservation
  }

  #forget(key: string): void {
    clearTimeout(this.#misses.get(key)?.timer)
    this.#misses.delete(key)
  }

  #release(key: string): void {
    this.#misses.get(key)?.reservation.then(
      ({ release }) => release(),
      () => {},
    )
    this.#forget(key)
  }
}
