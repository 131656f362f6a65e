import type { Outcome } from './recording.js'

const MOST_KEYS = 1000
/** After so many responses in a row that could not be shared, the next is not expected to be. */
const STREAK = 3

/**
 * The keys whose responses keep being passed through. Their requests go straight to the handler, and wait neither for
 * each other nor for Redis, until one gets a response that could have been shared.
 */
export class UnshareableKeys {
  readonly #streaks = new Map<string, number>()

  has(key: string): boolean {
    return this.#streaks.size > 0 && (this.#streaks.get(key) ?? 0) >= STREAK
  }

  /** A failure does not count: a source that comes back should get one request, and not all at once. */
  note(key: string, outcome: Outcome): void {
    if (outcome === 'abandoned') return
    const streaks = this.#streaks
    const streak = streaks.get(key) ?? 0
    streaks.delete(key)
    if (outcome !== 'unshareable') return
    streaks.set(key, streak + 1)
    const [oldest = key] = streaks.keys()
    if (streaks.size > MOST_KEYS) streaks.delete(oldest)
  }
}
