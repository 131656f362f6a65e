import { LRUCache } from 'lru-cache'
import type { KeyId } from '../../keys/key.js'

const ONE = { size: 1 }
const MOST_ALLOCATED = 20_000

/** Items by id, from oldest to newest, with their total weight. */
export class Queue<Item extends { readonly weight: number }> {
  /** `get` makes an item the newest, and `peek` leaves it in place. */
  readonly items: LRUCache<KeyId, Item>
  weight = 0
  /** The id of the item that left last. */
  lastId: KeyId = 0
  readonly #options: typeof ONE | undefined
  #isPushing = false

  /** With a small `maxSize`, it may itself push the oldest item out, and tells `onEvict`. */
  constructor(maxSize = Number.POSITIVE_INFINITY, onEvict?: (item: Item, id: KeyId) => void) {
    const isSmall = maxSize <= MOST_ALLOCATED
    this.#options = isSmall ? undefined : ONE
    // lru-cache is faster under `max`, for all of which it allocates at once. Under `maxSize` it grows as needed.
    this.items = new LRUCache<KeyId, Item>({
      ...(isSmall ? { max: maxSize } : { maxSize: Number.MAX_SAFE_INTEGER }),
      dispose: (item, id) => {
        this.weight -= item.weight
        this.lastId = id
        if (this.#isPushing) onEvict?.(item, id)
      },
    })
  }

  push(id: KeyId, item: Item): void {
    // Fractional weights leave rounding errors behind.
    if (this.items.size === 0) this.weight = 0
    this.#isPushing = true
    this.items.set(id, item, this.#options)
    this.#isPushing = false
    this.weight += item.weight
  }

  /** Removes the oldest item. */
  shift(): Item | undefined {
    return this.items.pop()
  }

  remove(id: KeyId): Item | undefined {
    const item = this.items.peek(id)
    if (item === undefined) return undefined
    // To `delete` the last item makes lru-cache wipe its arrays, at the cost of the most it ever held.
    if (this.items.size === 1) this.items.pop()
    else this.items.delete(id)
    return item
  }
}
