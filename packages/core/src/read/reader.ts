import { AsyncResource } from 'node:async_hooks'
import type { Clock } from '../api/instance.js'
import type { Counts } from '../api/stats.js'
import { Caller } from '../dependencies/caller.js'
import { waitsFor } from '../dependencies/cycles.js'
import type { Address } from '../keys/address.js'
import type { KeyId } from '../keys/key.js'
import type { LocalEntry } from '../local/entry.js'
import type { LocalTier } from '../local/local-tier.js'
import type { LocalTags } from '../local/tags.js'
import type { Trust } from '../local/trust.js'
import { attempt } from '../runtime/reporter.js'
import { untilAborted } from '../runtime/timers.js'
import { loadersFor, ownLoader } from '../source/source.js'
import { type Call, carries, meets } from './call.js'
import { InnerRead } from './inner-read.js'
import { Load } from './load.js'
import type { LoadParts, Purpose, Wanted } from './parts.js'
import type { ReadListener } from './read-listener.js'
import { type Answer, awaitAnswer, Guest, type Waiter } from './waiters.js'

/** After joining so many loads that failed for their own callers' reasons, a caller runs its own. */
const MOST_RETRIES = 2

/** What a user's read goes through: a `Reader`, or in shadow mode what stands before one. */
export interface Reads extends Pick<Reader, 'hit' | 'look' | 'answer'> {
  miss(address: Address, wanted: 'read' | 'lookup', call: Call | undefined, waiter: Waiter): void
}

/** A read's first two stops: the local tier, then the running loads. */
export class Reader {
  readonly #parts: LoadParts<Load>
  readonly #local: LocalTier
  readonly #trust: Trust
  readonly #tags: LocalTags
  readonly #clock: Clock
  readonly #counts: Counts
  readonly #sample: ReadListener

  constructor(parts: LoadParts<Load>) {
    this.#parts = parts
    this.#local = parts.state.local
    this.#trust = parts.state.trust
    this.#tags = parts.tags
    this.#clock = parts.clock
    this.#counts = parts.counts
    this.#sample = parts.sample
    parts.sample.countHitsOf(parts.counts)
  }

