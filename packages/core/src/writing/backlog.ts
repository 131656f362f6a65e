import type { KeyId } from '../keys/key.js'
import type { Undelivered } from '../loading/parts.js'
import { Operation } from '../remote/scripts/change.js'
import type { Change, Tier } from '../remote/tier.js'
import { type Lane, MOST_QUEUED, type Outbox } from './outbox.js'

interface Queued {
  readonly version: number | undefined
  /** Of a marker to remove. An earlier one is left to lapse. */
  readonly token: string | undefined
  readonly delivered: readonly (() => void)[]
}

const FEW_KEYS = 100
const NOBODY: readonly never[] = []

/** One cache's lane in the outbox. */
export class Backlog implements Lane, Undelivered {
  readonly #where: string
  readonly #outbox: Outbox
  readonly #tier: Tier
  readonly #keys = new Map<KeyId, Queued>()
  /** The number of the latest queueing of a clear, or 0. */
  #clear = 0

  constructor(where: string, outbox: Outbox, tier: Tier) {
    this.#where = where
    this.#outbox = outbox
    this.#tier = tier
  }

  get size(): number {
    return this.#keys.size + Math.sign(this.#clear)
  }

  covers(id: KeyId): boolean {
    return this.#clear !== 0 || this.#outbox.coversEverything || (this.#keys.size > 0 && this.#keys.has(id))
  }

  coversTags(tags: readonly string[]): boolean {
    return this.#outbox.coversTags(tags)
  }

  /** `delivered` is never called if the key is swallowed by a clear: strong readers acknowledge none. */
  queue({ id, operation, token, version }: Change, delivered?: () => void): void {
    const earlier = this.#keys.get(id)
    if (earlier === undefined && this.#keys.size >= MOST_QUEUED) {
      if (this.#clear === 0) this.#outbox.overflowed('invalidations', this.#where)
      this.queueClear()
      return
    }
    const waiting = earlier?.delivered ?? NOBODY
    this.#keys.set(id, {
      version: version === undefined ? earlier?.version : Math.max(version, earlier?.version ?? version),
      token: operation === Operation.take ? earlier?.token : (token ?? earlier?.token),
      delivered: delivered === undefined ? waiting : [...waiting, delivered],
    })
    this.#outbox.retry(this)
  }

  queueClear(): void {
    this.#clear++
    this.#outbox.retry(this)
  }

  async deliver(): Promise<void> {
    const clear = this.#clear
    if (clear !== 0) {
      await this.#tier.clear()
      if (this.#clear === clear) this.#clear = 0
    }
    // One key goes first, so that an outage is not met with thousands of requests each time.
    if (this.#keys.size > FEW_KEYS) {
      await this.#deliverKey([...this.#keys][Math.floor(Math.random() * this.#keys.size)] as [KeyId, Queued])
    }
    const results = await Promise.allSettled(Array.from(this.#keys, (item) => this.#deliverKey(item)))
    for (const result of results) if (result.status === 'rejected') throw result.reason
  }

  async #deliverKey([id, queued]: [KeyId, Queued]): Promise<void> {
    const { token, version } = queued
    if (token !== undefined) await this.#tier.change({ operation: Operation.unmark, id, token })
    await this.#tier.change({ operation: Operation.invalidate, id, version })
    // If it was queued again meanwhile, this delivery may have come before that write.
    if (this.#keys.get(id) === queued) this.#keys.delete(id)
    for (const delivered of queued.delivered) delivered()
  }
}
