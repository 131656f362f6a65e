import { AsyncResource } from 'node:async_hooks'
import { isDeepStrictEqual } from 'node:util'
import type { Origin } from '../../api/calls.js'
import { Caller } from '../../dependencies/caller.js'
import type { Address } from '../../keys/address.js'
import type { LocalEntry } from '../../local/entry.js'
import type { Call } from '../../read/call.js'
import { Load } from '../../read/load.js'
import type { LoadParts, Wanted } from '../../read/parts.js'
import type { Reader, Reads } from '../../read/reader.js'
import { type Answer, awaitAnswer, type Waiter } from '../../read/waiters.js'
import { NO_SHADOW } from '../../runtime/stats.js'
import { untilAborted } from '../../runtime/timers.js'
import type { Invalidator } from '../../write/invalidator.js'
import { ShadowReader } from './reader.js'
import { Suspects, Witness } from './suspects.js'

interface Read {
  readonly address: Address
  readonly call: Call | undefined
  readonly waiter: Waiter
  readonly mayLoad: boolean
  readonly caller: Caller | undefined
  direct?: Load
}

/*
 * In shadow mode each read asks the source exactly once, and is answered by that. It first takes the path of a normal
 * read. If that leads to the source, its load is the one, and fills both tiers as usual. If the cache would have
 * answered, a direct load follows, which stores nothing, and the two values are compared.
 */
export class Shadow implements Reads {
  stats = { ...NO_SHADOW }
  readonly suspects: Suspects
  readonly #alongside: Reader

  constructor(
    private readonly parts: LoadParts<Load>,
    private readonly reader: Reader,
    invalidator: Invalidator,
  ) {
    this.suspects = new Suspects({ ...parts, invalidator }, (reads) => (this.stats.wouldBeStale += reads))
    this.#alongside = new ShadowReader(parts)
    // A gap in the bus then reaches the witnesses.
    parts.state.isFollowed = true
  }

  hit(): undefined {}

  look(): undefined {}

  answer(address: Address, wanted: Wanted, call?: Call): Promise<Answer> {
    const answer = awaitAnswer(this.parts.where, call, (waiter) => this.miss(address, wanted, call, waiter))
    return untilAborted(answer, call?.signal)
  }

  miss(address: Address, wanted: Wanted, call: Call | undefined, waiter: Waiter): void {
    const { state, store } = this.parts
    const mayLoad = wanted !== 'lookup' && this.reader.canLoad(call)
    const read: Read = { address, call, waiter, mayLoad, caller: Caller.current() }
    state.checkOpen()
    store.wake()
    // With the outer cache on, its loader would not have run, so this read would not have been made.
    if (isForDirectLoad(read.caller)) this.#askSource(read, waiter)
    else this.#follow(read)
  }

  /** Takes the path of a normal read. */
  #follow(read: Read): void {
    const { state } = this.parts
    const { address, call, waiter, mayLoad, caller } = read
    const { id } = address
    this.stats.requests++
    const entry = this.#alongside.hit(id, call)
    if (entry !== undefined) this.#askSource(read, this.#wouldHit(read, entry, 'local'))
    else if (mayLoad && state.mayShare(id) && state.running.get(id)?.mayJoin(call, 'read')) {
      // It would have shared that load, which began before this read did.
      this.stats.wouldHit++
      caller?.dependencies?.readUnfollowed()
      this.#askSource(read, waiter)
    } else this.#askRedis(read)
  }

  #askRedis(read: Read): void {
    const { counts, batches } = this.parts
    const { address, call, waiter, mayLoad } = read
    const context = new AsyncResource('tiercel')
    let load: Load | undefined
    const settle = (found: LocalEntry | undefined, origin: Origin): void => {
      const isFiltered = mayLoad && found === undefined
      if (origin === 'local' || origin === 'redis' || isFiltered) {
        // An invalidation may be heard before the reply that it has made old.
        const isOvertaken = load?.standing === 'outdated'
        const compare = (): void =>
          this.#askSource(
            read,
            this.#wouldHit(read, found, origin === 'local' ? origin : 'redis', isOvertaken),
          )
        batches.resume(load?.takeBatch(), () => context.runInAsyncScope(compare))
        return
      }
      if (load?.wasHeld) this.stats.wouldHit++
      counts.misses++
      waiter.settle(found, origin)
    }
    const fail = (error: unknown): void => {
      counts.misses++
      waiter.fail(error)
    }
    load = this.#alongside.miss(address, mayLoad ? 'read' : 'lookup', call, { next: undefined, settle, fail })
  }

  /** A caller who only looks is told that there is nothing, and goes to the source by itself. */
  #askSource(read: Read, waiter: Waiter): void {
    if (read.mayLoad) read.direct = this.reader.miss(read.address, 'direct', read.call, waiter)
    else {
      this.parts.counts.misses++
      waiter.settle(undefined, 'source')
    }
  }

  /** Counts a read that `entry` would have answered, and gives the waiter for its direct load. */
  #wouldHit(read: Read, entry: LocalEntry | undefined, tier: Witness['tier'], isOvertaken = false): Waiter {
    const { tags, party } = this.parts
    const { address, waiter, mayLoad, caller } = read
    this.stats.wouldHit++
    if (!mayLoad) return waiter
    const witness = new Witness(tags, party.name, address, entry, tier)
    if (isOvertaken) witness.abandon()
    // A loader has been made to depend on `entry`, which says nothing of a value that differs from it.
    const unfollow = (): void => (caller?.isOver ? undefined : caller?.dependencies?.readUnfollowed())
    return {
      next: undefined,
      settle: (truth, origin) => {
        const isComparable = origin === 'source' && !read.direct?.fence.isSkipped
        const differs = !isComparable || !isSame(truth, entry)
        if (differs) unfollow()
        if (differs && isComparable) this.suspects.add(witness)
        else witness.release()
        waiter.settle(truth, origin)
      },
      fail: (error) => {
        unfollow()
        witness.release()
        waiter.fail(error)
      },
    }
  }
}

function isSame(one: LocalEntry | undefined, other: LocalEntry | undefined): boolean {
  // The filter knows that there is no row, but not whether the loader calls that `null`.
  return other === undefined ? one?.isAbsent !== false : isDeepStrictEqual(one?.take(), other.take())
}

function isForDirectLoad(caller: Caller | undefined): boolean {
  return caller?.loader?.loads.every((load) => load instanceof Load && load.purpose === 'direct') === true
}
