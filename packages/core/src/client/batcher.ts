import { outside } from '../runtime/timers.js'
import { turn } from './turn.js'

export interface BatcherOptions<T> {
  /** Sends one batch and answers its items. It must not reject. */
  send(items: T[]): Promise<unknown>
  /** The bytes that an item adds to its request or reply. */
  weigh?(item: T): number
  /** A batch ends with the item that brings it to this weight. */
  mostBytes?(): number
}

/** Bounds on one command, so that Redis is never held up for long. Lua's `unpack` fails near 8,000. */
const MOST_ITEMS = 256
const MOST_BYTES = 1024 * 1024
/** The rest wait here, where no deadline runs, rather than in Redis behind one another. */
const MOST_IN_FLIGHT = 8
/** So many items leave without waiting for the turn to end, so that Redis works while Node does. */
const EAGER_ITEMS = 32
const EAGER_IN_FLIGHT = 2

/** Gathers the requests of one turn of the event loop into bounded batches, sent in order. */
export class Batcher<T> {
  #queue: T[] = []
  #head = 0
  #inFlight = 0
  #scheduled = false
  #drained: (() => void) | undefined

  constructor(private readonly options: BatcherOptions<T>) {}

  add(item: T): void {
    const waiting = this.#queue.push(item) - this.#head
    if (waiting >= EAGER_ITEMS && this.#inFlight < EAGER_IN_FLIGHT) outside(this.#flush)
    else if (!this.#scheduled) {
      this.#scheduled = true
      turn.atEnd(this.#endTurn)
    }
  }

  /** Resolves once everything that was added has been answered. It serves one caller, at closing. */
  async drained(): Promise<void> {
    this.#flush()
    if (this.#inFlight > 0) await new Promise<void>((resolve) => (this.#drained = resolve))
  }

  readonly #endTurn = (): void => {
    this.#scheduled = false
    this.#flush()
  }

  readonly #landed = (): void => {
    turn.inFlight--
    if (this.#inFlight-- === MOST_IN_FLIGHT) this.#flush()
    if (this.#inFlight === 0) this.#drained?.()
  }

  readonly #flush = (): void => {
    while (this.#head < this.#queue.length && this.#inFlight < MOST_IN_FLIGHT) {
      this.#inFlight++
      this.options.send(this.#take()).then(this.#landed)
    }
  }

  #take(): T[] {
    const queue = this.#queue
    const start = this.#head
    const { weigh } = this.options
    let end = Math.min(queue.length, start + MOST_ITEMS)
    if (weigh !== undefined) {
      const last = end
      const most = this.options.mostBytes?.() ?? MOST_BYTES
      end = start
      for (let bytes = 0; end < last && bytes < most; end++) bytes += weigh(queue[end] as T)
    }
    turn.wasAlone = turn.inFlight++ === 0 && end - start === 1
    const spent = end * 2 >= queue.length
    this.#head = spent ? 0 : end
    if (spent) this.#queue = queue.slice(end)
    return start === 0 && end === queue.length ? queue : queue.slice(start, end)
  }
}

/** An item of a batch that its caller awaits. */
export interface Pending<T> {
  resolve(result: T): void
  reject(error: unknown): void
}

/** A batched request whose replies line up with its items, and which succeeds or fails as a whole. */
export function batched<I, O>(send: (items: I[]) => Promise<readonly O[]>): (item: I) => Promise<O> {
  const batcher = new Batcher<Pending<O> & { item: I }>({
    async send(calls) {
      try {
        const results = await send(calls.map((call) => call.item))
        for (const [index, call] of calls.entries()) call.resolve(results[index] as O)
      } catch (error) {
        for (const call of calls) call.reject(error)
      }
    },
  })
  return (item) => new Promise((resolve, reject) => batcher.add({ item, resolve, reject }))
}
