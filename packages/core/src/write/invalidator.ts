import type { Position } from '@tiercel/invalidation/internal'
import type { Delivery } from '../api/calls.js'
import type { RemovalCause } from '../api/policy.js'
import type { KeyId } from '../keys/key.js'
import { cacheTag, everyKeyTag, keyTag } from '../keys/tags.js'
import type { LocalState } from '../read/local-state.js'
import {
  type Change,
  type ChangeResult,
  type Offer,
  Operation,
  type Store,
  type TagMarker,
} from '../store/store.js'
import { type Lane, MOST_QUEUED, type Outbox } from './outbox.js'

interface Queued extends Pick<Change, 'version'> {
  /** Of a marker to remove. An earlier one is left to lapse. */
  readonly token: string | undefined
  readonly landed: readonly (() => void)[]
}

const KEYS_AT_ONCE = 4096
const FEW_KEYS = 100
const NOBODY: readonly never[] = []

function anyOf<T>(items: Iterable<T>): T {
  const all = [...items]
  return all[Math.floor(Math.random() * all.length)] as T
}

/** Removes one cache's entries everywhere. It is also that cache's lane in the outbox, for what Redis did not take. */
export class Invalidator implements Lane {
  readonly #queued = new Map<KeyId, Queued>()
  readonly #queuedTags = new Set<string>()
  /** The number of the latest queueing of a clear, or 0. */
  #clear = 0
  /**
   * By part, a key that did not fit in the queue while its server alone was away. They were broadcast, so their clear can
   * wait until it is back, and need not be repeated for each one.
   */
  readonly #overflow = new Map<number, KeyId>()
  #overflows = 0

  constructor(
    private readonly name: string,
    private readonly where: string,
    private readonly state: Pick<LocalState, 'drop' | 'dropAll' | 'history'>,
    private readonly store: Store,
    private readonly outbox: Outbox,
  ) {}

  get heard(): Position {
    return this.outbox.heard
  }

  change<T>(
    change: Change,
    cause: RemovalCause,
    confirmed: (result: ChangeResult) => T,
    failed: (error: unknown) => T,
    offer?: Offer,
  ): Promise<T> {
    this.state.history.sent(change.id, change.operation)
    return this.outbox.send(
      () => this.state.drop(change.id, cause),
      () => this.store.change(change, offer),
      confirmed,
      failed,
    )
  }

  invalidate(id: KeyId, version?: number, isForBoth?: boolean): Promise<Delivery> {
    const change = { operation: Operation.invalidate, id, token: undefined, version, isForBoth }
    return this.change(change, 'explicit', this.outbox.delivery, () => this.queue(change))
  }

  async invalidateMany(ids: readonly KeyId[], version?: number, isForBoth?: boolean): Promise<Delivery> {
    const end = this.outbox.begin()
    let delivery: Delivery = 'delivered'
    for (let start = 0; start < ids.length; start += KEYS_AT_ONCE) {
      const some = ids.slice(start, start + KEYS_AT_ONCE).map((id) => this.invalidate(id, version, isForBoth))
      if ((await Promise.all(some)).includes('queued')) delivery = 'queued'
    }
    end()
    return delivery
  }

  clear(marker?: TagMarker): Promise<Delivery> {
    this.state.history.sent(undefined, marker?.operation ?? Operation.invalidate)
    return this.outbox.send(
      () => this.state.dropAll('explicit'),
      () => this.store.clear(marker),
      this.outbox.delivery,
      () => this.#queueClear(),
    )
  }

  /** `landed` is never called if the key is swallowed by a clear: strong readers acknowledge none. */
  queue({ id, operation, token, version, wasBroadcast }: Change, landed?: () => void): Delivery {
    const earlier = this.#queued.get(id)
    if (earlier === undefined && this.#queued.size >= MOST_QUEUED) {
      if (this.#clear + this.#overflow.size === 0) this.outbox.overflowed('invalidations', this.where)
      if (!wasBroadcast) return this.#queueClear()
      this.#overflow.set(this.store.partOf(id), id)
      this.#overflows++
      return this.outbox.retry(this)
    }
    this.#queuedTags.add(keyTag(this.name, id))
    const waiting = earlier?.landed ?? NOBODY
    this.#queued.set(id, {
      version: version === undefined ? earlier?.version : Math.max(version, earlier?.version ?? version),
      token: operation === Operation.take ? earlier?.token : (token ?? earlier?.token),
      landed: landed === undefined ? waiting : [...waiting, landed],
    })
    return this.outbox.retry(this)
  }

  covers(id: KeyId): boolean {
    if (this.#clear !== 0 || this.outbox.coversEverything) return true
    if (this.#queued.size > 0 && this.#queued.has(id)) return true
    return this.#overflow.size > 0 && this.#overflow.has(this.store.partOf(id))
  }

  coversTags(tags: readonly string[]): boolean {
    return this.outbox.coversTags(tags)
  }

  coversTag(tag: string): boolean {
    if (tag === cacheTag(this.name)) return this.#clear + this.#overflow.size > 0
    return this.#queuedTags.has(tag) || (this.#queued.size > 0 && tag === everyKeyTag(this.name))
  }

  size(): number {
    return this.#queued.size + Math.sign(this.#clear + this.#overflow.size)
  }

  async deliver(): Promise<void> {
    // One key goes first, so that an outage is not met with thousands of requests each time.
    if (this.#clear === 0 && this.#overflow.size > 0)
      await this.store.change({ operation: Operation.invalidate, id: anyOf(this.#overflow.values()) })
    if (this.#clear + this.#overflow.size > 0) await this.#deliverClear()
    if (this.#queued.size > FEW_KEYS) await this.#deliverKey(anyOf(this.#queued))
    const results = await Promise.allSettled(Array.from(this.#queued, (item) => this.#deliverKey(item)))
    for (const result of results) if (result.status === 'rejected') throw result.reason
  }

  async #deliverClear(): Promise<void> {
    const [clear, overflows] = [this.#clear, this.#overflows]
    await this.store.clear()
    if (this.#clear === clear) this.#clear = 0
    if (this.#overflows === overflows) this.#overflow.clear()
  }

  #queueClear(): Delivery {
    this.#clear++
    return this.outbox.retry(this)
  }

  async #deliverKey([id, queued]: [KeyId, Queued]): Promise<void> {
    const { token, version } = queued
    if (token !== undefined) await this.store.change({ operation: Operation.unmark, id, token })
    await this.store.change({ operation: Operation.invalidate, id, version })
    // If it was queued again meanwhile, this delivery may have come before that write.
    if (this.#queued.get(id) === queued && this.#queued.delete(id))
      this.#queuedTags.delete(keyTag(this.name, id))
    for (const landed of queued.landed) landed()
  }
}
