import type { KeyId } from '../../keys/key.js'
import type { Weighted } from './bounds.js'

/** The slot that closes the ring, between the newest item and the oldest. */
const END = 0

/**
 * Items by id, from oldest to newest, with their total weight. Each has a slot, and the slots form a ring. Its links
 * are integers in typed arrays, so a hit moves an item without touching another or involving the garbage collector.
 */
export class Queue<Item extends Weighted> {
  weight = 0
  readonly #slots = new Map<KeyId, number>()
  readonly #ids: KeyId[] = ['']
  readonly #items: (Item | undefined)[] = [undefined]
  readonly #free: number[] = []
  #older: Int32Array = new Int32Array(8)
  #newer: Int32Array = new Int32Array(8)

  get size(): number {
    return this.#slots.size
  }

  /** The queue must not be empty. */
  get oldestId(): KeyId {
    return this.#ids[this.#newer[END] as number] as KeyId
  }

  peek(id: KeyId): Item | undefined {
    return this.#items[this.#slots.get(id) ?? END]
  }

  /** Makes the item the newest. */
  use(id: KeyId): Item | undefined {
    const slot = this.#slots.get(id)
    if (slot === undefined) return undefined
    unlink(this.#older, this.#newer, slot)
    append(this.#older, this.#newer, slot)
    return this.#items[slot]
  }

  /** Adds an id that is not in the queue. */
  push(id: KeyId, item: Item): void {
    const slot = this.#free.pop() ?? this.#items.length
    if (slot === this.#older.length) {
      this.#older = doubled(this.#older)
      this.#newer = doubled(this.#newer)
    }
    this.#slots.set(id, slot)
    this.#ids[slot] = id
    this.#items[slot] = item
    append(this.#older, this.#newer, slot)
    this.weight += item.weight
  }

  remove(id: KeyId): Item | undefined {
    const slot = this.#slots.get(id)
    if (slot === undefined) return undefined
    const item = this.#items[slot] as Item
    this.#slots.delete(id)
    this.#ids[slot] = ''
    this.#items[slot] = undefined
    this.#free.push(slot)
    unlink(this.#older, this.#newer, slot)
    // Fractional weights leave rounding errors behind.
    this.weight = this.size === 0 ? 0 : this.weight - item.weight
    return item
  }

  /** In no particular order. */
  *values(): Iterable<Item> {
    for (const slot of this.#slots.values()) yield this.#items[slot] as Item
  }
}

function unlink(older: Int32Array, newer: Int32Array, slot: number): void {
  const before = older[slot] as number
  const after = newer[slot] as number
  newer[before] = after
  older[after] = before
}

function append(older: Int32Array, newer: Int32Array, slot: number): void {
  const newest = older[END] as number
  newer[newest] = older[END] = slot
  older[slot] = newest
  newer[slot] = END
}

function doubled(links: Int32Array): Int32Array {
  const larger = new Int32Array(2 * links.length)
  larger.set(links)
  return larger
}
