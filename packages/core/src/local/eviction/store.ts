import type { KeyId } from '../../keys/key.js'
import type { Store, Weighted } from './bounds.js'
import { LruStore } from './lru.js'
import { S3FifoStore } from './s3fifo.js'

export type { Store } from './bounds.js'

export interface StoreOptions<E> {
  readonly eviction: 'lru' | 's3fifo'
  /** At least 1; may be `Infinity`. */
  readonly maxSize: number
  readonly maxWeight?: number | undefined
  /** Hears of each entry that a bound pushed out or that was too heavy to keep, once it has left. */
  onEvict(entry: E, id: KeyId): void
}

/** Allocates little ahead, whatever the bounds. */
export function createStore<E extends Weighted>(options: StoreOptions<E>): Store<E> {
  const { maxSize, maxWeight = Number.POSITIVE_INFINITY, onEvict } = options
  const bounds = { maxSize, maxWeight, onEvict }
  return options.eviction === 's3fifo' ? new S3FifoStore(bounds) : new LruStore(bounds)
}
