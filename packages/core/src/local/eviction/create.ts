import type { KeyId } from '../../keys/key.js'
import type { BoundedMap, Weighted } from './bounds.js'
import { LruMap } from './lru.js'
import { S3FifoMap } from './s3fifo.js'

export interface BoundedMapOptions<E> {
  readonly eviction: 'lru' | 's3fifo'
  /** At least 1; may be `Infinity`. */
  readonly maxSize: number
  readonly maxWeight?: number | undefined
  /** Hears of each entry that a bound pushed out or that was too heavy to keep, once it has left. */
  onEvict(entry: E, id: KeyId): void
}

/** Allocates little ahead, whatever the bounds. */
export function createBoundedMap<E extends Weighted>(options: BoundedMapOptions<E>): BoundedMap<E> {
  const { maxSize, maxWeight = Number.POSITIVE_INFINITY, onEvict } = options
  const bounds = { maxSize, maxWeight, onEvict }
  return options.eviction === 's3fifo' ? new S3FifoMap(bounds) : new LruMap(bounds)
}
