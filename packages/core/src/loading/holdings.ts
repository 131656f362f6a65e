import type { KeyId } from '../keys/key.js'
import type { LocalEntry } from '../local/entry.js'
import type { LocalTier, RemovalCause } from '../local/local-tier.js'
import type { TagCells } from '../local/tag-cells.js'
import type { Trust } from '../local/trust.js'
import type { Lease, Member } from '../remote/tier.js'
import { ShortLivedMap, ShortLivedSet } from '../time/short-lived.js'
import type { Load } from './load.js'

/** All that one cache holds in memory and that an invalidation must reach: local entries and running loads. */
export class Holdings implements Member {
  readonly local: LocalTier
  readonly trust: Trust
  readonly #cells: TagCells
  readonly #release: (lease: Lease) => void
  readonly #running = new ShortLivedMap<KeyId, Load>()
  /** Also those that are no longer registered. */
  readonly #leased = new ShortLivedSet<Load>()
  /** How many writes this instance is making to each key. */
  readonly #writing = new Map<KeyId, number>()

  constructor(local: LocalTier, trust: Trust, cells: TagCells, release: (lease: Lease) => void) {
    this.local = local
    this.trust = trust
    this.#cells = cells
    this.#release = release
  }

  running(id: KeyId): Load | undefined {
    return this.#running.get(id)
  }

  register(load: Load, displaced: Load | undefined): void {
    if (displaced !== undefined) displaced.isRegistered = false
    this.#running.set(load.id, load)
    load.isRegistered = true
  }

  unregister(load: Load): void {
    if (!load.isRegistered) return
    load.isRegistered = false
    this.#running.delete(load.id)
  }

  /** Its result is known to be invalid, so nobody should wait for its lease. */
  doom(load: Load): void {
    this.unregister(load)
    this.giveUpLease(load)
  }

  grant(load: Load, lease: Lease): void {
    load.lease = lease
    this.#leased.add(load)
  }

  /** The load's lease, which the caller must now fill or release. */
  takeLease(load: Load): Lease | undefined {
    return load.lease !== undefined && this.#leased.delete(load) ? load.lease : undefined
  }

  giveUpLease(load: Load): void {
    const lease = this.takeLease(load)
    if (lease !== undefined) this.#release(lease)
  }

  /** Replaces the tags whose invalidation concerns the load. */
  watch(load: Load, tags: readonly string[]): void {
    if (load.cells !== undefined) this.#cells.release(load.cells, load)
    load.cells = tags.length === 0 ? undefined : this.#cells.hold(tags, load)
  }

  /** Ends a load. Its entry is kept only if no invalidation has come since it was registered. */
  finish(load: Load, entry: LocalEntry | undefined): void {
    if (entry !== undefined) {
      if (load.isRegistered) this.local.put(entry)
      else this.local.hotKeys.add(entry)
    }
    this.doom(load)
    load.leaveWave()
    if (load.cells !== undefined) this.watch(load, [])
    if (load.softTimer !== undefined) clearTimeout(load.softTimer)
  }

  isBeingWritten(id: KeyId): boolean {
    return this.#writing.size > 0 && this.#writing.has(id)
  }

  countWriter(id: KeyId, change: 1 | -1): void {
    const writers = (this.#writing.get(id) ?? 0) + change
    if (writers === 0) this.#writing.delete(id)
    else this.#writing.set(id, writers)
  }

  drop(id: KeyId, cause: RemovalCause): void {
    this.local.remove(id, cause)
    const load = this.#running.get(id)
    if (load !== undefined) this.unregister(load)
  }

  dropAll(cause: RemovalCause): void {
    this.local.clear(cause)
    for (const load of this.#running.values()) this.unregister(load)
    for (const load of this.#leased.values()) this.giveUpLease(load)
  }

  gap(): void {
    this.local.clear('remote')
    for (const load of this.#running.values()) {
      load.standby = undefined
      if (load.startedAt !== Number.POSITIVE_INFINITY) this.unregister(load)
    }
  }

  close(): void {
    this.dropAll('explicit')
    this.local.close()
  }

  heard(sentAt: number): void {
    this.trust.heard(sentAt)
  }
}
