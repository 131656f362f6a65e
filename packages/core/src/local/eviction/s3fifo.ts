import type { KeyId } from '../../keys/key.js'
import type { BoundedMap, Bounds, Weighted } from './bounds.js'
import { Queue } from './queue.js'

class Node<E extends Weighted> implements Weighted {
  readonly weight: number
  uses = 0

  constructor(readonly entry: E) {
    this.weight = entry.weight
  }
}

const MAX_USES = 3
const GHOST: Weighted = { weight: 0 }

/** S3-FIFO (Yang et al., "FIFO Queues are All You Need for Cache Eviction", SOSP 2023). */
export class S3FifoMap<E extends Weighted> implements BoundedMap<E> {
  readonly #small = new Queue<Node<E>>()
  readonly #main = new Queue<Node<E>>()
  readonly #ghosts = new Queue<Weighted>()

  constructor(private readonly bounds: Bounds<E>) {}

  get size(): number {
    return this.#small.items.size + this.#main.items.size
  }

  get(id: KeyId): E | undefined {
    const node = this.#main.items.peek(id) ?? this.#small.items.peek(id)
    if (node === undefined) return undefined
    if (node.uses < MAX_USES) node.uses++
    return node.entry
  }

  peek(id: KeyId): E | undefined {
    return (this.#main.items.peek(id) ?? this.#small.items.peek(id))?.entry
  }

  set(id: KeyId, entry: E): void {
    const { maxSize, maxWeight, onEvict } = this.bounds
    if (entry.weight > maxWeight) {
      onEvict(entry, id)
      return
    }
    const queue = this.#ghosts.remove(id) ? this.#main : this.#small
    queue.push(id, new Node(entry))
    while (this.size > maxSize || (this.#small.weight + this.#main.weight > maxWeight && this.size > 1)) {
      this.evict()
    }
  }

  evict(): void {
    for (;;) {
      const from = this.#small.items.size > this.size / 10 ? this.#small : this.#main
      const node = from.shift() as Node<E>
      const oldest = from.lastId
      if (node.uses > 0) {
        node.uses = from === this.#main ? node.uses - 1 : 0
        this.#main.push(oldest, node)
        continue
      }
      if (from === this.#small) this.#ghosts.push(oldest, GHOST)
      while (this.#ghosts.items.size > this.size) this.#ghosts.shift()
      this.bounds.onEvict(node.entry, oldest)
      return
    }
  }

  delete(id: KeyId): E | undefined {
    return (this.#main.remove(id) ?? this.#small.remove(id))?.entry
  }

  *values(): Iterable<E> {
    for (const queue of [this.#main, this.#small]) for (const node of queue.items.values()) yield node.entry
  }
}
