import { soon } from '../runtime/timers.js'

const MOST_KEYS = 1000

/**
 * The loads that began in one turn of the event loop. Redis answers them in several parts, so the batch for
 * the source is held until each has either asked for it or gone another way.
 */
export class LoadBatch {
  size = 0
  /** The turn itself counts as one until it ends. */
  #outstanding = 1
  readonly #waiting: (() => void)[] = []

  enter(): void {
    this.size++
    this.#outstanding++
  }

  leave(): void {
    if (--this.#outstanding === 0) for (const go of this.#waiting.splice(0)) go()
  }

  whenComplete(go: () => void): void {
    this.#waiting.push(go)
  }
}

export class LoadBatches {
  #current: LoadBatch | undefined

  /** Has the load that `start` begins take the place of one that has taken `batch`, and no longer needs it. */
  resume(batch: LoadBatch | undefined, start: () => void): void {
    const current = this.#current
    if (batch !== undefined) batch.size--
    this.#current = batch
    try {
      start()
    } finally {
      this.#current = current
      batch?.leave()
    }
  }

  /** The caller must `leave` the batch, once. */
  enter(): LoadBatch {
    if (this.#current === undefined || this.#current.size === MOST_KEYS) {
      const batch = new LoadBatch()
      this.#current = batch
      soon(() => {
        if (this.#current === batch) this.#current = undefined
        batch.leave()
      })
    }
    this.#current.enter()
    return this.#current
  }
}