  /** The local entry, if it may be returned. Counts as a request only then. */
  hit(id: KeyId, call?: Call): LocalEntry | undefined {
    const entry = this.#local.get(id)
    if (entry === undefined || entry.isUnconfirmed) return this.#missed()
    const now = this.#clock.now()
    const isPlain = now < entry.plainUntil && now < this.#trust.until && call === undefined
    if (!isPlain && !this.#admit(entry, now, call)) return this.#missed()
    this.#counts.localHits++
    entry.hits++
    if (entry.hash < this.#sample.threshold) this.#sample.hit(entry, now)
    const caller = Caller.current()
    if (caller !== undefined) caller.dependencies?.read(this.#parts.party, id, entry)
    return entry
  }

  /** As `peek`, for a user, whose loader then depends on what it saw. */
  look(id: KeyId): LocalEntry | undefined {
    const dependencies = Caller.current()?.dependencies
    // What a loader builds would outlive a value that Redis refuses.
    const entry = this.peek(id, dependencies === undefined)
    dependencies?.read(this.#parts.party, id, entry)
    return entry
  }

  /** As `hit`, without leaving any trace. */
  peek(id: KeyId, mayBeUnconfirmed = false): LocalEntry | undefined {
    const entry = this.#local.peek(id)
    if (entry === undefined || (!mayBeUnconfirmed && entry.isUnconfirmed)) return undefined
    this.#parts.store.wake()
    return this.#isUsable(entry, this.#clock.now()) ? entry : undefined
  }

  /** Has `waiter` answered by the key's running load, or by a new one. It gives that load. */
  miss(address: Address, wanted: Wanted, call: Call | undefined, waiter: Waiter, retries = 0): Load {
    const { state } = this.#parts
    state.checkOpen()
    const registered = wanted === 'direct' ? undefined : state.running.get(address.id)
    if (registered?.unconfirmed !== undefined) {
      const again = (): unknown => this.miss(address, wanted, call, waiter, retries)
      registered.unconfirmed.push(this.#afterFill(registered, wanted, call, waiter, again))
      return registered
    }
    const purpose = this.canLoad(call) ? wanted : 'lookup'
    const isCounted = wanted !== 'warm' && retries === 0
    const caller = Caller.current()
    // Only a registered load hears of invalidations, which a loader's lookup must.
    const mayJoin = (purpose !== 'lookup' || caller !== undefined) && state.mayShare(address.id)
    const running = mayJoin ? registered : undefined
    const reader = wanted === 'warm' ? undefined : caller
    const isAwaited = reader !== undefined && purpose !== 'lookup' && this.#isAwaited(reader, address)
    if (!isAwaited && running?.mayJoin(call, purpose) && retries < MOST_RETRIES) {
      if (isCounted) this.#counts.coalesced++
      const again = (): unknown =>
        call?.signal?.throwIfAborted() ?? this.miss(address, wanted, call, waiter, retries + 1)
      const loader = ownLoader(running.call)
      const isOthers = loader !== undefined && loader !== ownLoader(call)
      running.join(
        this.followed(new Guest(waiter, isOthers, this.#tags.sequence, again), running, reader),
        caller,
      )
      return running
    }
    const load = this.open(address, purpose, call)
    if (running !== undefined && purpose !== 'lookup' && !isAwaited) load.succeed(running)
    if (wanted === 'warm') this.#sample.stored(address.id)
    const kind = purpose === 'lookup' ? purpose : state.mode === 'bypass' ? 'bypassed' : 'loaded'
    const sampled = isCounted && wanted !== 'direct' ? this.#sample.follow(address.id, waiter, kind) : waiter
    // It hears of no invalidation, so its caller says what the loader depends on.
    load.join(wanted === 'direct' ? waiter : this.followed(sampled, load, reader), caller)
    load.read(isCounted, isAwaited)
    return load
  }

  /** Makes the load's answer a dependency of `caller`. */
  followed(waiter: Waiter, load: Load, caller: Caller | undefined): Waiter {
    const dependencies = caller?.dependencies
    return dependencies === undefined ? waiter : new InnerRead(waiter, dependencies, this.#parts.party, load)
  }

  /** Waits for the whole answer, on the call's own conditions. To give up leaves the load running for the others. */
  answer(address: Address, wanted: Wanted, call?: Call): Promise<Answer> {
    const answer = awaitAnswer(this.#parts.where, call, (waiter) => this.miss(address, wanted, call, waiter))
    return untilAborted(answer, call?.signal)
  }

  /** A load that its caller drives. */
  open({ id, key, scope }: Address, purpose: Purpose, call: Call | undefined): Load {
    if (purpose === 'set' || purpose === 'reserve') this.#sample.stored(id)
    return new Load(this.#parts, id, key, scope, purpose, call)
  }

  canLoad(call?: Call): boolean {
    return loadersFor(call, this.#parts.policy) !== undefined
  }

  /** Answers a read that came while `load` awaited Redis's answer to its fill, or else has it start `again`. */
  #afterFill(
    load: Load,
    wanted: Wanted,
    call: Call | undefined,
    waiter: Waiter,
    again: () => unknown,
  ): (loaded: LocalEntry | undefined) => void {
    const mayShare = !this.#parts.isShadow && wanted !== 'warm' && load.suits(call)
    const answer = (loaded: LocalEntry | undefined): void => {
      const entry = wanted === 'warm' ? this.peek(load.id) : this.hit(load.id, call)
      if (entry !== undefined) waiter.settle(entry, 'local')
      else if (loaded !== undefined && mayShare) {
        this.#counts.coalesced++
        this.followed(waiter, load, Caller.current()).settle(loaded, 'source')
      } else again()
    }
    const fail = (error: unknown): void => waiter.fail(error)
    return AsyncResource.bind((loaded) => attempt(() => answer(loaded), fail))
  }

  /** Whether a batch that loads this key is itself waiting for `caller`. Throws for a cycle. */
  #isAwaited(caller: Caller, address: Address): boolean {
    const { party } = this.#parts
    try {
      return waitsFor(caller, party, address)
    } catch (error) {
      caller.dependencies?.read(party, address.id, undefined)
      throw error
    }
  }

  #missed(): undefined {
    this.#sample.missed()
  }

  #isUsable(entry: LocalEntry, now: number): boolean {
    return now < entry.until && this.#trust.covers(entry.startedAt, now) && entry.tagsStand(this.#tags.ended)
  }

  #admit(entry: LocalEntry, now: number, call: Call | undefined): boolean {
    if (!this.#isUsable(entry, now)) {
      if (entry.invalidatedTag !== undefined) this.#sample.ended(entry.id)
      this.#local.removeIfEnded(entry, now)
      return false
    }
    if (!carries(entry.tags, call)) return false
    const { details } = entry
    if (details === undefined) return true
    if (!meets(details.version, call)) return false
    const { expireAfterAccess } = this.#parts.policy
    if (expireAfterAccess !== undefined)
      entry.until = Math.min(details.latest, Math.floor(now + expireAfterAccess))
    if (now >= details.refreshAt) Load.refresh(this.#parts, entry, call)
    return true
  }
}
