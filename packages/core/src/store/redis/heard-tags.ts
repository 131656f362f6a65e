import type { KeyId } from '../../keys/key.js'
import { isUnrecordedTag, tagsOfKeys, unrecordedTag } from '../../keys/tags.js'
import type { Ticks } from './home.js'

/** A megabyte. As in a Bloom filter, each tag has several, and tags that share them can only cause a needless look in Redis. */
const SLOTS = 2 ** 17
const SLOTS_EACH = 3

/** FNV-1a. */
function hashOf(tag: string): number {
  let hash = 0x811c9dc5
  for (let i = 0; i < tag.length; i++) hash = Math.imul(hash ^ tag.charCodeAt(i), 0x01000193)
  return hash
}

function slotOf(hash: number, index: number): number {
  return (hash + index * ((hash >>> 15) | 1)) & (SLOTS - 1)
}

/**
 * The ticks of the tags that the bus and this instance's own changes have invalidated, so that an entry from Redis can
 * be judged without a second round trip. It keeps none until an entry with tags has been met.
 */
export class HeardTags {
  #ticks: Float64Array | undefined
  /** Invalidations of tags after this tick are all here. */
  #since = 0
  /** The same for the keys of each cache that entries depend on, by its tag for unrecorded keys. */
  readonly #keysSince = new Map<string, number>()

  constructor(private readonly known: Pick<Ticks, 'tick' | 'tagTick'>) {}

  /** Begins to keep what concerns an entry with these tags. Gives the tick since which all of that is kept. */
  follow(tags: readonly string[]): number {
    if (this.#ticks === undefined) [this.#ticks, this.#since] = [new Float64Array(SLOTS), this.known.tagTick]
    let since = this.#since
    for (const tag of tags) {
      if (!isUnrecordedTag(tag)) continue
      if (!this.#keysSince.has(tag)) this.#keysSince.set(tag, this.known.tick)
      since = Math.max(since, this.#keysSince.get(tag) as number)
    }
    return since
  }

  /** Whether it is known that none of the tags was invalidated after `stamp`, as far as the bus has been heard. */
  stand(tags: readonly string[], stamp: number): boolean {
    if (stamp < this.follow(tags)) return false
    const ticks = this.#ticks as Float64Array
    for (const tag of tags) {
      const hash = hashOf(tag)
      let later = 0
      while (later < SLOTS_EACH && (ticks[slotOf(hash, later)] as number) > stamp) later++
      if (later === SLOTS_EACH) return false
    }
    return true
  }

  add(tags: readonly string[], tick: number): void {
    const ticks = this.#ticks
    if (ticks === undefined) return
    for (const tag of tags) {
      const hash = hashOf(tag)
      for (let index = 0; index < SLOTS_EACH; index++) {
        const slot = slotOf(hash, index)
        ticks[slot] = Math.max(ticks[slot] as number, tick)
      }
    }
  }

  addKeys(cache: string, ids: readonly KeyId[], tick: number): void {
    if (this.#keysSince.size > 0 && this.#keysSince.has(unrecordedTag(cache)))
      this.add(tagsOfKeys(cache, ids), tick)
  }

  /** Invalidations may have been missed, up to the latest tick that is known. */
  forget(): void {
    this.#ticks?.fill(0)
    this.#since = this.known.tick
    this.#keysSince.clear()
  }
}
