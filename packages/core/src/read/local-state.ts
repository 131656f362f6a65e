import { ClosedError } from '../api/errors.js'
import type { Mode, RemovalCause } from '../api/policy.js'
import type { Counts } from '../api/stats.js'
import { Caller } from '../dependencies/caller.js'
import type { Party } from '../dependencies/parties.js'
import type { KeyId } from '../keys/key.js'
import { cacheTag, tagsOfKeys, unrecordedTag } from '../keys/tags.js'
import type { History } from '../local/history.js'
import type { LocalTier } from '../local/local-tier.js'
import type { Trust } from '../local/trust.js'
import { ShortLivedMap } from '../runtime/short-lived.js'
import type { StoreListener } from '../store/store.js'
import { type Interruptible, RunningLoads } from './running-loads.js'

/** All that one cache holds in this process, and that an invalidation must reach: local entries, running loads, and what was built from them. */
export class LocalState<L extends Interruptible = Interruptible> implements StoreListener {
  /** Set once a loader of this instance has read the cache. */
  isFollowed = false
  mode: Mode = 'normal'
  isClosed = false
  /** Hears of each change of mode, and of the closing, before anything is dropped. */
  onMode: (() => void) | undefined
  readonly running = new RunningLoads<L>()

  /** In bypass and once closed, nothing is read from either tier, or stored in them. */
  #isOn = true
  readonly #counted = new ShortLivedMap<KeyId, { drops: number; users: number }>()
  #dropsOfAll = 0
  #hits = 0
  #endBypass: (() => void) | undefined

  constructor(
    readonly local: LocalTier,
    readonly trust: Trust,
    readonly history: History,
    private readonly counts: Pick<Counts, 'localHits'>,
    private readonly cache: Pick<Party, 'name' | 'tags'> & { readonly mode: Mode },
  ) {
    this.obey(undefined)
  }

  checkOpen(): void {
    if (this.isClosed) throw new ClosedError()
  }

  /** During this instance's own write of a key, nothing is kept, so that the writer reads what it has written. */
  mayKeep(id: KeyId): boolean {
    return this.#isOn && !this.running.writing.has(id)
  }

  /** A load that the write function itself starts may see uncommitted rows. */
  mayShare(id: KeyId): boolean {
    return this.mayKeep(id) || (this.#isOn && !Caller.current()?.isInsideWrite)
  }

  /** Until the returned function is called, nothing is kept of the key or of what is built from it. */
  beginWrite(id: KeyId): () => void {
    const { name, tags } = this.cache
    const ends = [
      this.running.writing.begin(id),
      ...tagsOfKeys(name, [id]).map((tag) => tags.writing.begin(tag)),
    ]
    return () => {
      for (const end of ends) end()
    }
  }

  /** Counts the drops of a key, until the returned function is called for that count. */
  countDrops(id: KeyId): () => number {
    const counted = this.#counted.get(id) ?? { drops: 0, users: 0 }
    const before = counted.drops + this.#dropsOfAll
    if (counted.users++ === 0) this.#counted.set(id, counted)
    return () => {
      if (--counted.users === 0) this.#counted.delete(id)
      return counted.drops + this.#dropsOfAll - before
    }
  }

  drop(id: KeyId, cause: RemovalCause): void {
    const counted = this.#counted.size === 0 ? undefined : this.#counted.get(id)
    if (counted !== undefined) counted.drops++
    this.local.remove(id, cause)
    this.running.delete(id)
    this.dropDependents(id, cause)
  }

  /** Ends what was built from the key. */
  dropDependents(id: KeyId, cause: RemovalCause): void {
    this.cache.tags.invalidateKeys(this.cache.name, [id], cause === 'remote' ? cause : 'explicit')
  }

  dropAll(cause: RemovalCause): void {
    this.#dropsOfAll++
    this.local.clear(cause)
    for (const load of this.running.values()) load.abandon()
    this.#endDependents(cause === 'remote' ? cause : 'explicit')
  }

  gap(): void {
    this.#dropsOfAll++
    if (this.local.size > 0) this.history.noteGap()
    this.local.clear('remote')
    for (const load of this.running.values()) load.noticeGap()
    // A cache's first sync is a gap too, and nothing has been built from its local entries by then.
    if (this.isFollowed) this.#endDependents('remote')
  }

  heard(sentAt: number): void {
    this.trust.heard(sentAt)
  }

  wasRead(): boolean {
    const before = this.#hits
    this.#hits = this.counts.localHits
    return this.#hits !== before
  }

  obey(mode: Mode = this.cache.mode): void {
    if (this.isClosed || mode === this.mode) return
    this.mode = mode
    this.#isOn = mode !== 'bypass'
    this.#endBypass?.()
    this.#endBypass = this.#isOn ? undefined : this.cache.tags.writing.begin(unrecordedTag(this.cache.name))
    this.onMode?.()
    if (!this.#isOn) this.dropAll('explicit')
  }

  close(): void {
    this.isClosed = true
    this.#isOn = false
    this.onMode?.()
    this.dropAll('explicit')
  }

  #endDependents(cause: 'explicit' | 'remote'): void {
    this.cache.tags.invalidate([cacheTag(this.cache.name)], cause)
  }
}
