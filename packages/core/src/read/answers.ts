import type { Origin } from '../api/calls.js'
import type { Caller } from '../dependencies/caller.js'
import type { LocalEntry } from '../local/entry.js'
import { after, type Cancel } from '../runtime/timers.js'
import { wasShed } from '../source/outage.js'
import type { LoadRequest } from '../source/source.js'
import type { Fence } from './fence.js'
import type { LoadParts, Purpose } from './parts.js'
import { Standby } from './standby.js'
import { type Waiter, Waiters } from './waiters.js'

export const REFRESH_BACKOFF = 1000

/** Gives the callers of one load the best answer that there is: its value, an expired one, another try, the fallback, or the error. */
export class Answers {
  waiters = new Waiters()
  /** The value that it has given out while its fill is still on the way. */
  early: LocalEntry | undefined = undefined
  hasTimedOut = false
  readonly standby: Standby | undefined

  constructor(
    private readonly parts: LoadParts,
    private readonly purpose: Purpose,
    private readonly fence: Fence,
    mayStandBy: boolean,
  ) {
    this.standby = mayStandBy ? new Standby(parts.policy.softTimeout, () => this.#serveStandby()) : undefined
  }

  add(waiter: Waiter, caller: Caller | undefined): void {
    this.waiters.add(waiter, caller)
    if (this.early !== undefined) this.settle(this.early, 'source')
    else if (this.standby?.isOverdue) this.#serveStandby()
  }

  /** Says how many were answered. */
  settle(entry: LocalEntry | undefined, origin: Origin): number {
    const count = this.waiters.settle(entry, origin)
    this.fence.horizon?.release()
    if (entry !== undefined && this.purpose !== 'warm') entry.hits += count
    return count
  }

  /** Lets the callers wait for the fill no longer than this. */
  settleWithin(ms: number, entry: LocalEntry): Cancel | undefined {
    const settle = (): undefined => {
      this.early = entry
      this.settle(entry, 'source')
    }
    return ms === 0 ? settle() : after(ms, settle)
  }

  /**
   * Those who joined after an invalidation that concerned the load, unknown to it, must read again. So must all, if a
   * writer may have loaded uncommitted rows or must see them, or if the cache is strong.
   */
  sendGuestsAway(isForAll = this.waiters.hasWriter || this.parts.policy.consistency === 'strong'): void {
    this.waiters.sendAway((waiter) => waiter.leaves?.(isForAll ? -1 : this.fence.sequence))
  }

  /** Serves the standby if there is one, and reports an error that no caller will get. */
  report({ id }: LoadRequest, error: unknown): void {
    const { state, clock, reporter, where } = this.parts
    const isServed = this.#serveStandby()
    if (isServed) reporter.error(`${where}: a load failed`, error)
    if (isServed || !this.waiters.isEmpty || this.hasTimedOut) return
    const isRefresh = this.purpose === 'refresh'
    if (isRefresh) state.local.peek(id)?.backOff(clock.now(), REFRESH_BACKOFF)
    if (!wasShed(error)) reporter.error(`${where}: a ${isRefresh ? 'refresh' : 'load'} failed`, error)
  }

  /** Answers those who wait at present. Others may join meanwhile. */
  async fail(request: LoadRequest, error: unknown): Promise<void> {
    const { entries, clock, policy } = this.parts
    const { waiters } = this
    const fallback = this.purpose === 'reload' ? undefined : policy.fallback
    this.waiters = new Waiters()
    waiters.sendAway((waiter) => waiter.retries?.(error))
    if (fallback === undefined || waiters.isEmpty) return waiters.fail(error)
    try {
      const value = await request.enter(() => fallback(entries.addressing.intact(request), error))
      waiters.settle(entries.unstored(request, value, clock.now()), 'fallback')
    } catch (thrown) {
      waiters.fail(thrown)
    }
  }

  #serveStandby(): boolean {
    const { state, clock, counts } = this.parts
    const entry = this.standby?.usable(state.trust, clock.now())
    if (entry === undefined || !this.fence.isRegistered || this.waiters.isEmpty) return false
    counts.staleServed += this.settle(entry, 'stale')
    return true
  }
}
