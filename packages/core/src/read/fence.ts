import type { Dependencies } from '../dependencies/dependencies.js'
import { Horizon } from '../dependencies/horizon.js'
import type { Standing } from '../dependencies/parties.js'
import type { Address } from '../keys/address.js'
import { cacheTag, checkTagCount, NO_TAGS } from '../keys/tags.js'
import type { LocalTag, TagWatcher } from '../local/tags.js'
import type { Lease } from '../store/lease.js'
import { UNHEARD } from '../store/store.js'
import type { Call } from './call.js'
import type { Draft } from './entries.js'
import type { LoadParts } from './parts.js'
import type { Interruptible } from './running-loads.js'

/**
 * - `waiting`: it has asked nothing yet, or awaits its turn at the source, so it holds nothing that could be old.
 * - `reading`: it has asked Redis, at `startedAt`.
 * - `loading`: it has asked the source, at `startedAt`.
 */
type State = 'waiting' | 'reading' | 'loading'

/**
 * What keeps one load's value from being stored or shared once it is old. An invalidation removes the lease, so Redis
 * refuses the fill; and it unregisters the load, so nobody joins it and the local tier does not get its value.
 * Without a lease nothing goes to Redis, and the local copy lives for `maxStaleness` at most.
 */
export class Fence implements TagWatcher {
  state: State = 'waiting'
  startedAt = 0
  /** Until it is filled or given up. */
  lease: Lease | undefined = undefined
  hasLostLease = false
  /** Whether a replica may lack the key's latest write. */
  isRecent = false
  isSkipped = false
  isWithheld = false
  /** Only while loaders wait for it. */
  horizon: Horizon | undefined = undefined
  /** Where the instance's tags stood when it asked the source. */
  sequence = 0
  /** The tags that its loader has given it. */
  named: Set<string> | undefined = undefined
  dependencies: Dependencies | undefined = undefined
  /** Where the bus stood when it asked the source. */
  #heard = UNHEARD
  #watched: LocalTag[] | undefined
  /** Set once it reads the source of a strong cache without a lease. */
  #isUnfenced = false
  #endedAs: Standing | undefined
  /** The end of the hold-off of its lease, which it may have given up since. */
  #heldUntil: number | undefined

  constructor(
    private readonly parts: LoadParts,
    private readonly load: Address & Interruptible,
  ) {}

  get isRegistered(): boolean {
    return this.load.isRegistered
  }

