import { COLUMNS, GROUPS, LOCAL, OWN, type Report, sizesOf } from './report.js'

/** The share of reads that may have been bypassed before what Redis answered no longer says how well it is shared. */
const MOST_BYPASSED = 0.02

/** The rates that a report implies, for a column and a size. */
export class Curves {
  readonly sizes: readonly number[]
  /** Whether the loads that were really made are those of the policy's own life. */
  readonly isMeasured: boolean
  /** How many instances are taken to share an entry, where nothing has shown that yet. */
  readonly #sharers: number

  constructor(
    private readonly report: Report,
    instances: number,
  ) {
    const { settings, totals, reads, loads } = report
    this.sizes = sizesOf(settings)
    this.isMeasured = totals.bypassed <= MOST_BYPASSED * totals.reads
    // If no instance's first read of a key found it in Redis, each key is routed to one instance.
    this.#sharers = this.isMeasured && (loads[0] ?? 0) < 0.98 * (reads[0] ?? 0) ? instances : 1
  }

  localHitRate(size: number, column: number = LOCAL): number {
    return this.#rest(this.#missesAlone(size, column) + this.report.totals.filtered)
  }

  offload(size: number, column: number): number {
    const { hasRedis } = this.report.settings
    if (!hasRedis) return this.#rest(this.#missesAlone(size, column))
    if (!this.isMeasured) return this.#rest(this.#missesAlone(Number.POSITIVE_INFINITY, column))
    let loads = 0
    for (let group = 0; group < GROUPS; group++)
      loads += (this.report.reads[group] ?? 0) / (1 + this.#fleetOdds(group, column))
    return this.#rest(loads)
  }

  #rest(misses: number): number {
    const { reads } = this.report.totals
    return reads === 0 ? 0 : Math.max(0, 1 - misses / reads)
  }

  #missesAlone(size: number, column: number): number {
    const { misses, hits } = this.report
    let sum = 0
    for (let group = 0; group < GROUPS; group++) sum += misses[group * COLUMNS + column] ?? 0
    for (let row = 0; row <= this.sizes.length; row++)
      if ((this.sizes[row] ?? Number.POSITIVE_INFINITY) > size) sum += hits[row * COLUMNS + column] ?? 0
    return sum
  }

  /**
   * Hits for each load, across the fleet. An entry's hits are its key's rate of reads times its life, so sharing it
   * through Redis multiplies them by the same factor under every life. The policy's own life shows that factor: what
   * really went to the source, against what would have if each instance were alone.
   */
  #fleetOdds(group: number, column: number): number {
    const { reads, loads, misses, sampleRate } = this.report
    // One sampled read is added to each count, which decides the factor only where a count is next to nothing.
    const one = 1 / sampleRate
    const missed = (of: number, at: number): number => misses[of * COLUMNS + at] ?? 0
    const hit = (of: number, at: number): number => Math.max(0, (reads[of] ?? 0) - missed(of, at))
    const [all = 0, loaded = 0] = [reads[group], loads[group]]
    if (all === 0) return 0
    if (group === 0) {
      // Alone, a first read misses under any life. Second reads show how the life matters to such keys.
      const growth = (hit(1, column) + one) / (hit(1, OWN) + one)
      return ((all - loaded) / loaded) * growth
    }
    const fewerLoads = (missed(group, OWN) + this.#sharers * one) / (loaded + one)
    const moreHits = (all - loaded + one) / (hit(group, OWN) + one)
    return (hit(group, column) / missed(group, column)) * fewerLoads * moreHits
  }
}
