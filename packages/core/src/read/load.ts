import { AsyncResource } from 'node:async_hooks'
import type { Caller } from '../dependencies/caller.js'
import type { Dependencies } from '../dependencies/dependencies.js'
import type { Horizon } from '../dependencies/horizon.js'
import type { InnerLoad, Standing } from '../dependencies/parties.js'
import { type Address, splitId } from '../keys/address.js'
import type { KeyId } from '../keys/key.js'
import { ANY_TAG, NO_TAGS } from '../keys/tags.js'
import type { LocalEntry } from '../local/entry.js'
import { outside } from '../runtime/timers.js'
import { LoadBatch } from '../source/load-batch.js'
import { type LoadRequest, loadersFor, ownLoader, type SourceCall } from '../source/source.js'
import type { Lease } from '../store/lease.js'
import { AWAY, type Found, type ReadRequest, type ReadResult, Seen } from '../store/store.js'
import { Answers, REFRESH_BACKOFF } from './answers.js'
import { type Call, carries, givenTags, isCovered, meets, refreshCall } from './call.js'
import { type Claimant, claim } from './claim.js'
import type { Draft } from './entries.js'
import { Fence } from './fence.js'
import { type Filler, type FillOutcome, fill } from './fill.js'
import { isShared, type LoadParts, type Purpose } from './parts.js'
import type { Interruptible } from './running-loads.js'
import { Turns } from './turns.js'
import type { Waiter, Waiters } from './waiters.js'

/*
 * A load is one attempt to get one key's value, for everyone who waits for it. It goes through four steps:
 *
 *   read   ask Redis for an entry, and serve it if it will do
 *   claim  take the key's lease, or wait for whoever has it and read again (claim.ts)
 *   load   ask the source
 *   fill   store the value in Redis under the lease, and in the local tier (fill.ts)
 *
 * Its `Fence` keeps an old value out, and its `Answers` deal with those who wait.
 */

/** In milliseconds of round trip. */
const FAR = 1

