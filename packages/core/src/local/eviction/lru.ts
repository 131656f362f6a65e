import type { LRUCache } from 'lru-cache'
import type { KeyId } from '../../keys/key.js'
import type { BoundedMap, Bounds, Weighted } from './bounds.js'
import { Queue } from './queue.js'

/** Evicts the entry that was used longest ago. */
export class LruMap<E extends Weighted> implements BoundedMap<E> {
  readonly #queue: Queue<E>
  readonly #items: LRUCache<KeyId, E>

  constructor(private readonly bounds: Bounds<E>) {
    this.#queue = new Queue<E>(bounds.maxSize, bounds.onEvict)
    this.#items = this.#queue.items
  }

  get size(): number {
    return this.#items.size
  }

  get(id: KeyId): E | undefined {
    return this.#items.get(id)
  }

  peek(id: KeyId): E | undefined {
    return this.#items.peek(id)
  }

  set(id: KeyId, entry: E): void {
    const { maxSize, maxWeight, onEvict } = this.bounds
    const queue = this.#queue
    if (entry.weight > maxWeight) {
      onEvict(entry, id)
      return
    }
    queue.push(id, entry)
    while (this.size > maxSize || (queue.weight > maxWeight && this.size > 1)) this.evict()
  }

  evict(): void {
    this.bounds.onEvict(this.#queue.shift() as E, this.#queue.lastId)
  }

  delete(id: KeyId): E | undefined {
    return this.#queue.remove(id)
  }

  values(): Iterable<E> {
    return this.#items.values()
  }
}
