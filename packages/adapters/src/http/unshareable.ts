import type { Outcome } from './recording.js'

const MOST_KEYS = 1000
/** After so many responses in a row that could not be shared, a key's next is not expected to be. */
const STREAK = 3
/** After so many such keys in a row, nor is a new key's. */
const STREAK_OF_KEYS = 32

/**
 * The keys whose responses keep being passed through. Their requests go straight to the handler, and wait neither for
 * each other, nor for Redis, nor for a place among the loads, until one gets a response that could have been shared.
 */
export class UnshareableKeys {
  readonly #streaks = new Map<string, number>()
  #keysInARow = 0

  has(key: string): boolean {
    return this.#streaks.size > 0 && (this.#streaks.get(key) ?? 0) >= STREAK
  }

  get isEveryKey(): boolean {
    return this.#keysInARow >= STREAK_OF_KEYS
  }

  noteHit(): void {
    this.#keysInARow = 0
  }

  /** A failure does not count: a source that comes back should get one request, and not all at once. */
  note(key: string, outcome: Outcome, status: number): void {
    if (outcome === 'abandoned') return
    const streaks = this.#streaks
    const streak = streaks.get(key) ?? 0
    streaks.delete(key)
    if (typeof outcome !== 'string') this.#keysInARow = 0
    if (outcome !== 'unshareable') return
    // Any client can ask for pages that do not exist, which says nothing of those that do.
    if (streak === 0 && status < 300) this.#keysInARow++
    streaks.set(key, streak + 1)
    const [oldest = key] = streaks.keys()
    if (streaks.size > MOST_KEYS) streaks.delete(oldest)
  }
}
