import { nextTick, outside, soon } from '../runtime/timers.js'

/** Requests that fail at once would otherwise follow one another for ever, with no turn for timers or sockets. */
const YIELD_EVERY = 64

/** The end of this turn of the event loop, when all batches leave together. */
class Turn {
  /** True while several batches are leaving, which should then share one write to the socket. */
  isShared = false
  /** Batches that await their reply. */
  inFlight = 0
  /** Whether the latest batch was one item, with no other on its way. The next is then unlikely to gain by waiting. */
  wasAlone = false
  #flushes: (() => void)[] = []
  #hurried = 0

  atEnd(flush: () => void): void {
    if (this.#flushes.push(flush) > 1) return
    if (this.wasAlone && ++this.#hurried % YIELD_EVERY !== 0) outside(this.#hurry)
    else soon(this.#end)
  }

  readonly #hurry = (): void => nextTick(this.#endIfIdle)

  /** The batch whose reply has led to this one has landed by now. */
  readonly #endIfIdle = (): void => (this.inFlight === 0 ? this.#end() : soon(this.#end))

  readonly #end = (): void => {
    const flushes = this.#flushes
    this.#flushes = []
    this.isShared = flushes.length > 1
    for (const flush of flushes) flush()
    this.isShared = false
  }
}

export const turn = new Turn()
