import { AsyncResource } from 'node:async_hooks'
import type { Position } from '@tiercel/invalidation/internal'
import type { Origin } from '../api/calls.js'
import type { Clock } from '../api/instance.js'
import type { ResolvedPolicy } from '../api/policy.js'
import type { Counts } from '../api/stats.js'
import type { Caller } from '../dependencies/caller.js'
import type { Dependencies } from '../dependencies/dependencies.js'
import type { InnerLoad, Party, Standing } from '../dependencies/parties.js'
import { type Address, splitId } from '../keys/address.js'
import type { KeyId } from '../keys/key.js'
import { cacheTag, checkTagCount, NO_TAGS } from '../keys/tags.js'
import type { LocalEntry } from '../local/entry.js'
import type { LocalTag, LocalTags, TagWatcher } from '../local/tags.js'
import type { Trust } from '../local/trust.js'
import { realClock } from '../runtime/clock.js'
import type { Reporter } from '../runtime/reporter.js'
import { after, backoff, type Cancel, outside, pause } from '../runtime/timers.js'
import { LoadBatch, type LoadBatches } from '../source/load-batch.js'
import { wasShed } from '../source/outage.js'
import { type LoadRequest, loadersFor, ownLoader, type Source, type SourceCall } from '../source/source.js'
import type { Lease } from '../store/lease.js'
import {
  AWAY,
  type FillResult,
  type Found,
  MISSING,
  type ReadRequest,
  type ReadResult,
  Seen,
  type Store,
  UNHEARD,
} from '../store/store.js'
import { type Call, carries, givenTags, isCovered, isOlder, meets, refreshCall } from './call.js'
import type { Draft, Entries } from './entries.js'
import { answerFailure } from './fallback.js'
import type { LocalState } from './local-state.js'
import type { MissStreak } from './miss-streak.js'
import type { Interruptible } from './running-loads.js'
import { Standby } from './standby.js'
import { Turns } from './turns.js'
import { type Waiter, Waiters } from './waiters.js'

/*
 * A load is one attempt to get one key's value, for everyone who waits for it. It goes through four steps:
 *
 *   read   ask Redis for an entry, and serve it if it will do
 *   claim  take the key's lease, or wait for whoever has it and read again
 *   load   ask the source
 *   fill   store the value in Redis under the lease, and then in the local tier
 *
 * Two fences keep an old value out. An invalidation removes the lease, so Redis refuses the fill; and it
 * unregisters the load, so nobody joins it and the local tier does not get its value. Without a lease nothing
 * goes to Redis, and the local copy lives for `maxStaleness` at most.
 */

/**
 * - `read` gets a value from wherever it is, and `warm` does so without counting as a request.
 * - `lookup` asks only Redis, and `reload` asks the source whatever Redis holds.
 * - `refresh` replaces an entry that is due, unless another instance has done so or is doing so.
 * - `reserve` and `set` store a value that their caller brings.
 */
export type Purpose = 'read' | 'warm' | 'lookup' | 'reload' | 'refresh' | 'reserve' | 'set'

/**
 * - `waiting`: it has asked nothing yet, or awaits its turn at the source, so it holds nothing that could be old.
 * - `reading`: it has asked Redis, at `#startedAt`.
 * - `loading`: it has asked the source, at `#startedAt`.
 */
type State = 'waiting' | 'reading' | 'loading'

/** What the loads of one cache work with. */
export interface LoadParts {
  readonly where: string
  readonly party: Party
  readonly policy: ResolvedPolicy
  readonly clock: Clock
  readonly counts: Counts
  readonly reporter: Reporter
  readonly redisTimeout: number
  readonly entries: Entries
  readonly state: LocalState<Load>
  readonly tags: LocalTags
  readonly store: Store
  readonly misses: MissStreak
  /** This instance's undelivered invalidations. Redis must not be read for what they cover. */
  readonly outbox: {
    covers(id: KeyId): boolean
    coversTags(tags: readonly string[]): boolean
    readonly heard: Position
  }
  readonly source: Source
  readonly batches: LoadBatches
  /** Only with a filter. It never rejects. */
  readonly mayExist: ((id: KeyId) => Promise<boolean>) | undefined
}

export interface FillOutcome {
  /** `undefined` if Redis was not asked. */
  readonly result: FillResult | undefined
  /** False if an invalidation may have come since the load began. */
  readonly wasCurrent: boolean
}