export class Load
  implements Address, ReadRequest, Claimant, Filler, LoadRequest, InnerLoad<Dependencies>, Interruptible
{
  sourceCall: SourceCall | undefined
  readonly askedAt: number
  /** Whether it has found another instance loading the key. */
  wasHeld = false
  isRegistered = false
  unconfirmed: Filler['unconfirmed'] = undefined
  readonly fence: Fence
  readonly answers: Answers
  readonly #parts: LoadParts
  #call: Call | undefined
  #batch: LoadBatch | undefined
  #context: AsyncResource | undefined
  #turns: Turns | undefined
  /** Whether its first caller is still to be counted as a hit or a miss. */
  #isUncounted = false
  #claimsFirst = false

  /** It takes the place of the key's registered load, unless nothing may be kept or it only looks. */
  constructor(
    parts: LoadParts,
    readonly id: KeyId,
    readonly key: unknown,
    readonly scope: string | undefined,
    readonly purpose: Purpose,
    /** As its first caller gave it. `#call` gains the tags of the entry that it replaces. */
    readonly call: Call | undefined,
  ) {
    const { state, policy } = parts
    this.#parts = parts
    this.#call = call
    this.askedAt = parts.clock.now()
    const mayRegister = isShared(purpose) ? state.mayShare(id) : state.mayKeep(id)
    if (mayRegister && purpose !== 'direct' && (purpose !== 'lookup' || state.running.get(id) === undefined))
      state.running.set(id, this)
    const mayStandBy =
      policy.staleIfError !== undefined &&
      isShared(purpose) &&
      call?.minVersion === undefined &&
      !parts.isShadow
    this.fence = new Fence(parts, this)
    this.answers = new Answers(parts, purpose, this.fence, mayStandBy)
  }

  /** Refreshes an entry in the background, unless that is under way. */
  static refresh(parts: LoadParts, entry: LocalEntry, trigger: Call | undefined): void {
    const { state, policy, clock } = parts
    const { id, key, details } = entry
    if (loadersFor(trigger, policy) === undefined || state.isClosed) return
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
    if (this.purpose !== 'lookup') {
      const loaders = loadersFor(this.#call, policy)
      if (loaders?.batchLoader !== undefined) this.#batch = isAwaited ? new LoadBatch() : batches.enter()
      const needsContext = loaders !== policy || (policy.loader ?? policy.fallback) !== undefined
      if (needsContext && this.purpose !== 'refresh') this.#context = new AsyncResource('tiercel')
      if (this.answers.standby !== undefined && this.purpose !== 'refresh')
        this.#standBy(state.local.peekUnended(this.id))
      if (this.#call?.tags !== undefined && !store.keepsEntries)
        this.#keepTagsOf(state.local.peekUnended(this.id))
    }
    this.#claimsFirst =
      misses.favoursClaim(store, state.running.size) &&
      this.purpose !== 'lookup' &&
      !this.answers.standby?.entry &&
      !mayExist
    if (this.purpose === 'direct') void this.load(false)
    else if (isAwaited) void this.#claimNow(Seen.everything).then(() => this.load(true))
    else if (!state.mayKeep(this.id) || outbox.covers(this.id)) this.answer(AWAY)
    else if (this.#claimsFirst) void claim(this.#parts, this, undefined)
    else store.read(this)
  }

  sent(at: number): void {
    this.fence.state = 'reading'
    this.fence.startedAt = at
  }

  answer(found: ReadResult): void {
    const result = this.#isTurnedOff ? AWAY : found
    // Redis no longer has the entry, so an invalidation of our standby may be on its way.
    const isGone = result.status === 'missing' || result.status === 'junk'
    if (isGone && this.#parts.store.keepsEntries) this.answers.standby?.withdraw()
    // A plain hit is served here, without a promise of its own.
    const isPlain = result.status === 'fresh' && result.entry.metadata.tags.length === 0
    const isAnyEntry = this.#call?.minVersion === undefined && carries(NO_TAGS, this.#call)
    if (isPlain && isAnyEntry && this.#parts.policy.tags === undefined) {
      const entry = this.#decode(result)
      if (entry !== undefined && result.now < entry.expiresAt) this.#serve(entry)
      else void claim(this.#parts, this, { ...result, status: entry === undefined ? 'invalid' : 'expired' })
    } else void claim(this.#parts, this, result)
  }

  /** A new instance learns of the fleet's mode while its first reads are on their way. */
  get #isTurnedOff(): boolean {
    const { state, isShadow } = this.#parts
    return state.mode === 'bypass' || (state.mode === 'shadow' && !isShadow && this.waiters.readers > 0)
  }

  /** Serves the entry if it will do, or else keeps it as the standby if it will do for that. */
  async consider(found: Found): Promise<'served' | 'away' | 'rejected'> {
    if (this.#isTurnedOff) return 'away'
    const { store, outbox } = this.#parts
    const { status, entry: stored } = found
    this.answers.standby?.withdraw()
    const entry = status !== 'invalid' && meets(stored.version, this.#call) ? this.#decode(found) : undefined
    if (entry === undefined) return 'rejected'
    // The entry that replaces this one must carry the tags that it was given.
    if (this.purpose === 'refresh') this.#call = refreshCall(stored.metadata, this.#call)
    if (!carries(entry.tags, this.#call)) {
      this.#keepTagsOf(entry)
      return 'rejected'
    }
    if (entry.tags.length > 0) {
      if (outbox.coversTags(entry.tags)) return 'away'
      if (this.#parts.tags.isBeingWritten(entry.tags)) return 'rejected'
      this.fence.watch(entry.tags)
      const holding = store.tagsHold(stored, entry.tags)
      const holds = holding === true || (await holding)
      if (holds !== true) this.fence.watch(NO_TAGS)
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
    this.answers.settle(entry, 'redis')
    this.end(entry)
  }

  // 2. Claim

  /** Claims without waiting for another's lease. */
  async #claimNow(seen: string): Promise<boolean> {
    const { store, outbox } = this.#parts
    const claim =
      this.fence.isRegistered && !outbox.covers(this.id) ? await store.claim(this.id, seen) : undefined
    if (claim?.kind === 'granted') this.fence.take(claim.lease)
    return claim?.kind === 'granted'
  }

  /** Begins a load whose loader is its caller's own code. Says whether it has a lease. */
  async reserve(): Promise<boolean> {
    const isLeased = await this.#claimNow(Seen.anything)
    this.begin()
    this.#watchKnownTags()
    return isLeased
  }

  /** Takes the lease that a write has left, for a value that dates from `startedAt`. */
  adopt(lease: Lease, startedAt: number): void {
    this.fence.take(lease)
    this.fence.start(startedAt)
  }

  answerNothing(): void {
    if (this.#isUncounted) this.#parts.counts.misses++
    this.end()
    this.answers.settle(undefined, 'source')
  }

  // 3. Load

  /** Loads while the old value goes on being served. `mayClaim` is false where Redis has just been away. */
  async reload(mayClaim: boolean): Promise<FillOutcome | undefined> {
    this.#context = new AsyncResource('tiercel')
    if (mayClaim) await this.#claimNow(Seen.everything)
    return this.load(true)
  }

  async load(isPatient: boolean): Promise<FillOutcome | undefined> {
    const { counts, source } = this.#parts
    if (this.#isUncounted) counts.misses++
    else if (this.purpose === 'refresh' || this.purpose === 'reload') counts.refreshes++
    this.#isUncounted = false
    this.fence.state = 'waiting'
    this.#watchKnownTags()
    try {
      const turn = this.#turns?.take(this)
      if (turn !== undefined) {
        this.takeBatch()?.leave()
        await turn
      }
      return await this.fill(this.#draft(await source(this)), isPatient)
    } catch (error) {
      await this.#fail(error)
      return undefined
    }
  }

  #draft(value: unknown): Draft {
    const { entries, state, reporter, where } = this.#parts
    try {
      return entries.draft(this, value, this.#call, this.fence.named)
    } catch (error) {
      // Shadow mode must not fail a read that worked without a cache.
      if (state.mode !== 'shadow') throw error
      reporter.error(`${where}: a value cannot be cached, so its reads would fail outside shadow mode`, error)
      return entries.refused(value)
    }
  }

  // 4. Fill

  fill(draft: Draft, isPatient = true): Promise<FillOutcome> {
    return fill(this.#parts, this, draft, isPatient)
  }

  /** Its entry is kept only if no invalidation has come since the load was registered. */
  end(entry?: LocalEntry, isLastWord = false): void {
    const { local } = this.#parts.state
    const isKept = this.fence.end()
    if (entry?.isUnconfirmed) local.confirm(entry, isKept)
    else if (isKept && entry !== undefined) local.put(entry)
    else if (entry !== undefined) local.hotKeys.add(entry)
    this.takeBatch()?.leave()
    this.answers.standby?.close()
    this.#turns?.end(this)
    if (this.unconfirmed !== undefined)
      for (const again of this.unconfirmed.splice(0)) again(isLastWord ? entry : undefined)
  }

  // Failure

  /** Its callers get their answer now. It keeps its lease and stays registered, so that a late value is stored. */
  timedOut(error: Error): void {
    if (!isShared(this.purpose)) return void this.#fail(error)
    this.answers.report(this, error)
    this.answers.hasTimedOut = true
    this.#turns?.end(this)
    void this.answers.fail(this, error)
  }

  #fail(error: unknown): Promise<void> {
    const { state, clock, counts, policy } = this.#parts
    if (this.#isUncounted) counts.misses++
    if (this.purpose === 'refresh' && this.waiters.isEmpty) {
      const expiresAt = state.local.peek(this.id)?.expiresAt ?? Number.POSITIVE_INFINITY
      // The lease holds back the rest of the fleet.
      this.fence.giveUpLease(Math.min(REFRESH_BACKOFF, expiresAt - clock.now()))
    }
    this.dependencies?.close()
    this.answers.report(this, error)
    // The error may be an old row's, such as "not found".
    if (this.fence.state === 'loading' && this.fence.learn(this.knownTags)) this.answers.sendGuestsAway()
    // It will not hear of invalidations while a fallback runs.
    if (policy.fallback !== undefined) this.skip()
    this.end()
    return this.answers.fail(this, error)
  }

  #standBy(entry: LocalEntry | undefined): void {
    if (entry === undefined || !carries(entry.tags, this.#call)) return
    this.answers.standby?.offer(entry)
    this.#watchKnownTags()
  }

  #watchKnownTags(): void {
    const [given, standing] = [this.#call?.tags, this.answers.standby?.entry?.tags]
    if (given ?? standing) this.fence.watch([...(given ?? []), ...(standing ?? [])])
  }

  // Joining

  /** Whether a read that begins now may be given this load's answer. */
  mayJoin(call: Call | undefined, purpose: Purpose): boolean {
    const isAlike = purpose === 'lookup' ? this.purpose === purpose : isShared(this.purpose)
    return isAlike && this.unconfirmed === undefined && this.suits(call)
  }

  /** Whether its value will do for a call that begins now. */
  suits(call: Call | undefined): boolean {
    if ((call !== undefined && !isCovered(call, this.#call)) || this.fence.isAged) return false
    if (ownLoader(call) === ownLoader(this.#call)) return true
    // Another's own loader may hang again, or be bound to a transaction that has lost our context in a callback.
    return !this.sourceCall?.isOverdue && !this.#parts.state.running.writing.has(this.id)
  }

  join(waiter: Waiter, caller: Caller | undefined): void {
    this.answers.add(waiter, caller)
    // The loader will run again, for this caller.
    if (this.sourceCall?.isOverdue && this.hasContext) this.#context = new AsyncResource('tiercel')
    this.sourceCall?.joined(!waiter.isBackground, caller !== undefined)
  }

  /** It has been started because `earlier` could not be joined. */
  succeed(earlier: Load): void {
    if (earlier.sourceCall?.isOverdue) earlier.abandon()
    else if (earlier.fence.state === 'loading' && earlier.fence.isAged) {
      earlier.#turns ??= new Turns(earlier)
      this.#turns = earlier.#turns
    }
  }

  // What invalidations, the source and other loaders ask of it

  abandon(): void {
    this.fence.abandon()
  }

  noticeGap(): void {
    this.answers.standby?.withdraw()
    this.fence.noticeGap()
    if (this.answers.hasTimedOut) this.abandon()
  }

  unregistered(): void {
    this.fence.horizon?.close()
  }

  withhold(): void {
    this.fence.isWithheld = this.fence.isSkipped = true
    this.abandon()
    this.answers.sendGuestsAway(true)
  }

  limit(outer: Horizon): void {
    this.fence.limit(outer)
  }

  get validUntil(): number {
    return this.fence.validUntil
  }

  get knownTags(): readonly string[] {
    const named = this.fence.named ?? (this.#parts.policy.tags ? [ANY_TAG] : NO_TAGS)
    return [...(this.#call?.tags ?? NO_TAGS), ...named]
  }

  get standing(): Standing {
    const { standing } = this.fence
    // An early answer comes before Redis has said whether its lease stood.
    return standing === 'current' && this.answers.early !== undefined ? 'unstored' : standing
  }

  get waiters(): Waiters {
    return this.answers.waiters
  }

  get dependencies(): Dependencies | undefined {
    return this.fence.dependencies
  }

  get isHurried(): boolean {
    return this.#claimsFirst || this.#parts.store.roundTrip >= FAR
  }

  get hasContext(): boolean {
    return this.#context !== undefined
  }

  get recentlyWritten(): boolean {
    return this.fence.isRecent || this.#call?.minVersion !== undefined
  }

  begin(): void {
    this.fence.begin(this.#call)
  }

  skip(): void {
    this.fence.isSkipped = true
  }

  tag(tags: readonly string[]): void {
    this.fence.name(tags)
  }

  follow(dependencies: Dependencies): void {
    this.fence.follow(dependencies)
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
