const LEAST_BETWEEN_COPIES = 256

/**
 * A map whose entries come and go by the thousand. V8 links each outgrown table of a `Map` to the next, and
 * leaves its contents in place, so once one table is old, all that passes through survives until a full
 * collection. A fresh copy now and then cuts that chain. Do not add to it while going through its values.
 */
export class ShortLivedMap<K, V> {
  #map = new Map<K, V>()
  #sinceCopy = 0

  get size(): number {
    return this.#map.size
  }

  get(key: K): V | undefined {
    return this.#map.get(key)
  }

  set(key: K, value: V): void {
    if (++this.#sinceCopy > LEAST_BETWEEN_COPIES + 8 * this.#map.size) {
      this.#sinceCopy = 0
      this.#map = new Map(this.#map)
    }
    this.#map.set(key, value)
  }

  delete(key: K): boolean {
    return this.#map.delete(key)
  }

  values(): IterableIterator<V> {
    return this.#map.values()
  }
}

export class ShortLivedSet<T> extends ShortLivedMap<T, T> {
  add(value: T): void {
    this.set(value, value)
  }
}
