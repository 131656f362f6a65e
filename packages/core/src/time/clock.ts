import { performance as system } from 'node:perf_hooks'

/** Monotonic milliseconds. */
export interface Clock {
  now(): number
}

/** Real time, for deadlines on the network, which no test clock should move. */
export const realClock: Clock = system

/**
 * Follows the global `performance`, so that fake timers move it, and stays monotonic when they are
 * installed or removed. Reading that global costs as much as reading the clock, so we watch `Date`,
 * which fake timers replace at the same moment.
 */
export class SystemClock implements Clock {
  #date: DateConstructor = Date
  #source: Clock = globalThis.performance
  #shift = 0

  now(): number {
    if (Date !== this.#date) this.#follow()
    return this.#source.now() + this.#shift
  }

  #follow(): void {
    this.#date = Date
    const source: Clock = globalThis.performance
    if (source === this.#source) return
    const reached = this.#source.now() + this.#shift
    // A fake clock counts from zero at its installation.
    this.#shift = source === system ? reached - system.now() : reached
    this.#source = source
  }
}
