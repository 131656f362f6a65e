import { widerTag } from '../keys/tags.js'
import type { LocalTag, LocalTags, TagWatcher } from '../local/tags.js'

/** The tags that a load has taken on from what it read, each of them watched. Past a limit, fewer and wider ones take their place. */
export class FollowedTags {
  readonly #held = new Map<string, LocalTag>()
  #isWidened = false
  #isReleased = false

  constructor(
    private readonly tags: LocalTags,
    private readonly watcher: TagWatcher,
    private limit: number,
  ) {}

  get names(): string[] {
    return [...this.#held.keys()]
  }

  add(name: string): void {
    if (this.#isReleased || this.#held.has(name) || (this.#isWidened && this.#held.has(widerTag(name))))
      return
    this.#held.set(name, this.tags.hold(name, this.watcher))
    if (this.#held.size > this.limit) this.#widen()
  }

  /** Stops watching. The names stay. */
  release(): void {
    if (!this.#isReleased) this.tags.release(this.#held.values(), this.watcher)
    this.#isReleased = true
  }

  /** Gives up the largest group: the keys of one cache for all of its keys, or users' tags for any tag. */
  #widen(): void {
    const groups = new Map<string, LocalTag[]>()
    for (const [name, tag] of this.#held) {
      const wider = widerTag(name)
      if (wider !== name && groups.get(wider)?.push(tag) === undefined) groups.set(wider, [tag])
    }
    const [wider, narrow = []] = [...groups].sort(([, one], [, other]) => other.length - one.length)[0] ?? []
    // What is left is a few tags for each cache, and there are many caches.
    if (wider === undefined || narrow.length < 2) {
      this.limit *= 2
      return
    }
    this.#isWidened = true
    for (const { tag } of narrow) this.#held.delete(tag)
    this.add(wider)
    this.tags.release(narrow, this.watcher)
  }
}
