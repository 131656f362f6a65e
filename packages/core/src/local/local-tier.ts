import type { Clock } from '../api/instance.js'
import type { RemovalCause, ResolvedPolicy } from '../api/policy.js'
import type { Counts } from '../api/stats.js'
import type { KeyId } from '../keys/key.js'
import type { LocalEntry } from './entry.js'
import type { BoundedMap } from './eviction/bounds.js'
import { createBoundedMap } from './eviction/create.js'
import { HotKeys } from './hot-keys.js'
import type { MemoryBudget } from './memory.js'
import { Sweeper, visitInTurns } from './sweeper.js'
import type { LocalTags } from './tags.js'

export interface LocalOptions extends Pick<ResolvedPolicy, 'eviction' | 'maxSize' | 'maxWeight'> {
  /** Keeps "no such row" in a small store of its own, so that made-up keys cannot push real ones out. */
  readonly absentApart: boolean
  readonly clock: Clock
  readonly counts: Counts
  readonly tags: LocalTags
  readonly memory: MemoryBudget
  readonly removed: ((entry: LocalEntry, cause: RemovalCause) => void) | undefined
}

const MOST_ABSENT = 10_000
/** Stands in until the first entry, so that a cache which holds nothing takes no room. */
const EMPTY = createBoundedMap<LocalEntry>({ eviction: 'lru', maxSize: 1, onEvict() {} })

/** One cache's entries in process memory. It stores and removes; whether an entry may be used is the reader's question. */
export class LocalTier {
  readonly hotKeys = new HotKeys()
  /** About how much memory its entries take. */
  bytes = 0
  readonly #sweeper: Sweeper<LocalEntry>
  #store = EMPTY
  #absent: BoundedMap<LocalEntry> | undefined

  constructor(private readonly options: LocalOptions) {
    this.#sweeper = new Sweeper(
      options.clock,
      () => [...this.entries()],
      (entry, now) => this.#sweep(entry, now),
    )
  }

  get size(): number {
    return this.#store.size + (this.#absent?.size ?? 0)
  }

  get(id: KeyId): LocalEntry | undefined {
    return this.#store.get(id) ?? this.#absent?.get(id)
  }

  peek(id: KeyId): LocalEntry | undefined {
    return this.#store.peek(id) ?? this.#absent?.peek(id)
  }

  /** An entry that may still stand in for a failed load, if not be returned. */
  peekUnended(id: KeyId): LocalEntry | undefined {
    const entry = this.peek(id)
    return entry === undefined || this.removeIfEnded(entry, this.options.clock.now()) ? undefined : entry
  }

  *entries(): Iterable<LocalEntry> {
    yield* this.#store.values()
    yield* this.#absent?.values() ?? []
  }

  put(entry: LocalEntry): void {
    const { maxSize, absentApart, tags, memory } = this.options
    if (maxSize === 0) {
      this.hotKeys.add(entry)
      return
    }
    const { id, details } = entry
    if (details !== undefined && entry.tags.length > 0) details.held = entry.tags.map((tag) => tags.hold(tag))
    this.remove(id, 'replaced')
    this.#sweeper.expect(entry.until)
    this.#occupy(entry.bytes)
    // It would push out everything else first.
    if (entry.bytes > memory.limit) this.#evicted(entry)
    else if (absentApart && entry.isAbsent) {
      this.#absent ??= this.#open(Math.min(maxSize, MOST_ABSENT))
      this.#absent.set(id, entry)
    } else {
      if (this.#store === EMPTY) this.#store = this.#open(maxSize)
      this.#store.set(id, entry)
    }
    memory.enforce()
  }

  /** No read may have it until `confirm`. */
  putUnconfirmed(entry: LocalEntry): void {
    entry.isUnconfirmed = true
    this.put(entry)
  }

  confirm(entry: LocalEntry, isKept: boolean): void {
    entry.isUnconfirmed = false
    if (!isKept && this.peek(entry.id) === entry) this.remove(entry.id, 'remote')
  }

  /** Removes one entry, to make room. */
  evict(): void {
    ;(this.#absent?.size ? this.#absent : this.#store).evict()
  }

  remove(id: KeyId, cause: RemovalCause): void {
    const entry = this.#store.delete(id) ?? this.#absent?.delete(id)
    if (entry === undefined) return
    this.#occupy(-entry.bytes)
    this.#left(entry, cause)
  }

  /** Takes constant time: the old entries are seen off afterwards. */
  clear(cause: RemovalCause): void {
    this.#sweeper.stop()
    if (this.size === 0) return
    const stores = [this.#store, this.#absent]
    this.#store = EMPTY
    this.#absent = undefined
    this.#occupy(-this.bytes)
    for (const store of stores) visitInTurns(store?.values() ?? [], (entry) => this.#left(entry, cause))
  }

  /** Removes an entry that has no further use, and says whether it did. */
  removeIfEnded(entry: LocalEntry, now: number): boolean {
    const cause = entry.invalidatedTag?.invalidatedBy
    if (cause === undefined && (now < entry.until || now < (entry.details?.keepUntil ?? now))) return false
    this.remove(entry.id, cause ?? 'expired')
    return true
  }

  #open(maxSize: number): BoundedMap<LocalEntry> {
    const { eviction, maxWeight } = this.options
    return createBoundedMap({ eviction, maxSize, maxWeight, onEvict: (entry) => this.#evicted(entry) })
  }

  #occupy(bytes: number): void {
    this.bytes += bytes
    this.options.memory.note(this, bytes)
  }

  #evicted(entry: LocalEntry): void {
    this.options.counts.evictions++
    this.#occupy(-entry.bytes)
    this.#left(entry, 'size')
  }

  #left(entry: LocalEntry, cause: RemovalCause): void {
    if (entry.details !== undefined) this.options.tags.release(entry.details.held)
    // A key that was read once and then pushed out is not hot, and to note it would slow every Redis hit.
    if (entry.hits > (cause === 'size' ? 1 : 0)) this.hotKeys.add(entry)
    this.options.removed?.(entry, cause)
  }

  #sweep(entry: LocalEntry, now: number): void {
    if (this.peek(entry.id) !== entry || this.removeIfEnded(entry, now)) return
    this.#sweeper.expect(Math.max(entry.until, entry.details?.keepUntil ?? entry.until))
  }
}
