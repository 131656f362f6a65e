import type { Socket } from 'node:net'
import { clearTimeout, setTimeout } from 'node:timers'

/** Taken before a test can install fake timers. */
const now = performance.now.bind(performance)

export type Pattern = string | RegExp

export function matches(pattern: Pattern | undefined, text: string): boolean {
  return typeof pattern === 'string' ? text.includes(pattern) : !pattern || text.search(pattern) >= 0
}

/** What is done to the traffic in one direction. */
export interface Treatment {
  hold?: { from?: Pattern }
  delayMs: number
}

interface Parcel {
  /** `null` is the end of the stream, which keeps its place behind the data. */
  data: Buffer | null
  dueAt: number
  held: boolean
}

/** One direction of one connection. As in TCP, bytes may be late but never overtake each other. */
export class Pipe {
  #queue: Parcel[] = []
  #timer: NodeJS.Timeout | undefined

  constructor(private readonly to: Socket) {}

  send(data: Buffer | null, { hold, delayMs }: Treatment): void {
    const held =
      this.#queue.at(-1)?.held === true ||
      (hold !== undefined && matches(hold.from, data?.toString('latin1') ?? ''))
    this.#queue.push({ data, dueAt: now() + delayMs, held })
    this.#flush()
  }

  /** The bytes that are being held, one character each. */
  heldText(): string {
    return this.#queue.map(({ data, held }) => (held && data ? data.toString('latin1') : '')).join('')
  }

  release(): void {
    for (const parcel of this.#queue) parcel.held = false
    this.#flush()
  }

  discard(): void {
    clearTimeout(this.#timer)
    this.#queue = []
  }

  #flush(): void {
    clearTimeout(this.#timer)
    for (let next = this.#queue[0]; next && !next.held; next = this.#queue[0]) {
      const wait = next.dueAt - now()
      if (wait > 0) {
        this.#timer = setTimeout(() => this.#flush(), wait)
        return
      }
      this.#queue.shift()
      if (!next.data) this.to.end()
      else if (this.to.writable) this.to.write(next.data)
    }
  }
}
