import { AsyncResource } from 'node:async_hooks'
import type { Origin } from '../api/calls.js'
import { StaleVersionError } from '../api/errors.js'
import type { Caller } from '../dependencies/caller.js'
import type { LocalEntry } from '../local/entry.js'
import { attempt } from '../runtime/reporter.js'
import { isAbort, isDown } from '../source/outage.js'
import type { Demand } from '../source/source.js'
import { type Call, isOlder } from './call.js'

/** A caller of a load. There is no entry for a lookup that missed, or a key that the filter turned away. */
export interface Waiter {
  next: Waiter | undefined
  /** Set if it yields to readers. */
  readonly isBackground?: boolean | undefined
  settle(entry: LocalEntry | undefined, origin: Origin): void
  fail(error: unknown): void
  /** Starts again, and says so, if the error may be another caller's alone. */
  retries?(error: unknown): boolean
  /** Starts again, and says so, if it joined after the instance's tags had this `sequence`. */
  leaves?(sequence: number): boolean
}

/** The callers of one load, in order. It is a linked list, since most loads have one. */
export class Waiters implements Demand {
  readers = 0
  callers: Caller[] | undefined = undefined
  #first: Waiter | undefined = undefined
  #last: Waiter | undefined = undefined

  get isEmpty(): boolean {
    return this.#first === undefined
  }

  get hasWriter(): boolean {
    return this.callers?.some(({ isInsideWrite }) => isInsideWrite) === true
  }

  add(waiter: Waiter, caller?: Caller): void {
    if (!waiter.isBackground) this.readers++
    if (caller !== undefined) {
      this.callers ??= []
      this.callers.push(caller)
      caller.awaitLoad()
    }
    if (this.#last === undefined) this.#first = waiter
    else this.#last.next = waiter
    this.#last = waiter
  }

  /** Answers everyone who waits at present, and says how many they were. */
  settle(entry: LocalEntry | undefined, origin: Origin): number {
    let count = 0
    for (let waiter = this.#take(); waiter !== undefined; waiter = waiter.next, count++) {
      try {
        waiter.settle(entry, origin)
      } catch (error) {
        // A class's or a codec's `decode` may run again for each reader.
        waiter.fail(error)
      }
    }
    return count
  }

  fail(error: unknown): void {
    for (let waiter = this.#take(); waiter !== undefined; waiter = waiter.next) waiter.fail(error)
  }

  /** Sends away those who start again. */
  sendAway(startsAgain: (waiter: Waiter) => boolean | undefined): void {
    for (let waiter = this.#take(), next = waiter; waiter !== undefined; waiter = next) {
      next = waiter.next
      waiter.next = undefined
      if (!startsAgain(waiter)) this.add(waiter)
    }
  }

  #take(): Waiter | undefined {
    const first = this.#first
    if (this.callers !== undefined) for (const caller of this.callers) caller.gotLoad()
    this.#first = this.#last = this.callers = undefined
    this.readers = 0
    return first
  }
}

export class ValueWaiter implements Waiter {
  next: Waiter | undefined = undefined

  constructor(
    private readonly resolve: (value: unknown) => void,
    readonly fail: (error: unknown) => void,
  ) {}

  settle(entry: LocalEntry | undefined): void {
    this.resolve(entry?.take())
  }
}

/** The values of a `getMany`, which has one promise however many keys it has. */
export class ManyValues {
  readonly values: unknown[] = []
  /** The loop that starts the loads counts as one. */
  #outstanding = 1

  constructor(
    readonly where: string,
    readonly call: Call | undefined,
    private readonly resolve: (values: unknown[]) => void,
    readonly reject: (error: unknown) => void,
  ) {}

  /** Waits for the next value in order. */
  waiter(): Waiter {
    this.#outstanding++
    return new OneOfMany(this, this.values.push(undefined) - 1)
  }

  done(): void {
    if (--this.#outstanding === 0) this.resolve(this.values)
  }
}

class OneOfMany implements Waiter {
  next: Waiter | undefined = undefined

  constructor(
    private readonly many: ManyValues,
    private readonly index: number,
  ) {}

  settle(entry: LocalEntry | undefined): void {
    const { many } = this
    checkVersion(many.where, entry, many.call)
    many.values[this.index] = entry?.take()
    many.done()
  }

  fail(error: unknown): void {
    this.many.reject(error)
  }
}

export interface Answer {
  readonly entry: LocalEntry | undefined
  readonly origin: Origin
}

export function awaitAnswer(
  where: string,
  call: Call | undefined,
  start: (waiter: Waiter) => void,
): Promise<Answer> {
  return new Promise((resolve, fail) => {
    const settle = (entry: LocalEntry | undefined, origin: Origin): void => {
      checkVersion(where, entry, call)
      resolve({ entry, origin })
    }
    start({ next: undefined, settle, fail })
  })
}

/** A caller who has joined a load that runs in another's context, and perhaps with another's own loader. */
export class Guest extends AsyncResource implements Waiter {
  next: Waiter | undefined = undefined

  constructor(
    private readonly waiter: Waiter,
    private readonly isOthersLoader: boolean,
    private readonly joinedAt: number,
    private readonly again: () => void,
  ) {
    super('tiercel')
  }

  get isBackground(): boolean | undefined {
    return this.waiter.isBackground
  }

  settle(entry: LocalEntry | undefined, origin: Origin): void {
    this.waiter.settle(entry, origin)
  }

  fail(error: unknown): void {
    this.waiter.fail(error)
  }

  retries(error: unknown): boolean {
    if (this.waiter.retries?.(error)) return true
    return !isDown(error) && (this.isOthersLoader || isAbort(error)) && this.#startAgain()
  }

  leaves(sequence: number): boolean {
    return this.joinedAt > sequence && this.#startAgain()
  }

  #startAgain(): true {
    attempt(
      () => this.runInAsyncScope(this.again),
      (thrown) => this.fail(thrown),
    )
    return true
  }
}

function checkVersion(where: string, entry: LocalEntry | undefined, call: Call | undefined): void {
  const version = entry?.details?.version
  if (isOlder(version, call?.minVersion))
    throw new StaleVersionError(
      `${where}: the source has version ${version}, and minVersion is ${call?.minVersion}`,
    )
}
