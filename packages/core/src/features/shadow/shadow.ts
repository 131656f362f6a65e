import { AsyncResource } from 'node:async_hooks'
import { isDeepStrictEqual } from 'node:util'
import type { Origin } from '../../api/calls.js'
import { Caller } from '../../dependencies/caller.js'
import type { Address } from '../../keys/address.js'
import type { LocalEntry } from '../../local/entry.js'
import type { Call } from '../../read/call.js'
import { Load } from '../../read/load.js'
import type { LoadParts, Wanted } from '../../read/parts.js'
import type { ReadListener } from '../../read/read-listener.js'
import type { Reader, Reads } from '../../read/reader.js'
import { type Answer, awaitAnswer, type Waiter } from '../../read/waiters.js'
import { ignore } from '../../runtime/reporter.js'
import { NO_SHADOW } from '../../runtime/stats.js'
import { untilAborted } from '../../runtime/timers.js'
import type { Invalidator } from '../../write/invalidator.js'
import { ShadowLoad, ShadowReader } from './reader.js'
import { Suspects, Witness } from './suspects.js'

interface Read {
  readonly address: Address
  readonly call: Call | undefined
  readonly waiter: Waiter
  readonly mayLoad: boolean
  readonly caller: Caller | undefined
  /** False for a read that would not be made with the cache on. It is compared all the same. */
  readonly isCounted: boolean
  direct?: Load
}

const NO_SAMPLE: ReadListener = {
  threshold: Number.NEGATIVE_INFINITY,
  follow: (_id, waiter) => waiter,
  ...{ countHitsOf: ignore, hit: ignore, missed: ignore, stored: ignore, ended: ignore },
}

/*
 * In shadow mode each read asks the source exactly once, and is answered by that. It first takes the path of a normal
 * read. If that leads to the source, its load is the one, and fills both tiers as usual. If the cache would have
 * answered, a direct load follows, which stores nothing, and the two values are compared.
 */
export class Shadow implements Reads {
  stats = { ...NO_SHADOW }
  readonly suspects: Suspects
  readonly #counted: Reader
  readonly #uncounted: Reader

  constructor(
    private readonly parts: LoadParts<Load>,
    private readonly reader: Reader,
    invalidator: Invalidator,
  ) {
    this.suspects = new Suspects({ ...parts, invalidator }, (reads) => (this.stats.wouldBeStale += reads))
    this.#counted = new ShadowReader(parts)
    this.#uncounted = new ShadowReader({ ...parts, sample: NO_SAMPLE })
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
    const caller = Caller.current()
    state.checkOpen()
    store.wake()
    this.#follow({ address, call, waiter, mayLoad, caller, isCounted: !wouldNotRun(caller) })
  }

  /** Takes the path of a normal read. */
  #follow(read: Read): void {
    const { state } = this.parts
    const { address, call, waiter, mayLoad, caller } = read
    const { id } = address
    this.#count(read, 'requests')
    const entry = this.#readerOf(read).hit(id, call)
    if (entry !== undefined) this.#askSource(read, this.#wouldHit(read, entry, 'local'))
    else if (mayLoad && state.mayShare(id) && state.running.get(id)?.mayJoin(call, 'read')) {
      // It would have shared that load, which began before this read did.
      this.#count(read, 'wouldHit')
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
      if (load?.wasHeld) this.#count(read, 'wouldHit')
      counts.misses++
      waiter.settle(found, origin)
    }
    const fail = (error: unknown): void => {
      counts.misses++
      waiter.fail(error)
    }
    load = this.#readerOf(read).miss(address, mayLoad ? 'read' : 'lookup', call, {
      next: undefined,
      settle,
      fail,
    })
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
    this.#count(read, 'wouldHit')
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
        if (differs && isComparable) this.suspects.add(witness, Number(read.isCounted))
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

  #readerOf({ isCounted }: Read): Reader {
    return isCounted ? this.#counted : this.#uncounted
  }

  #count({ isCounted }: Read, figure: 'requests' | 'wouldHit'): void {
    if (isCounted) this.stats[figure]++
  }
}

function isSame(one: LocalEntry | undefined, other: LocalEntry | undefined): boolean {
  // The filter knows that there is no row, but not whether the loader calls that `null`.
  return other === undefined ? one?.isAbsent !== false : isDeepStrictEqual(one?.take(), other.take())
}

/** Whether this loader runs only because its cache is not on: that would have hit, or waited for another instance. */
function wouldNotRun(caller: Caller | undefined): boolean {
  const isSpared = (load: unknown): boolean =>
    load instanceof ShadowLoad ? load.wasHeld : load instanceof Load && load.purpose === 'direct'
  return caller?.loader?.loads.every(isSpared) === true
}
