import { splitId } from '../keys/address.js'
import type { KeyId } from '../keys/key.js'
import { ANY_TAG, cacheTag, keyTag, MOST_TAGS, NO_TAGS, unrecordedTag } from '../keys/tags.js'
import type { LocalEntry } from '../local/entry.js'
import type { TagWatcher } from '../local/tags.js'
import { FollowedTags } from './followed-tags.js'
import { Horizon } from './horizon.js'
import { type InnerLoad, type OuterLoad, type Party, STANDINGS, type Standing } from './parties.js'
import { leaksTenant } from './tenants.js'

/*
 * A derived entry is one whose loader read other entries. It carries a tag for each inner key, the two tags that end
 * all of an inner cache's keys, and every tag of the inner entries, so any depth is checked in one step. It ends no
 * later than any inner value, and is trusted no further than the oldest.
 *
 * A tag is watched from the moment that its value is handed to the loader. Until then the inner load hears of
 * invalidations, and closes the horizon of the outer one, so that nobody joins that.
 */

/** Each entry of a batch carries what the whole batch read, so together they may carry this many tags. */
const MOST_IN_BATCH = 50_000

/** A read whose answer the loader has not had yet. */
export interface AwaitedRead {
  readonly cache: Party
  readonly load: InnerLoad<Dependencies>
}

/** What one call of a loader has read from caches. The loads of a batch share it. */
export class Dependencies implements TagWatcher {
  expiresAt = Number.POSITIVE_INFINITY
  /** Until when every inner value could stand in for a failed load. */
  keepUntil = Number.POSITIVE_INFINITY
  startedAt = Number.POSITIVE_INFINITY
  /** The worst of the inner answers'. */
  standing: Standing = 'current'
  readonly tags: FollowedTags
  readonly horizon = new Horizon()
  readonly #awaited = new Set<AwaitedRead>()
  /** Whose entries it has read in each cache with `scope`, if its own has none. */
  #tenants: Map<Party, Set<string | undefined>> | undefined
  #users = 0
  #isAbandoned = false

  constructor(
    private readonly cache: Party,
    readonly loads: readonly OuterLoad<Dependencies>[],
  ) {
    this.tags = new FollowedTags(cache.tags, this, Math.min(MOST_TAGS, MOST_IN_BATCH / loads.length))
    for (const load of loads) load.follow(this)
    if (this.#users === 0) this.tags.release()
  }

  retain(): this {
    this.#users++
    return this
  }

  release(): void {
    if (--this.#users === 0) this.tags.release()
  }

  /** The loader is given this entry now. Without one, it has had an error or found nothing. */
  read(inner: Party, id: KeyId, entry: LocalEntry | undefined): void {
    const { cache, tags } = this
    if (this.#isOwn(inner, id)) return
    if (inner.policy.scope !== undefined && cache.policy.scope === undefined) {
      this.#tenants ??= new Map()
      this.#tenants.set(
        inner,
        (this.#tenants.get(inner) ?? new Set<string | undefined>()).add(splitId(id).scope),
      )
    }
    const expiresAt = entry?.expiresAt ?? inner.clock.now() + inner.policy.expireAbsentAfter
    if (inner.tags !== cache.tags) {
      this.#readForeign(inner, entry, expiresAt)
      return
    }
    inner.state.isFollowed = true
    tags.add(unrecordedTag(inner.name))
    tags.add(cacheTag(inner.name))
    tags.add(keyTag(inner.name, id))
    for (const tag of entry?.tags ?? NO_TAGS) tags.add(tag)
    if (inner.store.isTaggedElsewhere) tags.add(ANY_TAG)
    this.startedAt = Math.min(this.startedAt, entry?.startedAt ?? this.startedAt)
    this.#endBy(expiresAt, entry?.details?.keepUntil)
    const { refreshAfterWrite, maxStaleness } = inner.policy
    if (entry === undefined || refreshAfterWrite === undefined) return
    // A refresh sends no broadcast, and only a read starts one.
    const soon = cache.clock.now() + Math.min(refreshAfterWrite, maxStaleness)
    this.expiresAt = Math.min(this.expiresAt, Math.max(entry.writtenAt + refreshAfterWrite, soon))
  }

  /** The loader has read something whose changes it will not hear of. That was true `age` ago. */
  readUnfollowed(age = 0): void {
    this.#endBy(this.cache.clock.now() - age + this.cache.policy.maxStaleness)
  }

  await(read: AwaitedRead): void {
    const { cache, load } = read
    if (this.#isOwn(cache, load.id)) return
    this.#awaited.add(read)
    if (cache.tags === this.cache.tags) load.limit(this.horizon)
  }

  /** The loader will make the read again. */
  forget(read: AwaitedRead): void {
    this.#awaited.delete(read)
  }

  /** An awaited read has ended. `standing` is that of its load, or worse. */
  answered(read: AwaitedRead, entry: LocalEntry | undefined, standing: Standing): void {
    if (!this.#awaited.delete(read)) return
    const { cache, load } = read
    this.read(cache, load.id, entry)
    if (entry === undefined && cache.tags === this.cache.tags) {
      for (const tag of load.knownTags) this.tags.add(tag)
      this.#endBy(load.validUntil)
      // A loader may fail because of what it read.
      if (load.dependencies !== undefined) this.#inherit(load.dependencies)
    }
    this.#lower(standing)
  }

  /** The loader has ended. It has done without the reads that it started and did not wait for. */
  close(): void {
    for (const read of this.#awaited) this.answered(read, undefined, read.load.standing)
    const [load] = this.loads
    for (const [inner, tenants] of this.#tenants ?? [])
      if (load !== undefined && leaksTenant(this.cache, load, inner, tenants)) this.#lower('withheld')
    this.#tenants = undefined
  }

  abandon(): void {
    if (this.#isAbandoned) return
    this.#isAbandoned = true
    for (const load of this.loads) load.abandon()
  }

  /** A refresh may look at the value that it replaces. */
  #isOwn(inner: Party, id: KeyId): boolean {
    return inner === this.cache && this.loads.length === 1 && this.loads[0]?.id === id
  }

  /** Another instance has its own bus and its own clock. */
  #readForeign({ clock, state, policy }: Party, entry: LocalEntry | undefined, expiresAt: number): void {
    const now = clock.now()
    const age = Math.max(0, now - Math.max(entry?.startedAt ?? now, state.trust.heardAt))
    this.readUnfollowed(age)
    this.#endBy(this.cache.clock.now() + Math.min(expiresAt - now, policy.maxStaleness - age))
  }

  #inherit(inner: Dependencies): void {
    for (const tag of inner.tags.names) this.tags.add(tag)
    this.startedAt = Math.min(this.startedAt, inner.startedAt)
    this.#endBy(inner.expiresAt, inner.keepUntil)
    this.#lower(inner.standing)
  }

  #endBy(expiresAt: number, keepUntil = expiresAt): void {
    this.expiresAt = Math.min(this.expiresAt, expiresAt)
    this.keepUntil = Math.min(this.keepUntil, Math.max(expiresAt, keepUntil))
    this.horizon.shrink(this.startedAt, expiresAt)
  }

  #lower(standing: Standing): void {
    if (STANDINGS.indexOf(standing) <= STANDINGS.indexOf(this.standing)) return
    this.standing = standing
    if (standing === 'outdated') this.abandon()
    else for (const load of this.loads) standing === 'withheld' ? load.withhold() : load.skip()
  }
}
