import { EventEmitter } from 'node:events'
import { LRUCache } from 'lru-cache'
import type { Clock } from '../api/instance.js'
import type { KeyId } from '../keys/key.js'
import { cacheTag, isUsersTag } from '../keys/tags.js'
import { nextSequence } from '../runtime/clock.js'
import { ignore } from '../runtime/reporter.js'
import { Lease, type Stamp } from './lease.js'
import { RecentTags } from './recent-tags.js'
import type { EntryContents } from './record.js'
import type { SharedSettings } from './settings.js'
import {
  type Change,
  type ChangeResult,
  type ClaimResult,
  type FillResult,
  FLOOR_MS,
  type Fleet,
  MISSING,
  Operation,
  type ReadRequest,
  type Store,
  type StoreListener,
  type StoreOptions,
} from './store.js'

/** What Redis keeps in a record besides its entries; see redis/scripts/guard.ts. */
class Guard {
  holdUntil = Number.NEGATIVE_INFINITY
  floor: Version | undefined
  readonly writers = new Set<string | undefined>()
  sole: string | undefined
  /** Of the latest `take` or `handOver`, until anything else touches the key. */
  lease: string | undefined

  isSpent(now: number): boolean {
    return (
      !this.lease &&
      this.writers.size === 0 &&
      this.holdUntil <= now &&
      versionAt(this.floor, now) === undefined
    )
  }
}

interface Version {
  readonly version: number
  readonly until: number
}

interface TagInvalidation {
  readonly tick: number
  readonly at: number
}

const FEW_GUARDS = 1000
const MOST_VERSIONS = 100_000

/** The fleet of an instance without Redis: nobody to tell, and nothing to miss. */
export class MemoryFleet implements Fleet {
  readonly events: Fleet['events'] = new EventEmitter()
  readonly isUnconfirmed = false
  readonly heard = { epoch: 0, tick: 0 }
  readonly strong = 0
  readonly recent = new RecentTags<TagInvalidation>({ tick: 0, at: Number.NEGATIVE_INFINITY })
  readonly #stores: Store[] = []

  constructor(readonly clock: Clock) {}

  get stamp(): Stamp {
    return { server: 0, epoch: 0, gaps: 0, tick: this.recent.latest.tick }
  }

  openStore(listener: StoreListener, options: StoreOptions): Store {
    listener.heard(Number.POSITIVE_INFINITY)
    const store = new MemoryStore(this, listener, options)
    this.#stores.push(store)
    return store
  }

  async invalidateTags(tags: readonly string[]): Promise<void> {
    this.recent.add(tags, { tick: this.recent.latest.tick + 1, at: this.clock.now() })
  }

  async newEpoch(): Promise<void> {
    await Promise.all(this.#stores.map((store) => store.clear()))
  }

  async close(): Promise<void> {}
}

/** Keeps no entries, only guards. Loads are fenced by their registration, so every claim is granted. */
class MemoryStore implements Store {
  readonly keepsEntries = false
  readonly roundTrip = 0
  readonly isWrittenBehind = false
  readonly isTaggedElsewhere = false
  readonly sequence = nextSequence
  readonly settings: SharedSettings
  readonly #guards = new Map<KeyId, Guard>()
  /** The version of each entry, which Redis would read from the entry itself. */
  readonly #versions = new LRUCache<KeyId, Version>({ maxSize: MOST_VERSIONS, sizeCalculation: () => 1 })
  readonly #tag: readonly string[]
  /** Spent guards are swept out when there are this many. */
  #crowded = FEW_GUARDS

  constructor(
    private readonly fleet: MemoryFleet,
    private readonly listener: StoreListener,
    private readonly options: StoreOptions,
  ) {
    this.settings = options.settings
    this.#tag = [cacheTag(options.cache)]
  }

  async *ids(): AsyncIterableIterator<string> {}

  wake(): void {}

  partOf(): number {
    return 0
  }

  read(request: ReadRequest): void {
    request.answer(MISSING)
  }

  tagsHold(): true {
    return true
  }