const FIRST_POLL = 4
const SLOWEST_POLL = 50
/** After waiting for so many leases that came to nothing, a load goes ahead without one. */
const MOST_FRUITLESS = 2
/** After rejecting so many entries in a row, a load claims whatever is there. */
const MOST_REJECTED = 3
const REFRESH_BACKOFF = 1000
/** On a slow link, the fill of more bytes than this may outlast `redisTimeout` without failing. */
const LARGE = 8192

export class Load
  implements Address, ReadRequest, LoadRequest, InnerLoad<Dependencies>, TagWatcher, Interruptible
{
  waiters = new Waiters()
  sourceCall: SourceCall | undefined
  dependencies: Dependencies | undefined
  readonly askedAt: number
  readonly #parts: LoadParts
  readonly #purpose: Purpose
  readonly #standby: Standby | undefined
  #call: Call | undefined
  #state: State = 'waiting'
  #startedAt = 0
  /** Until it is filled or given up. */
  #lease: Lease | undefined
  #watched: LocalTag[] | undefined
  #batch: LoadBatch | undefined
  #context: AsyncResource | undefined
  #turns: Turns | undefined
  /** The value that it has given out while its fill is still on the way. */
  #early: LocalEntry | undefined
  /** Whether its first caller is still to be counted as a hit or a miss. */
  #isUncounted = false
  /** Where the bus and the instance's tags stood when it asked the source. */
  #heard = UNHEARD
  #sequence = 0
  /** The tags that its loader has given it. */
  #named: Set<string> | undefined
  /** What its last answer was worth, once it has ended. */
  #endedAs: Standing | undefined
  #hasLostLease = false
  #isRecent = false
  #isSkipped = false
  #hasTimedOut = false
  /** Set once it reads the source of a strong cache without a lease. */
  #isUnfenced = false

  /** It takes the place of the key's registered load, unless nothing may be kept or it only looks. */
  constructor(
    parts: LoadParts,
    readonly id: KeyId,
    readonly key: unknown,
    readonly scope: string | undefined,
    purpose: Purpose,
    call: Call | undefined,
  ) {
    const { state, policy } = parts
    this.#parts = parts
    this.#purpose = purpose
    this.#call = call
    this.askedAt = parts.clock.now()
    const mayRegister = this.#isShared ? state.mayShare(id) : state.mayKeep(id)
    if (mayRegister && (purpose !== 'lookup' || state.running.get(id) === undefined))
      state.running.set(id, this)
    if (policy.staleIfError !== undefined && this.#isShared && call?.minVersion === undefined)
      this.#standby = new Standby(policy.softTimeout, () => this.#serveStandby())
  }

  /** Refreshes an entry in the background, unless that is under way. */
  static refresh(parts: LoadParts, entry: LocalEntry, trigger: Call | undefined): void {
    const { state, policy, clock } = parts
    const { id, key, details } = entry
    if (loadersFor(trigger, policy) === undefined || state.mode === 'closed') return
    entry.postponeRefresh(clock.now())
    if (state.running.get(id) !== undefined) return
    outside(() =>
      new Load(parts, id, key, splitId(id).scope, 'refresh', refreshCall(details?.metadata, trigger)).read(
        false,
      ),
    )
  }

  // 1. Read

  /** `isAwaited` if the key's present load is a batch that waits for this one. */
  read(isCounted: boolean, isAwaited = false): void {
    const { state, store, outbox, policy, misses, mayExist, batches } = this.#parts
    this.#isUncounted = isCounted
    if (this.#purpose !== 'lookup') {
      const loaders = loadersFor(this.#call, policy)
      if (loaders?.batchLoader !== undefined) this.#batch = isAwaited ? new LoadBatch() : batches.enter()
      const needsContext = loaders !== policy || (policy.loader ?? policy.fallback) !== undefined
      if (needsContext && this.#purpose !== 'refresh') this.#context = new AsyncResource('tiercel')
      if (this.#standby !== undefined && this.#purpose !== 'refresh')
        this.#standBy(state.local.peekUnended(this.id))
      if (this.#call?.tags !== undefined && !store.keepsEntries)
        this.#keepTagsOf(state.local.peekUnended(this.id))
    }
    const mayClaimFirst = misses.isLong && this.#purpose !== 'lookup' && !this.#standby?.entry && !mayExist
    if (isAwaited) void this.#claimNow(Seen.everything).then(() => this.#load(true))
    else if (!state.mayKeep(this.id) || outbox.covers(this.id)) this.answer(AWAY)
    else if (mayClaimFirst) void this.#claim(MISSING)
    else store.read(this)
  }

  sent(at: number): void {
    this.#state = 'reading'
    this.#startedAt = at
  }

  answer(result: ReadResult): void {
    // Redis no longer has the entry, so an invalidation of our standby may be on its way.
    const isGone = result.status === 'missing' || result.status === 'junk'
    if (isGone && this.#parts.store.keepsEntries) this.#standby?.withdraw()
    // A plain hit is served here, without a promise of its own.
    const isPlain = result.status === 'fresh' && result.entry.metadata.tags.length === 0
    const isAnyEntry = this.#call?.minVersion === undefined && carries(NO_TAGS, this.#call)
    if (isPlain && isAnyEntry && this.#parts.policy.tags === undefined) {
      const entry = this.#decode(result)
      if (entry !== undefined && result.now < entry.expiresAt) this.#serve(entry)
      else void this.#claim({ ...result, status: entry === undefined ? 'invalid' : 'expired' })
    } else void this.#claim(result)
  }

  /** Serves the entry if it will do, or else keeps it as the standby if it will do for that. */
  async #consider(found: Found): Promise<'served' | 'away' | 'rejected'> {
    const { store, outbox } = this.#parts
    const { status, entry: stored } = found
    this.#standby?.withdraw()
    const entry = status !== 'invalid' && meets(stored.version, this.#call) ? this.#decode(found) : undefined
    if (entry === undefined) return 'rejected'
    // The entry that replaces this one must carry the tags that it was given.
    if (this.#purpose === 'refresh') this.#call = refreshCall(stored.metadata, this.#call)
    if (!carries(entry.tags, this.#call)) {
      this.#keepTagsOf(entry)
      return 'rejected'
    }
    if (entry.tags.length > 0) {
      if (outbox.coversTags(entry.tags)) return 'away'
      this.#watch(entry.tags)
      const holds = await store.tagsHold(stored, entry.tags)
      if (holds !== true) this.#watch(NO_TAGS)
      if (holds !== true) return holds === undefined ? 'away' : 'rejected'
    }
    if (status === 'due' && this.waiters.isEmpty) return 'rejected'
    if (status === 'expired' || found.now >= entry.expiresAt) {
      this.#standBy(entry)
      return 'rejected'
    }
    this.#serve(entry)
    if (status === 'due') Load.refresh(this.#parts, entry, this.#call)
    return 'served'
  }

  /** Calls that give a key different tags would otherwise keep replacing each other's entries. */
  #keepTagsOf(entry: LocalEntry | undefined): void {
    this.#call = { ...this.#call, tags: givenTags(entry?.details?.metadata, this.#call) }
  }

  #decode(found: Found): LocalEntry | undefined {
    const { entries, reporter, where } = this.#parts
    try {
      return entries.ofStored(this, found, this.#call)
    } catch (error) {
      reporter.error(`${where}: an entry in Redis cannot be used`, error)
      return undefined
    }
  }

  #serve(entry: LocalEntry): void {
    this.#parts.misses.hit()
    if (this.#isUncounted) this.#parts.counts.redisHits++
    this.#settle(entry, 'redis')
    this.end(entry)
  }

  // 2. Claim

  async #claim(first: ReadResult): Promise<unknown> {
    const { store, clock, policy, counts, misses, mayExist, redisTimeout } = this.#parts
    const began = realClock.now()
    const holders: string[] = []
    let result: ReadResult | undefined = first
    let seen: string = Seen.nothing
    for (let attempt = 0, rejected = 0; ; attempt++) {
      if (result?.entry !== undefined) {
        seen = ++rejected < MOST_REJECTED ? result.entry.id : Seen.anything
        const outcome = await this.#consider(result)
        if (outcome === 'served') return
        if (outcome === 'away') result = AWAY
      } else if (result?.status === 'junk') seen = Seen.anything
      if (this.#purpose === 'lookup') return this.#answerNothing()
      if (result?.status === 'away') return this.#load(false)
      if (
        attempt === 0 &&
        mayExist !== undefined &&
        first.status === 'missing' &&
        !(await mayExist(this.id))
      ) {
        counts.filtered++
        return this.#answerNothing()
      }

      this.sent(clock.now())
      const claim = await store.claim(this.id, seen)
      result = claim.kind === 'filled' ? claim.result : undefined
      if (result !== undefined) continue
      if (claim.kind === 'granted') {
        if (seen === Seen.nothing) misses.miss()
        this.#take(claim.lease)
      } else misses.reset()
      const isOthers = claim.kind === 'held' || claim.kind === 'marked'
      if (isOthers && this.#purpose === 'refresh' && this.waiters.isEmpty) return this.end()
      if (claim.kind === 'marked' && policy.doubleDelete > 0) this.#isRecent = true
      if (claim.kind === 'held' && claim.holder !== holders.at(-1)) holders.push(claim.holder)
      const waited = realClock.now() - began
      // A slow Redis has had its share of this read's time.
      if (claim.kind !== 'held' || holders.length > MOST_FRUITLESS || waited >= policy.loadTimeout)
        return this.#load(waited < redisTimeout / 2 || !store.keepsEntries)
      this.takeBatch()?.leave()
      await pause(backoff(attempt, FIRST_POLL, SLOWEST_POLL))
    }
  }

  /** Claims without waiting for another's lease. */
  async #claimNow(seen: string): Promise<boolean> {
    const { store, outbox } = this.#parts
    const claim = this.isRegistered && !outbox.covers(this.id) ? await store.claim(this.id, seen) : undefined
    if (claim?.kind === 'granted') this.#take(claim.lease)
    return claim?.kind === 'granted'
  }

  /** Begins a load whose loader is its caller's own code. Says whether it has a lease. */
  async reserve(): Promise<boolean> {
    const isLeased = await this.#claimNow(Seen.anything)
    this.begin()
    this.#watchPossibleTags()
    return isLeased
  }

  /** Takes the lease that a write has left, for a value that dates from `startedAt`. */
  adopt(lease: Lease, startedAt: number): void {
    this.#take(lease)
    this.#state = 'loading'
    this.#startedAt = startedAt
    this.#sequence = this.#parts.tags.sequence
  }

  #take(lease: Lease): void {
    this.#lease = lease
    this.#isRecent ||= lease.recentlyWritten
  }

  #answerNothing(): void {
    if (this.#isUncounted) this.#parts.counts.misses++
    this.end()
    this.#settle(undefined, 'source')
  }

  // 3. Load

  /** Loads while the old value goes on being served. `mayClaim` is false where Redis has just been away. */
  async reload(mayClaim: boolean): Promise<FillOutcome | undefined> {
    this.#context = new AsyncResource('tiercel')
    if (mayClaim) await this.#claimNow(Seen.everything)
    return this.#load(true)
  }

  async #load(isPatient: boolean): Promise<FillOutcome | undefined> {
    const { counts, entries, source } = this.#parts
    if (this.#isUncounted) counts.misses++
    else if (this.#purpose === 'refresh' || this.#purpose === 'reload') counts.refreshes++
    this.#isUncounted = false
    this.#state = 'waiting'
    this.#watchPossibleTags()
    try {
      const turn = this.#turns?.take(this)
      if (turn !== undefined) {
        this.takeBatch()?.leave()
        await turn
      }
      const value = await source(this)
      return await this.fill(entries.draft(this, value, this.#call, this.#named), isPatient)
    } catch (error) {
      await this.#fail(error)
      return undefined
    }
  }

  /** Called just before the source is read, which may be after a wait for a batch or a place. */
  begin(): void {
    const { state, clock, policy, store, outbox, tags, entries } = this.#parts
    if (this.#state === 'loading') return
    this.#state = 'loading'
    this.#startedAt = clock.now()
    this.#heard = outbox.heard
    this.#sequence = tags.sequence
    const isBeingWritten = state.running.writing.has(this.id)
    const mayHaveTags = policy.tags !== undefined || entries.areNamed || Boolean(this.#call?.tags?.length)
    if (
      policy.doubleDelete > 0 &&
      (isBeingWritten || outbox.covers(this.id) || (mayHaveTags && store.mayHoldOff()))
    )
      this.#isRecent = true
    this.#isSkipped ||= isBeingWritten
    this.#isUnfenced = this.#lease === undefined && policy.consistency === 'strong'
  }

  // 4. Fill

  /** Stores the value and ends the load. Unless `isPatient`, its callers do not wait for Redis to confirm that. */
  async fill(given: Draft, isPatient = true): Promise<FillOutcome> {
    const { state, store, entries, clock, policy, counts, redisTimeout } = this.#parts
    const now = clock.now()
    const draft = this.#derived(given, now)
    const isDoubtful = this.#settleTags(draft.metadata.tags)
    const lease = this.#lease
    // Without a lease, the end of a hold-off is not known.
    const holdOff = this.#isRecent && policy.doubleDelete > 0 ? policy.doubleDelete : policy.maxStaleness
    const unfencedUntil = this.#startedAt + Math.min(policy.maxStaleness, holdOff)
    const startedAt = Math.min(this.#startedAt, this.dependencies?.startedAt ?? now)
    const entry = entries.ofDraft(this, draft, now, startedAt, lease?.holdUntil ?? unfencedUntil)
    const isWanted = draft.life > 0 && !this.#isSkipped && !isOlder(draft.version, this.#call?.minVersion)
    this.#isSkipped = !isWanted
    if (isDoubtful) this.#sendGuestsAway()
    if (isWanted) this.#lease = undefined
    const filling = isWanted && lease ? store.fill(lease, entries.contents(draft, lease, now)) : undefined
    const cancel =
      filling && this.#settleEarly(entry, isPatient ? draft.payload.length > LARGE && redisTimeout : 0)
    const result = filling && (await filling)
    cancel?.()

    const wasCurrent = this.isRegistered
    const wasOvertaken = result === 'leaseGone' || result === 'tooOld' || (!result && this.#hasLostLease)
    if (isWanted && wasOvertaken) counts.rejectedFills++
    // Without a reply, nobody knows whether the lease still stood.
    const isUnfenced = result === 'away' || result === 'marked'
    if (lease !== undefined)
      entry.shorten(Math.min(lease.holdUntil, isUnfenced ? unfencedUntil : Number.POSITIVE_INFINITY))
    const isStrong = policy.consistency === 'strong'
    if (wasOvertaken || ((isStrong || this.#purpose === 'set') && isWanted && result !== 'stored'))
      state.running.unregister(this)
    if (isStrong && result === 'marked') this.#sendGuestsAway()
    this.#early = undefined
    this.#settle(entry, 'source')
    if (!isWanted) state.running.unregister(this)
    this.end(entry)
    return { result, wasCurrent }
  }

  #derived(draft: Draft, now: number): Draft {
    const { dependencies } = this
    if (dependencies === undefined) return draft
    dependencies.close()
    // Without a tick from this epoch, no other instance could tell whether its dependencies still stand.
    if (this.#heard.tick < 0 || this.#heard.epoch !== this.#lease?.stamp.epoch) this.#giveUpLease()
    return this.#parts.entries.derive(draft, dependencies, this.#heard.tick, now)
  }

  /** Its tags are now known. Says whether one of them, or of an inner load, has turned out to be invalidated or being written. */
  #settleTags(own: readonly string[]): boolean {
    const { state, store, outbox, tags, party } = this.#parts
    this.#watch(own)
    if (this.#purpose === 'set') {
      // It was not registered to hear of what has happened since its stamp.
      const stamp = this.#lease?.stamp
      if (!stamp || !store.isCurrent(stamp, own) || outbox.covers(this.id) || outbox.coversTags(own))
        state.running.unregister(this)
    }
    const isBeingWritten =
      !tags.writing.isEmpty && [cacheTag(party.name), ...own].some((tag) => tags.writing.has(tag))
    const isInvalid = isBeingWritten || tags.hasEndedSince(this.#sequence, own)
    this.#isSkipped ||= isBeingWritten
    if (isInvalid) this.abandon()
    return isInvalid || this.dependencies?.standing === 'outdated'
  }

  /**
   * Those who joined after an invalidation that concerned the load, unknown to it, must read again. So must all, if a
   * writer may have loaded uncommitted rows or must see them, or if the cache is strong.
   */
  #sendGuestsAway(): void {
    const isForAll = this.waiters.hasWriter || this.#parts.policy.consistency === 'strong'
    this.waiters.sendAway((waiter) => waiter.leaves?.(isForAll ? -1 : this.#sequence))
  }

  /** Its entry is kept only if no invalidation has come since the load was registered. */
  end(entry?: LocalEntry): void {
    const { running, local } = this.#parts.state
    if (this.#endedAs === undefined) this.dependencies?.release()
    this.#endedAs ??= this.standing
    if (running.unregister(this) && entry !== undefined) local.put(entry)
    else if (entry !== undefined) local.hotKeys.add(entry)
    this.#giveUpLease()
    this.takeBatch()?.leave()
    this.#watch(NO_TAGS)
    this.#standby?.close()
    this.#turns?.end(this)
  }

  // Failure

  /** Its callers get their answer now. It keeps its lease and stays registered, so that a late value is stored. */
  timedOut(error: Error): void {
    if (!this.#isShared) return void this.#fail(error)
    this.#report(error)
    this.#hasTimedOut = true
    this.#turns?.end(this)
    void this.#answerFailure(error)
  }

  #fail(error: unknown): Promise<void> {
    const { state, clock, counts } = this.#parts
    if (this.#isUncounted) counts.misses++
    if (this.#purpose === 'refresh' && this.waiters.isEmpty) {
      const expiresAt = state.local.peek(this.id)?.expiresAt ?? Number.POSITIVE_INFINITY
      // The lease holds back the rest of the fleet.
      this.#giveUpLease(Math.min(REFRESH_BACKOFF, expiresAt - clock.now()))
    }
    this.#report(error)
    // It will not hear of invalidations while a fallback runs.
    this.#isSkipped ||= this.#parts.policy.fallback !== undefined
    this.dependencies?.close()
    this.end()
    return this.#answerFailure(error)
  }

  /** Serves the standby if there is one, and reports an error that no caller will get. */
  #report(error: unknown): void {
    const { state, clock, reporter, where } = this.#parts
    const isServed = this.#serveStandby()
    if (isServed) reporter.error(`${where}: a load failed`, error)
    if (isServed || !this.waiters.isEmpty || this.#hasTimedOut) return
    const isRefresh = this.#purpose === 'refresh'
    if (isRefresh) state.local.peek(this.id)?.backOff(clock.now(), REFRESH_BACKOFF)
    if (!wasShed(error)) reporter.error(`${where}: a ${isRefresh ? 'refresh' : 'load'} failed`, error)
  }

  #answerFailure(error: unknown): Promise<void> {
    const { waiters } = this
    const fallback = this.#purpose === 'reload' ? undefined : this.#parts.policy.fallback
    this.waiters = new Waiters()
    return answerFailure(this.#parts, this, waiters, fallback, error)
  }

  #standBy(entry: LocalEntry | undefined): void {
    if (entry === undefined || !carries(entry.tags, this.#call)) return
    this.#standby?.offer(entry)
    this.#watchPossibleTags()
  }

  #serveStandby(): boolean {
    const { state, clock, counts } = this.#parts
    const entry = this.#standby?.usable(state.trust, clock.now())
    if (entry === undefined || !this.isRegistered || this.waiters.isEmpty) return false
    counts.staleServed += this.#settle(entry, 'stale')
    return true
  }

  // Callers

  /** Whether a read that begins now may be given this load's answer. */
  mayJoin(call: Call | undefined): boolean {
    if (!this.#isShared || (call !== undefined && !isCovered(call, this.#call)) || this.#isAged) return false
    if (ownLoader(call) === ownLoader(this.#call)) return true
    // Another's own loader may hang again, or be bound to a transaction that has lost our context in a callback.
    return !this.sourceCall?.isOverdue && !this.#parts.state.running.writing.has(this.id)
  }

  join(waiter: Waiter, caller: Caller | undefined): void {
    this.waiters.add(waiter, caller)
    if (this.#early !== undefined) this.#settle(this.#early, 'source')
    else if (this.#standby?.isOverdue) this.#serveStandby()
    // The loader will run again, for this caller.
    if (this.sourceCall?.isOverdue && this.hasContext) this.#context = new AsyncResource('tiercel')
    this.sourceCall?.joined(!waiter.isBackground, caller !== undefined)
  }

  /** It has been started because `earlier` could not be joined. */
  succeed(earlier: Load): void {
    if (earlier.sourceCall?.isOverdue) earlier.abandon()
    else if (earlier.#state === 'loading' && earlier.#isAged) {
      earlier.#turns ??= new Turns(earlier)
      this.#turns = earlier.#turns
    }
  }

  /** Whether a write may have ended since it asked, without our knowing. */
  get #isAged(): boolean {
    const now = this.#parts.clock.now()
    return this.isAged(this.#parts.state.trust, now) || this.dependencies?.isAged(now) === true
  }

  isAged(trust: Trust, now: number): boolean {
    return this.#isUnfenced || (this.#state !== 'waiting' && !trust.covers(this.#startedAt, now))
  }

  get standing(): Standing {
    if (this.#endedAs !== undefined) return this.#endedAs
    if (!this.isRegistered || this.#isUnfenced || this.#parts.state.running.writing.has(this.id))
      return 'outdated'
    // Its early answer comes before Redis has said whether its lease stood.
    return this.#isSkipped || this.#early !== undefined ? 'unstored' : 'current'
  }

  get #isShared(): boolean {
    return this.#purpose === 'read' || this.#purpose === 'warm' || this.#purpose === 'refresh'
  }

  /** Lets its callers wait for the fill no longer than this. */
  #settleEarly(entry: LocalEntry, within: number | false): Cancel | undefined {
    const settle = (): undefined => {
      this.#early = entry
      this.#settle(entry, 'source')
    }
    if (within === 0) return settle()
    return within === false || !this.#isShared ? undefined : after(within, settle)
  }

  #settle(entry: LocalEntry | undefined, origin: Origin): number {
    const count = this.waiters.settle(entry, origin)
    if (entry !== undefined && this.#purpose !== 'warm') entry.hits += count
    return count
  }

  // Invalidations

  get isRegistered(): boolean {
    return this.#parts.state.running.isRegistered(this)
  }

  abandon(): void {
    this.#hasLostLease ||= this.#lease !== undefined
    this.#parts.state.running.unregister(this)
    this.#giveUpLease()
  }

  noticeGap(): void {
    this.#standby?.withdraw()
    this.#heard = UNHEARD
    if (this.#hasTimedOut) this.abandon()
    else if (this.#state !== 'waiting') this.#parts.state.running.unregister(this)
  }

  #giveUpLease(after = 0): void {
    if (this.#lease !== undefined) this.#parts.store.release(this.#lease, Math.max(0, Math.floor(after)))
    this.#lease = undefined
  }

  /** Replaces the tags whose invalidation concerns the load. */
  #watch(tags: readonly string[]): void {
    if (this.#watched !== undefined) this.#parts.tags.release(this.#watched, this)
    this.#watched = tags.length === 0 ? undefined : tags.map((tag) => this.#parts.tags.hold(tag, this))
  }

  #watchPossibleTags(): void {
    const [given, standing] = [this.#call?.tags, this.#standby?.entry?.tags]
    if (given ?? standing) this.#watch([...(given ?? []), ...(standing ?? [])])
  }

  // What the source asks of it

  get call(): Call | undefined {
    return this.#call
  }

  get hasContext(): boolean {
    return this.#context !== undefined
  }

  get recentlyWritten(): boolean {
    return this.#isRecent || this.#call?.minVersion !== undefined
  }

  skip(): void {
    this.#isSkipped = true
  }

  tag(tags: readonly string[]): void {
    const { where, entries, store, policy } = this.#parts
    entries.areNamed = true
    this.#isRecent ||= policy.doubleDelete > 0 && store.mayHoldOff()
    this.#named ??= new Set()
    for (const tag of tags) this.#named.add(tag)
    // A tenant's tag is stored twice.
    checkTagCount(where, this.scope === undefined ? this.#named.size : this.#named.size / 2)
  }

  follow(dependencies: Dependencies): void {
    if (this.#endedAs !== undefined) return
    this.dependencies?.release()
    this.dependencies = dependencies.retain()
  }

  takeBatch(): LoadBatch | undefined {
    const batch = this.#batch
    this.#batch = undefined
    return batch
  }

  enter<T>(work: () => T): T {
    return this.#context === undefined ? outside(work) : this.#context.runInAsyncScope(work)
  }
}
