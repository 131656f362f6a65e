import type { Transaction } from '@tiercel/invalidation'
import { ignore } from '../runtime/reporter.js'
import { Caller, type Joined } from './caller.js'

/** A transaction of the source, as a driver's adapter tells of it. */
export class SourceTransaction implements Transaction, Joined {
  readonly number = Caller.numberTransaction()
  state: Joined['state'] = 'open'
  readonly #endings: (() => Promise<void>)[] = []

  join(): void {
    for (let caller = Caller.current(); caller !== undefined; caller = caller.parent) caller.join(this)
  }

  async end(isUndone: boolean): Promise<void> {
    this.state = isUndone ? 'undone' : 'ended'
    await Promise.all(this.#endings.splice(0).map((ending) => ending()))
  }

  afterwards(ending: () => Promise<void>): void {
    this.#endings.push(ending)
  }
}

/**
 * Runs a user's write function, and then `close`, which is told whether the write is known to stand. If the function has
 * left a transaction open, that is for its caller to commit, so `close` runs when it has ended.
 */
export async function runWrite<T>(
  write: () => T | PromiseLike<T>,
  close: (hasSucceeded: boolean) => Promise<void>,
): Promise<T> {
  const caller = new Caller()
  const end = async (hasSucceeded: boolean): Promise<void> => {
    let open = caller.end().filter(({ state }) => state === 'open')
    if (open.length === 0) return close(hasSucceeded)
    for (const transaction of open) {
      transaction.afterwards(async () => {
        open = open.filter((other) => other !== transaction)
        if (open.length === 0) await close(false)
      })
    }
  }
  let result: T
  try {
    result = await caller.run(write)
  } catch (error) {
    // It may have committed all the same. Its own error says more than one of ours would.
    await end(false).catch(ignore)
    throw error
  }
  await end(true)
  return result
}
