import { MOST_FRUITLESS } from '../../read/claim.js'

/** A key's lease while its load runs, and the loads of other instances that wait for it. */
export class RunningLoad {
  /** The instances on which a new read has a load to join. */
  readonly #joinable = new Set<number>()

  /** `waiting` has, for each load that waits, how many leases it has seen. */
  constructor(
    readonly endsAt: number,
    holder: number | undefined,
    private readonly waiting: number[] = [],
  ) {
    if (holder !== undefined) this.#joinable.add(holder)
  }

  join(instance: number): void {
    if (!this.#joinable.has(instance)) this.waiting.push(1)
    this.#joinable.add(instance)
  }

  /** A write has taken the lease away. One of those that wait gets the next, and some give up waiting. */
  overtake(endsAt: number): { next: RunningLoad | undefined; alone: number } {
    const others = this.waiting.slice(1)
    const patient = others.map((seen) => seen + 1).filter((seen) => seen <= MOST_FRUITLESS)
    const next = this.waiting.length > 0 ? new RunningLoad(endsAt, undefined, patient) : undefined
    return { next, alone: others.length - patient.length }
  }
}
