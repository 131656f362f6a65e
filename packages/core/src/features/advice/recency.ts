/**
 * The order in which slots were last used. Each use takes the next position, and a Fenwick tree counts the positions
 * that have been left since, which gives an LRU distance in logarithmic time.
 */
export class Recency {
  /** Positions start at 1. */
  readonly #positions: Uint16Array
  readonly #slots: Uint16Array
  readonly #left: Uint16Array
  #last = 0
  #size = 0

  /** For up to 32,767 slots. */
  constructor(capacity: number) {
    this.#positions = new Uint16Array(capacity)
    this.#slots = new Uint16Array(2 * capacity + 1)
    this.#left = new Uint16Array(2 * capacity + 1)
  }

  /** Says how many other slots have been used since this one last was: `Infinity` at its first use. */
  use(slot: number): number {
    const left = this.#left
    if (this.#last === left.length - 1) this.#renumber()
    const position = this.#positions[slot] as number
    let distance = Number.POSITIVE_INFINITY
    if (position === 0) this.#size++
    else if (position === this.#last) return 0
    else {
      distance = this.#size - position
      for (let at = position; at > 0; at &= at - 1) distance += left[at] as number
      for (let at = position; at < left.length; at += at & -at) (left[at] as number)++
    }
    this.#place(slot)
    return distance
  }

  /** From the least recently used. */
  forEach(visit: (slot: number) => void): void {
    for (let position = 1, last = this.#last; position <= last; position++) {
      const slot = this.#slots[position] as number
      if (this.#positions[slot] === position) visit(slot)
    }
  }

  #place(slot: number): void {
    this.#positions[slot] = ++this.#last
    this.#slots[this.#last] = slot
  }

  #renumber(): void {
    let position = 0
    this.forEach((slot) => {
      this.#positions[slot] = ++position
      this.#slots[position] = slot
    })
    this.#last = position
    this.#left.fill(0)
  }
}
