import { Recency } from './recency.js'
import { COLUMNS } from './report.js'

export const FEWEST_KEYS = 56
/** Each takes 68 bytes. */
export const MOST_KEYS = FEWEST_KEYS * 256

/** What is known of each sampled key, by its slot. Times count from the start of the period. */
export class SampledKeys {
  size = 0
  readonly recency: Recency
  /** When its entry would end, for each column of the report. */
  readonly ends: Float32Array
  readonly holdUntil: Float32Array
  readonly reads: Uint16Array
  /** The cache's count of clears when the key was last used. */
  readonly clears: Uint16Array
  /** 1 after a lookup that missed, whose caller is expected to store the value. */
  readonly awaitsFill: Uint8Array
  readonly #hashes: Int32Array
  /** Open addressing, of slots plus 1. */
  readonly #index: Uint16Array

  constructor(readonly capacity: number) {
    this.recency = new Recency(capacity)
    this.ends = new Float32Array(capacity * COLUMNS)
    this.holdUntil = new Float32Array(capacity)
    this.reads = new Uint16Array(capacity)
    this.clears = new Uint16Array(capacity)
    this.awaitsFill = new Uint8Array(capacity)
    this.#hashes = new Int32Array(capacity)
    this.#index = new Uint16Array(2 ** Math.ceil(Math.log2(2 * capacity)))
  }

  /** -1 if it is not there. */
  find(hash: number): number {
    return (this.#index[this.#probe(hash)] as number) - 1
  }

  add(hash: number): number {
    this.#hashes[this.size] = hash
    this.#index[this.#probe(hash)] = this.size + 1
    return this.size++
  }

  /** A copy with the keys whose hashes are below `threshold`. */
  copy(capacity: number, threshold: number): SampledKeys {
    const copy = new SampledKeys(capacity)
    this.recency.forEach((from) => {
      const hash = this.#hashes[from] as number
      if (hash >= threshold) return
      const to = copy.add(hash)
      copy.recency.use(to)
      for (let column = 0; column < COLUMNS; column++)
        copy.ends[to * COLUMNS + column] = this.ends[from * COLUMNS + column] as number
      copy.holdUntil[to] = this.holdUntil[from] as number
      copy.reads[to] = this.reads[from] as number
      copy.clears[to] = this.clears[from] as number
      copy.awaitsFill[to] = this.awaitsFill[from] as number
    })
    return copy
  }

  #probe(hash: number): number {
    const index = this.#index
    for (let at = hash & (index.length - 1); ; at = (at + 1) & (index.length - 1)) {
      const slot = index[at] as number
      if (slot === 0 || this.#hashes[slot - 1] === hash) return at
    }
  }
}
