import { LRUCache } from 'lru-cache'
import { MOST_RECENT } from './store.js'

/** The latest invalidation of each tag, within a bound. It errs towards a later one. */
export class RecentTags<T extends { readonly tick: number }> {
  /** Stands for the tags that have been forgotten. */
  #floor: T
  readonly #recent = new LRUCache<string, T>({
    // Under `maxSize`, lru-cache allocates as it grows.
    maxSize: MOST_RECENT,
    sizeCalculation: () => 1,
    dispose: (forgotten, _tag, reason) => {
      if (reason === 'evict' && forgotten.tick > this.#floor.tick) this.#floor = forgotten
    },
  })

  constructor(public latest: T) {
    this.#floor = latest
  }

  add(tags: readonly string[], invalidation: T): void {
    if (tags.length > 0) this.latest = invalidation
    for (const tag of tags) this.#recent.set(tag, invalidation)
  }

  latestOf(tags: readonly string[]): T {
    let latest = this.#floor
    for (const tag of tags) {
      const each = this.#recent.peek(tag)
      if (each !== undefined && each.tick > latest.tick) latest = each
    }
    return latest
  }
}
