import { createBoundedMap } from '../../local/eviction/create.js'
import type { Access, Operation } from './access.js'

interface History {
  readonly weight: number
  /** Until when the logged cache has the key, unless it evicts it. */
  heldUntil: number
  readAt: number
  missedAt: number
  /** The recent misses that no set has answered yet. */
  misses: number
}

/** How long after its miss a fill may come. */
const LONGEST_LOAD_MS = 5000
const MOST_KEYS = 1_000_000
const NEVER = Number.NEGATIVE_INFINITY

/** Tells a cache's fills from its writes. Its trace seldom says which reads missed, so this follows what it held. */
export class Fills {
  /** Sets that were taken for writes, but are fills if the logged cache had evicted the key. */
  doubtful = 0
  readonly #keys = createBoundedMap<History>({ eviction: 'lru', maxSize: MOST_KEYS, onEvict() {} })

  /** Takes note of an access, and says whether it is a fill. */
  note(id: string, operation: Operation, now: number, life: Access['life']): boolean {
    const key = this.#history(id)
    const kept = life === 'unchanged' && now < key.heldUntil ? key.heldUntil : Number.POSITIVE_INFINITY
    const end = typeof life === 'number' ? now + life : kept
    if (operation === 'write') key.heldUntil = NEVER
    else if (operation === 'expire') key.heldUntil = end
    else if (operation === 'set') {
      const isFill = key.misses > 0 && now - key.missedAt <= LONGEST_LOAD_MS
      if (isFill) key.misses--
      else if (now - key.readAt <= LONGEST_LOAD_MS) this.doubtful++
      key.heldUntil = end
      key.readAt = NEVER
      return isFill
    } else if (operation === 'hit') key.misses = 0
    else if (operation === 'read' && now < key.heldUntil) key.readAt = now
    else {
      key.misses = now - key.missedAt <= LONGEST_LOAD_MS ? key.misses + 1 : 1
      key.missedAt = now
    }
    return false
  }

  #history(id: string): History {
    let history = this.#keys.get(id)
    if (history === undefined) {
      history = { weight: 1, heldUntil: NEVER, readAt: NEVER, missedAt: NEVER, misses: 0 }
      this.#keys.set(id, history)
    }
    return history
  }
}