  async claim(id: KeyId): Promise<ClaimResult> {
    const now = this.fleet.clock.now()
    const lease = new Lease(id, '', '', this.fleet.stamp, 0, now)
    const guard = this.#guards.get(id)
    this.#holdOff(lease, this.#tag)
    if (guard !== undefined) lease.holdOff(guard.holdUntil)
    if (versionAt(guard?.floor, now) !== undefined) lease.recentlyWritten = true
    return { kind: 'granted', lease }
  }

  async awaitLease(): Promise<undefined> {}

  async fill(lease: Lease, { version, metadata, keepUntil }: EntryContents): Promise<FillResult> {
    const { id, token } = lease
    const guard = this.#guards.get(id)
    if (token !== '' && guard?.lease !== token) return 'leaseGone'
    this.release(lease)
    if (metadata.tags.length > 0) this.#holdOff(lease, metadata.tags.filter(isUsersTag))
    if (!this.options.versioned) return 'stored'
    const now = this.fleet.clock.now()
    // "No such row" has no version. It may replace an entry, but not pass a floor.
    if (version === undefined ? versionAt(guard?.floor, now) !== undefined : version < this.#newest(id, now))
      return 'tooOld'
    this.#versions.set(
      id,
      version === undefined ? version : { version, until: Math.min(keepUntil, lease.holdUntil) },
    )
    return 'stored'
  }

  release({ id, token }: Lease): void {
    const guard = this.#guards.get(id)
    if (guard?.lease === token) guard.lease = undefined
  }

  sustain(): () => void {
    return ignore
  }

  isCurrent({ tick }: Stamp, tags: readonly string[]): boolean {
    return this.fleet.recent.latestOf([...this.#tag, ...tags]).tick <= tick
  }

  mayHoldOff(): boolean {
    return this.fleet.recent.latest.at + this.settings.doubleDelete > this.fleet.clock.now()
  }

  async change({ operation, id, token, version }: Change): Promise<ChangeResult> {
    const { stamp, clock } = this.fleet
    if (this.settings.filter > 0) void this.options.admit([id])
    if (operation === Operation.notify) return { stamp }
    const now = clock.now()
    const guard = this.#guards.get(id) ?? new Guard()
    if (version !== undefined) {
      const newest = this.#newest(id, now)
      if (operation === Operation.take && version < newest) return { stamp }
      guard.floor = { version: Math.max(version, newest), until: now + FLOOR_MS }
    }
    if (this.options.versioned) this.#versions.delete(id)
    guard.writers.delete(token)
    const alone = guard.writers.size === 0
    const isLeased =
      operation === Operation.take ? alone : operation === Operation.handOver && guard.sole === token
    guard.lease = isLeased ? token : undefined
    guard.sole = operation === Operation.mark && alone ? token : undefined
    if (operation === Operation.mark) guard.writers.add(token)
    if (this.settings.doubleDelete > 0) guard.holdUntil = now + this.settings.doubleDelete
    if (this.#guards.set(id, guard).size > this.#crowded) {
      for (const [other, its] of this.#guards) if (its.isSpent(now)) this.#guards.delete(other)
      this.#crowded = 2 * this.#guards.size + FEW_GUARDS
    }
    return { stamp, lease: guard.lease === undefined ? undefined : new Lease(id, '', guard.lease, stamp, 0) }
  }

  clear(): Promise<void> {
    this.listener.dropAll('explicit')
    return this.fleet.invalidateTags(this.#tag)
  }

  async generation(): Promise<string> {
    return String(this.fleet.recent.latestOf(this.#tag).tick)
  }

  #holdOff(lease: Lease, tags: readonly string[]): void {
    const { doubleDelete } = this.settings
    if (doubleDelete > 0) lease.holdOff(this.fleet.recent.latestOf(tags).at + doubleDelete)
  }

  /** The highest version that is known of the key. */
  #newest(id: KeyId, now: number): number {
    const known = [this.#guards.get(id)?.floor, this.#versions.peek(id)]
    return Math.max(...known.flatMap((each) => versionAt(each, now) ?? []))
  }
}

function versionAt(known: Version | undefined, now: number): number | undefined {
  return known !== undefined && known.until > now ? known.version : undefined
}
