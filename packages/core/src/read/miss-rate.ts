import type { Store } from '../store/store.js'

const NEGLIGIBLE = 0.001
/** The weight of the latest read. */
const WEIGHT = 1 / 32
/** In milliseconds: what a claim that finds an entry costs more than a read, and the least that a round trip does. */
const [CLAIM_COST, LEAST_ROUND_TRIP] = [0.05, 0.08]
/** With more loads than this at once, Redis's own time counts for more than theirs. */
const FEW_LOADS = 4

/** A claim finds an entry too, at more cost to Redis. So a cache leaves out the read where misses make that pay. */
export class MissRate {
  #rate = 0

  favoursClaim(store: Pick<Store, 'roundTrip'>, loads: number): boolean {
    const rate = this.#rate
    if (rate * LEAST_ROUND_TRIP > CLAIM_COST) return true
    return loads <= FEW_LOADS && rate > NEGLIGIBLE && rate * store.roundTrip > CLAIM_COST
  }

  miss(): void {
    this.#rate += WEIGHT * (1 - this.#rate)
  }

  hit(): void {
    this.#rate -= WEIGHT * this.#rate
  }

  /** A Redis that refuses claims, as a full one does, may still answer reads. */
  reset(): void {
    this.#rate = 0
  }
}
