import type { LocalEntry } from '../local/entry.js'
import { StaleVersionError } from '../report/errors.js'

/** Where an answer came from. `stale` is an expired value that stood in for a failed or slow load. */
export type Origin = 'local' | 'redis' | 'source' | 'stale' | 'fallback'

/** A caller of a load. Nothing is there for a lookup that missed, or a key that the filter turned away. */
export interface Waiter {
  next: Waiter | undefined
  settle(entry: LocalEntry | undefined, origin: Origin): void
  fail(error: unknown): void
}

/** Waits for the value. */
export class ValueWaiter implements Waiter {
  next: Waiter | undefined = undefined
  readonly #resolve: (value: unknown) => void
  readonly #reject: (error: unknown) => void

  constructor(resolve: (value: unknown) => void, reject: (error: unknown) => void) {
    this.#resolve = resolve
    this.#reject = reject
  }

  settle(entry: LocalEntry | undefined): void {
    this.#resolve(entry?.take())
  }

  fail(error: unknown): void {
    this.#reject(error)
  }
}

/** The values of a `getMany`, which has one promise however many keys it has. */
export class Gathering {
  readonly values: unknown[] = []
  /** The loop that starts the loads counts as one. */
  #outstanding = 1
  readonly #resolve: (values: unknown[]) => void
  readonly reject: (error: unknown) => void

  constructor(resolve: (values: unknown[]) => void, reject: (error: unknown) => void) {
    this.#resolve = resolve
    this.reject = reject
  }

  /** Waits for the next value in order. */
  slot(): Waiter {
    this.#outstanding++
    return new Slot(this, this.values.push(undefined) - 1)
  }

  done(): void {
    if (--this.#outstanding === 0) this.#resolve(this.values)
  }
}

class Slot implements Waiter {
  next: Waiter | undefined = undefined
  readonly #gathering: Gathering
  readonly #index: number

  constructor(gathering: Gathering, index: number) {
    this.#gathering = gathering
    this.#index = index
  }

  settle(entry: LocalEntry | undefined): void {
    this.#gathering.values[this.#index] = entry?.take()
    this.#gathering.done()
  }

  fail(error: unknown): void {
    this.#gathering.reject(error)
  }
}

export interface Answer {
  readonly entry: LocalEntry | undefined
  readonly origin: Origin
}

export interface Conditions {
  readonly signal?: AbortSignal | undefined
  readonly minVersion?: number | undefined
}

/** Waits for the whole answer, on one caller's own conditions. To give up leaves the load running for the others. */
export function awaitAnswer(
  where: string,
  { signal, minVersion }: Conditions,
  start: (waiter: Waiter) => void,
): Promise<Answer> {
  return new Promise((resolve, reject) => {
    const abort = (): void => reject(signal?.reason)
    const fail = (error: unknown): void => {
      signal?.removeEventListener('abort', abort)
      reject(error)
    }
    const settle = (entry: LocalEntry | undefined, origin: Origin): void => {
      const version = entry?.extra?.version ?? Number.NaN
      if (minVersion !== undefined && version < minVersion) {
        reject(
          new StaleVersionError(
            `${where}: the source has version ${version}, and minVersion is ${minVersion}`,
          ),
        )
      }
      signal?.removeEventListener('abort', abort)
      resolve({ entry, origin })
    }
    signal?.addEventListener('abort', abort)
    try {
      start({ next: undefined, settle, fail })
    } catch (error) {
      fail(error)
    }
  })
}
