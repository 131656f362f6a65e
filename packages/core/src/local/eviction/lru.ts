import type { KeyId } from '../../keys/key.js'
import type { BoundedMap, Bounds, Weighted } from './bounds.js'
import { Queue } from './queue.js'

/** Evicts the entry that was used longest ago. */
export class LruMap<E extends Weighted> implements BoundedMap<E> {
  readonly #queue = new Queue<E>()

  constructor(private readonly bounds: Bounds<E>) {}

  get size(): number {
    return this.#queue.size
  }

  get(id: KeyId): E | undefined {
    return this.#queue.use(id)
  }

  peek(id: KeyId): E | undefined {
    return this.#queue.peek(id)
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
    const id = this.#queue.oldestId
    this.bounds.onEvict(this.#queue.remove(id) as E, id)
  }

  delete(id: KeyId): E | undefined {
    return this.#queue.remove(id)
  }

  values(): Iterable<E> {
    return this.#queue.values()
  }
}