  get standing(): Standing {
    if (this.isWithheld) return 'withheld'
    if (this.#endedAs !== undefined) return this.#endedAs
    if (!this.isRegistered || this.#isUnfenced || this.parts.state.running.writing.has(this.load.id))
      return 'outdated'
    return this.isSkipped ? 'unstored' : 'current'
  }

  /** The end of a value that no lease has vouched for. The end of a hold-off is then not known. */
  get unfencedUntil(): number {
    const { doubleDelete, maxStaleness } = this.parts.policy
    return (
      this.startedAt +
      (this.isRecent && doubleDelete > 0 ? Math.min(maxStaleness, doubleDelete) : maxStaleness)
    )
  }

  get validUntil(): number {
    return this.#heldUntil ?? (this.state === 'loading' ? this.unfencedUntil : Number.POSITIVE_INFINITY)
  }

  /** Whether a write may have ended since it or any inner load asked, without our knowing. */
  get isAged(): boolean {
    const { startedAt = Number.POSITIVE_INFINITY, endsAt = startedAt } = this.dependencies?.horizon ?? {}
    const oldest = this.state === 'waiting' ? startedAt : Math.min(startedAt, this.startedAt)
    const now = this.parts.clock.now()
    return (
      this.#isUnfenced ||
      now >= endsAt ||
      (Number.isFinite(oldest) && !this.parts.state.trust.covers(oldest, now))
    )
  }

  limit(outer: Horizon): void {
    if (this.horizon === undefined) {
      this.horizon = new Horizon()
      this.dependencies?.horizon.limits(this.horizon)
    }
    // If it asks later, that is after the outer load did.
    if (this.state !== 'waiting') this.horizon.shrink(this.startedAt, Number.POSITIVE_INFINITY)
    if (this.standing === 'outdated') this.horizon.close()
    this.horizon.limits(outer)
  }

  take(lease: Lease): void {
    this.#heldUntil = lease.holdUntil
    this.lease = lease
    this.isRecent ||= lease.recentlyWritten
  }

  /** It has a value from this time on, or is about to read one from the source. */
  start(at: number): void {
    this.state = 'loading'
    this.startedAt = at
    this.sequence = this.parts.tags.sequence
  }

  /** Called just before the source is read. */
  begin(call: Call | undefined): void {
    const { state, clock, policy, store, outbox, entries } = this.parts
    const { id } = this.load
    if (this.state === 'loading') return
    this.start(clock.now())
    this.#heard = outbox.heard
    const isBeingWritten = state.running.writing.has(id)
    const mayHaveTags = policy.tags !== undefined || entries.areNamed || Boolean(call?.tags?.length)
    if (
      policy.doubleDelete > 0 &&
      (isBeingWritten || outbox.covers(id) || (mayHaveTags && store.mayHoldOff()))
    )
      this.isRecent = true
    this.isSkipped ||= isBeingWritten
    this.#isUnfenced = this.lease === undefined && policy.consistency === 'strong'
    if (this.#isUnfenced) this.horizon?.close()
  }

  name(tags: readonly string[]): void {
    const { where, entries, store, policy } = this.parts
    entries.areNamed = true
    this.isRecent ||= policy.doubleDelete > 0 && store.mayHoldOff()
    this.named ??= new Set()
    for (const tag of tags) this.named.add(tag)
    // A tenant's tag is stored twice.
    checkTagCount(where, this.load.scope === undefined ? this.named.size : this.named.size / 2)
  }

  follow(dependencies: Dependencies): void {
    if (this.#endedAs !== undefined) return
    this.dependencies?.release()
    this.dependencies = dependencies.retain()
    if (this.horizon !== undefined) dependencies.horizon.limits(this.horizon)
  }

  /** Adds to the draft what its loader has read. */
  derive(draft: Draft, now: number): Draft {
    const { dependencies } = this
    if (dependencies === undefined) return draft
    dependencies.close()
    // Without a tick from this epoch, no other instance could tell whether its dependencies still stand.
    if (this.#heard.tick < 0 || this.#heard.epoch !== this.lease?.stamp.epoch) this.giveUpLease()
    return this.parts.entries.derive(draft, dependencies, this.#heard.tick, now)
  }

  /** Its tags are now known. If one of them or an inner load turns out to be invalidated or being written, it is abandoned, and says so. */
  learn(own: readonly string[]): boolean {
    const { tags, party } = this.parts
    this.watch(own)
    const isBeingWritten = !tags.writing.isEmpty && tags.isBeingWritten([cacheTag(party.name), ...own])
    const hasEnded =
      isBeingWritten || this.dependencies?.standing === 'outdated' || tags.hasEndedSince(this.sequence, own)
    this.isSkipped ||= isBeingWritten
    if (hasEnded) this.abandon()
    return hasEnded
  }

  /** For a writer's value, which was not registered to hear of what has happened since its lease's stamp. */
  checkStamp(tags: readonly string[]): void {
    const { store, outbox } = this.parts
    const stamp = this.lease?.stamp
    if (!stamp || !store.isCurrent(stamp, tags) || outbox.covers(this.load.id) || outbox.coversTags(tags))
      this.unregister()
  }

  /** Replaces the tags whose invalidation concerns the load. */
  watch(tags: readonly string[]): void {
    if (this.#watched !== undefined) this.parts.tags.release(this.#watched, this)
    this.#watched = tags.length === 0 ? undefined : tags.map((tag) => this.parts.tags.hold(tag, this))
  }

  /** Says whether it was registered. */
  unregister(): boolean {
    return this.parts.state.running.unregister(this.load)
  }

  abandon(): void {
    this.hasLostLease ||= this.lease !== undefined
    this.unregister()
    this.giveUpLease()
  }

  noticeGap(): void {
    this.#heard = UNHEARD
    if (this.state !== 'waiting') this.unregister()
  }

  giveUpLease(after = 0): void {
    if (this.lease !== undefined) this.parts.store.release(this.lease, Math.max(0, Math.floor(after)))
    this.lease = undefined
  }

  /** Says whether the load was still registered. */
  end(): boolean {
    if (this.#endedAs === undefined) this.dependencies?.release()
    this.#endedAs ??= this.standing
    this.horizon?.release()
    this.giveUpLease()
    this.watch(NO_TAGS)
    return this.unregister()
  }
}
