import type { Sample } from './tally.js'

/** A running call's share of the limit. */
export interface Place extends Omit<Sample, 'latency'> {
  readonly serial: number
}

/** When no call has started for this long, one more is tried. The time doubles until a call is answered. */
const FIRST_PATIENCE = 1000
const MOST_PATIENCE = 8000
/** A nested load's caller may hold what all running calls wait for, such as the pool's last connection. */
const NESTED_PATIENCE = 250
/** A trial that is answered in this share of the wait shows that the source is well, and the earlier calls hang. */
const PROMPT = 1 / 8

/**
 * Counts the running calls against a limit, and finds the ways out when they would block all others.
 *
 * A loader that waits for another load lends its place to such nested loads, so that they never wait for it. Its place
 * goes to no other call, which would let any number of loaders begin.
 */
export class Places {
  /** A limit that the user has given is never exceeded by calls that are at work. */
  isFixed = false
  #running = 0
  #lent = 0
  #serial = 0
  #startedAt = 0
  #patience = FIRST_PATIENCE
  /** The latest call that was let through for want of progress, and how many calls from before it still run. */
  #trial = { serial: -1, waited: 0, earlier: 0 }
  #hung = 0
  #hungBefore = 0

  get inUse(): number {
    return this.#running - this.#hung
  }

  hasRoom(limit: number, isNested: boolean): boolean {
    return this.inUse - (isNested ? this.#lent : 0) < limit
  }

  /** Whether the running calls have stood still for so long that one more should start all the same. */
  isStuck(isNested: boolean, now: number): boolean {
    const waited = now - this.#startedAt
    const isStuck = waited >= (isNested ? NESTED_PATIENCE : this.#patience)
    // Every loader waits for a load elsewhere, which may in turn wait for one of ours.
    return isStuck && (!this.isFixed || this.#lent === this.#running)
  }

  take(limit: number, now: number): Place {
    const [serial, waited] = [this.#serial++, now - this.#startedAt]
    if (this.inUse >= limit && waited >= this.#patience) {
      this.#trial = { serial, waited, earlier: this.#running }
      this.#patience = Math.min(2 * this.#patience, MOST_PATIENCE)
    }
    this.#running++
    this.#startedAt = now
    return { startedAt: now, inFlight: this.inUse, serial }
  }

  lend(change: 1 | -1): void {
    this.#lent += change
  }

  /** Such a call says nothing of the source, and no longer counts against the limit. */
  isHung({ serial }: Place): boolean {
    return serial < this.#hungBefore
  }

  answered({ serial, startedAt }: Place, now: number): void {
    const trial = this.#trial
    this.#patience = FIRST_PATIENCE
    if (serial !== trial.serial || this.isFixed || now - startedAt > PROMPT * trial.waited) return
    this.#hung = trial.earlier
    this.#hungBefore = serial
  }

  leave(place: Place): void {
    this.#running--
    if (place.serial < this.#trial.serial) this.#trial.earlier--
    if (this.isHung(place)) this.#hung--
  }
}
