import { LRUCache } from 'lru-cache'
import type { KeyId } from '../../keys/key.js'

const ONE = { size: 1 }

/** Items by id, from oldest to newest, with their total weight. It has no bound of its own. */
export class Queue<Item extends { readonly weight: number }> {
  /** `get` makes an item the newest, and `peek` leaves it in place. */
  readonly items: LRUCache<KeyId, Item>
  weight = 0
  /** The id of the item that left last. */
  lastId: KeyId = 0

  constructor() {
    // lru-cache allocates for all of `max` at once, but grows as needed under `maxSize`.
    this.items = new LRUCache<KeyId, Item>({
      maxSize: Number.MAX_SAFE_INTEGER,
      dispose: (item, id) => {
        this.weight -= item.weight
        this.lastId = id
      },
    })
  }

  push(id: KeyId, item: Item): void {
    // Fractional weights leave rounding errors behind.
    if (this.items.size === 0) this.weight = 0
    this.items.set(id, item, ONE)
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
