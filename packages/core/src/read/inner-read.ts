import type { Origin } from '../api/calls.js'
import type { AwaitedRead, Dependencies } from '../dependencies/dependencies.js'
import type { InnerLoad, Party } from '../dependencies/parties.js'
import type { LocalEntry } from '../local/entry.js'
import type { Waiter } from './waiters.js'

/** A loader that waits for a load. Whatever it is answered becomes one of its dependencies. */
export class InnerRead implements Waiter, AwaitedRead {
  next: Waiter | undefined = undefined

  constructor(
    private readonly waiter: Waiter,
    private readonly dependencies: Dependencies,
    readonly cache: Party,
    readonly load: InnerLoad<Dependencies>,
  ) {
    dependencies.await(this)
  }

  settle(entry: LocalEntry | undefined, origin: Origin): void {
    const { standing } = this.load
    const isStandIn = origin === 'stale' || origin === 'fallback'
    this.dependencies.answered(this, entry, isStandIn && standing === 'current' ? 'unstored' : standing)
    this.waiter.settle(entry, origin)
  }

  fail(error: unknown): void {
    this.dependencies.answered(this, undefined, this.load.standing)
    this.waiter.fail(error)
  }

  retries(error: unknown): boolean {
    return this.#left(this.waiter.retries?.(error))
  }

  leaves(since: number): boolean {
    return this.#left(this.waiter.leaves?.(since))
  }

  #left(hasLeft = false): boolean {
    if (hasLeft) this.dependencies.forget(this)
    return hasLeft
  }
}
