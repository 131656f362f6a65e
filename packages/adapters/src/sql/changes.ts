import { ClosedError, type Tiercel, TiercelError } from 'tiercel'
import type { Write } from './dialect.js'

/** Past so many tags, a transaction invalidates whole tables. */
const MOST_TAGS = 2000
/** A server may commit a statement some time after its connection was lost. */
const INVALIDATE_AGAIN_AFTER = 5000

/** What one transaction has changed so far. */
export class Changes {
  #tags = new Set<string>()
  readonly #wide = new Set<string>()
  #isWidened = false

  constructor(
    private readonly tiercel: Tiercel,
    private readonly isStrong: boolean,
  ) {}

  get isEmpty(): boolean {
    return this.#tags.size === 0
  }

  add(tags: readonly string[], { wide }: Pick<Write<never, never>, 'wide'> = { wide: tags }): void {
    for (const tag of wide) this.#wide.add(tag)
    if (this.#isWidened) return
    for (const tag of tags) this.#tags.add(tag)
    this.#isWidened = this.#tags.size > MOST_TAGS
    if (this.#isWidened) this.#tags = this.#wide
  }

  /** Runs a statement that may commit the changes, under markers. It is not sent if they could not be invalidated. */
  async commit<T>(send: () => Promise<T>): Promise<T> {
    if (this.isEmpty) return send()
    let sending: Promise<T> | undefined
    // Another cache's being strong is no reason to stop the database's writes while Redis is away.
    const tolerate = (error: unknown): void => {
      if (this.isStrong || !(error instanceof TiercelError) || error instanceof ClosedError) throw error
    }
    await this.tiercel
      .invalidateAfter(async (changed) => {
        await changed.tag([...this.#tags]).catch(tolerate)
        sending = send()
        await sending.catch(() => {})
      })
      .catch(tolerate)
    return sending as Promise<T>
  }

  /** For changes whose transaction has ended in a way that no marker covered. */
  async invalidate(): Promise<void> {
    if (!this.isEmpty) await this.tiercel.invalidateTag([...this.#tags]).catch(() => {})
  }

  invalidateLater(): void {
    if (!this.isEmpty) setTimeout(() => this.invalidate(), INVALIDATE_AGAIN_AFTER).unref()
  }
}
