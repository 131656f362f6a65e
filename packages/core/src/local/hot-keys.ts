import type { KeyId } from '../keys/key.js'

export interface Tally {
  readonly id: KeyId
  readonly key: unknown
  hits: number
}

const TRACKED = 1024

/** Remembers the reads of keys that have left the local tier or never entered it, keeping only the highest counts. */
export class HotKeys {
  #tallies = new Map<KeyId, Tally>()

  add({ id, key, hits }: Tally): void {
    const tally = this.#tallies.get(id)
    if (tally !== undefined) tally.hits += hits
    else this.#tallies.set(id, { id, key, hits })
    if (this.#tallies.size < 2 * TRACKED) return
    // As in Misra and Gries's summary: all lose the median, so a key that was hot long ago gives way in the end.
    const median = Float64Array.from(this.#tallies.values(), (each) => each.hits).sort()[TRACKED] as number
    for (const each of this.#tallies.values()) {
      each.hits -= median
      if (each.hits <= 0) this.#tallies.delete(each.id)
    }
  }

  /** The `count` highest of what is remembered together with `present`. */
  top(count: number, present: Iterable<Tally>): Tally[] {
    const gone = new Map(this.#tallies)
    let best: Tally[] = []
    let lowest = 0
    const trim = (): Tally[] => best.sort((a, b) => b.hits - a.hits).slice(0, count)
    const offer = ({ id, key }: Tally, hits: number): void => {
      if (hits <= lowest || best.push({ id, key, hits }) < 2 * count) return
      best = trim()
      lowest = best.at(-1)?.hits ?? 0
    }
    for (const entry of present) {
      offer(entry, entry.hits + (gone.get(entry.id)?.hits ?? 0))
      gone.delete(entry.id)
    }
    for (const tally of gone.values()) offer(tally, tally.hits)
    return trim()
  }

  reset(): void {
    this.#tallies = new Map()
  }
}
