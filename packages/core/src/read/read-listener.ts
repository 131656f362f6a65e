import type { Counts } from '../api/stats.js'
import type { KeyId } from '../keys/key.js'
import type { LocalEntry } from '../local/entry.js'
import type { Waiter } from './waiters.js'

/** Samples a cache's reads. */
export interface ReadListener {
  /** `hit` is called only for an entry whose `hash` is below this. */
  readonly threshold: number
  /** Gives it the counts of all hits, which are kept anyway. */
  countHitsOf(counts: Counts): void
  hit(entry: LocalEntry, now: number): void
  /** Any read that the local tier did not answer. */
  missed(): void
  /** Gives the waiter for a read that starts a load. `kind` is what the read is, unless Redis answers it. */
  follow(id: KeyId, waiter: Waiter, kind: 'loaded' | 'lookup' | 'bypassed'): Waiter
  /** A value is being stored that no read has asked for. */
  stored(id: KeyId): void
  /** A read has found that a tag of the key's entry was invalidated. */
  ended(id: KeyId): void
}
