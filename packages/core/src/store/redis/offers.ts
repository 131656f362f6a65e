import type { Argument } from '../../client/connection.js'
import { realClock } from '../../runtime/clock.js'
import { pause } from '../../runtime/timers.js'
import { Lease } from '../lease.js'
import { writeEntries } from '../record.js'
import type { Offer } from '../store.js'
import type { RedisAccess } from './access.js'
import type { CacheSync } from './cache-sync.js'
import type { ChangeItem } from './change-item.js'

/*
 * A `set` takes a lease and then fills it, so that a request which was given up and lands late stores nothing. To save
 * the second trip, it offers its value with the first, and a deadline on the server's clock does the lease's job: past
 * it the script only takes the lease, and a `set` that has failed says so only once it has passed.
 */

/** Offers are not paced as fills are, so only this many bytes of one cache's are on their way. */
const MOST_BYTES = 64 * 1024
const LONGEST_DEADLINE = 100
/** An instance in use reads the server's clock each second. An idle one does not, and the clocks drift apart. */
const OFFSET_LASTS = 5000
/** The script puts in its own. */
const NO_STAMP = { server: 0, epoch: 0, tick: 0, gaps: 0 }

export class Offers {
  /** Set while an offer that has failed may still be stored. A later change would not outlast it. */
  lapsing: Promise<void> | undefined
  #bytes = 0
  /** Of the offer that lasts longest, on the real clock. */
  #lapsesAt = 0

  constructor(
    private readonly redis: RedisAccess,
    private readonly sync: CacheSync,
  ) {}

  /** Says whether the value may travel with its change. If so, it must be ended. */
  begin({ bytes }: Offer, isStrong: boolean): boolean {
    const { router, stamps } = this.redis
    if (router.environment.clock.now() - stamps.home.offsetAt > OFFSET_LASTS) return false
    // Strong readers must drop the old value before anyone can read the new.
    if (isStrong || router.isSharded || !router.isUp || this.#bytes + bytes > MOST_BYTES) return false
    this.#bytes += bytes
    return true
  }

  end({ bytes }: Offer): void {
    this.#bytes -= bytes
  }

  /** The entries that the items offer, and their deadline. */
  arguments(items: readonly ChangeItem[]): Argument[] {
    const offering = items.filter(({ offer }) => offer !== undefined)
    if (offering.length === 0) return ['', 0]
    const { router, stamps } = this.redis
    const { offset } = stamps.home
    const entries = offering.map(({ change: { id, token = '' }, offer }) => {
      const lease = new Lease(id, '', token, NO_STAMP, offset)
      return { lease, contents: (offer as Offer).contents(lease) }
    })
    const { clock, timeout } = router.environment
    const window = Math.min(LONGEST_DEADLINE, timeout) + router.roundTrip
    // The offset may be too high by as much as a round trip.
    this.#lapsesAt = Math.max(this.#lapsesAt, realClock.now() + window + router.roundTrip)
    return [writeEntries(entries, this.sync.options.variant), Math.floor(clock.now() + offset + window)]
  }

  /** Resolves once nothing that has been offered so far can be stored. */
  lapsed(): Promise<void> {
    const lapsing = pause(Math.max(0, this.#lapsesAt - realClock.now())).then(() => {
      if (this.lapsing === lapsing) this.lapsing = undefined
    })
    this.lapsing = lapsing
    return lapsing
  }
}
