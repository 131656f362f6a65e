import type { ResolvedPolicy } from '../../api/policy.js'
import type { LocalEntry } from '../../local/entry.js'
import { HASHES } from './hash.js'
import {
  COLUMNS,
  GROUPS,
  groupOf,
  LIVES,
  LOCAL,
  type Report,
  type Settings,
  sizesOf,
  Totals,
} from './report.js'
import { FEWEST_KEYS, MOST_KEYS, SampledKeys } from './sampled-keys.js'

/*
 * Fixed-size SHARDS (Waldspurger, Park, Garthwaite and Ahmad, FAST 2015). A key is sampled while its hash is below a
 * threshold, so the sample sees every read and write of its keys. The threshold only falls, and each event counts for
 * 1 ÷ the rate of its time. Only misses are estimated, and hits are what is left of the exact count of reads: that is
 * the paper's correction, by which it does not matter whether a hot key is in the sample.
 *
 * Beside its LRU distance, each key has the time at which its entry would end under each of several lives.
 */

/** What the rate is multiplied by when it must fall. */
const STEP = 0.8
const MOST_READS = 0xffff

/** How a read was really answered. A `lookup` found nothing, and left the load to its caller. */
export type Outcome = 'cached' | 'loaded' | 'lookup' | 'bypassed'

/** The sample of one stretch of time. */
export class Period {
  threshold = HASHES
  /** How many keys each sampled key stands for. */
  weight = 1
  readonly totals = new Totals()
  #keys = new SampledKeys(FEWEST_KEYS)
  #clears = 0
  #clearHoldUntil = 0
  readonly #lives: Float64Array
  readonly #sizes: Float64Array
  readonly #reads = new Float64Array(GROUPS)
  readonly #loads = new Float64Array(GROUPS)
  readonly #misses = new Float64Array(GROUPS * COLUMNS)
  readonly #hits: Float64Array

  constructor(
    private readonly policy: ResolvedPolicy,
    private readonly settings: Settings,
    readonly startedAt: number,
  ) {
    const { life = Number.POSITIVE_INFINITY, hasRedis } = settings
    const { localExpireAfterWrite: localLife = Number.POSITIVE_INFINITY, jitter } = policy
    this.#lives = Float64Array.from([...LIVES, life, life], (each, column) =>
      Math.min(each * (1 - jitter / 2), hasRedis && column !== LOCAL ? each : localLife),
    )
    this.#sizes = Float64Array.from([...sizesOf(settings), Number.POSITIVE_INFINITY])
    this.#hits = new Float64Array(this.#sizes.length * COLUMNS)
  }

  read(hash: number, now: number, entry: LocalEntry | undefined, outcome: Outcome): void {
    const slot = this.#slotOf(hash)
    if (slot < 0) return
    const { weight, totals } = this
    const { recency, ends, reads, awaitsFill } = this.#keys
    const earlier = reads[slot] as number
    const group = groupOf(earlier)
    if (earlier < MOST_READS) reads[slot] = earlier + 1
    // If the last lookup's caller stored nothing, the key has no entry and takes no room.
    const isUnfilled = outcome === 'lookup' && awaitsFill[slot] === 1
    if (isUnfilled) this.#end(slot)
    awaitsFill[slot] = outcome === 'lookup' ? 1 : 0
    totals.sampled++
    ;(this.#reads[group] as number) += weight
    if (outcome !== 'cached') (this.#loads[group] as number) += weight
    if (outcome === 'bypassed') totals.bypassed += weight
    // A key's first read has no entry if it was a lookup.
    if (earlier < 2 && entry !== undefined) {
      totals.entries += weight
      totals.entryBytes += weight * entry.bytes
    }

    const needed = isUnfilled ? 0 : recency.use(slot) * weight + 1
    let size = 0
    while ((this.#sizes[size] as number) < needed) size++
    const time = now - this.startedAt
    let limit: number | undefined
    for (let column = 0, at = slot * COLUMNS; column < COLUMNS; column++, at++) {
      if (time < (ends[at] as number)) {
        ;(this.#hits[size * COLUMNS + column] as number) += weight
        continue
      }
      ;(this.#misses[group * COLUMNS + column] as number) += weight
      limit ??= this.#limitOf(slot, time, entry)
      ends[at] =
        column === LOCAL && entry !== undefined && outcome !== 'bypassed'
          ? (entry.details?.latest ?? entry.until) - this.startedAt
          : Math.min(limit, time + (this.#lives[column] as number))
    }
  }

  /** An entry has been stored without a read. */
  stored(hash: number, now: number): void {
    const slot = this.#slotOf(hash)
    if (slot < 0) return
    const { recency, ends, awaitsFill } = this.#keys
    recency.use(slot)
    if (awaitsFill[slot] === 1) awaitsFill[slot] = 0
    else
      for (let column = 0; column < COLUMNS; column++)
        ends[slot * COLUMNS + column] = now - this.startedAt + (this.#lives[column] as number)
  }

  wrote(hash: number, now: number): void {
    const slot = this.#keys.find(hash)
    if (slot < 0) return
    // A `set` after a miss is that read's fill, which a longer life would have spared.
    if (this.#keys.awaitsFill[slot] === 1) this.totals.writes -= this.weight
    else {
      this.#end(slot)
      this.#keys.holdUntil[slot] = now - this.startedAt + this.policy.doubleDelete
    }
  }

  /** One of its tags has been invalidated, at some time since its last read. */
  ended(hash: number): void {
    const slot = this.#keys.find(hash)
    if (slot < 0) return
    this.totals.writes += this.weight
    this.#end(slot)
  }

  /** Each key learns of it at its next use. */
  cleared(now: number): void {
    this.#clearHoldUntil = now - this.startedAt + this.policy.doubleDelete
    this.#clears = (this.#clears + 1) & 0xffff
  }

  lowerRate(): void {
    this.threshold = Math.ceil(this.threshold * STEP)
    this.weight = HASHES / this.threshold
    this.#keys = this.#keys.copy(this.#keys.capacity, this.threshold)
  }

  report(reads: number, observedMs: number): Report {
    return {
      settings: this.settings,
      observedMs,
      sampleRate: 1 / this.weight,
      totals: { ...this.totals, reads },
      reads: [...this.#reads],
      loads: [...this.#loads],
      misses: [...this.#misses],
      hits: [...this.#hits],
    }
  }

  /** -1 if the key is no longer sampled, once there is room. */
  #slotOf(hash: number): number {
    let slot = this.#keys.find(hash)
    if (slot < 0) {
      while (this.#keys.size === this.#keys.capacity) {
        if (this.#keys.size === MOST_KEYS) this.lowerRate()
        else this.#keys = this.#keys.copy(2 * this.#keys.size, this.threshold)
      }
      if (hash >= this.threshold) return -1
      slot = this.#keys.add(hash)
    }
    if (this.#keys.clears[slot] !== this.#clears) this.#end(slot)
    this.#keys.clears[slot] = this.#clears
    return slot
  }

  #end(slot: number): void {
    const { ends } = this.#keys
    for (let column = 0; column < COLUMNS; column++) ends[slot * COLUMNS + column] = 0
  }

  /** By when an entry that is loaded at `time` ends, whatever `expireAfterWrite` is. */
  #limitOf(slot: number, time: number, entry: LocalEntry | undefined): number {
    const holdUntil = Math.max(this.#keys.holdUntil[slot] as number, this.#clearHoldUntil)
    const limit = time < holdUntil ? holdUntil : Number.POSITIVE_INFINITY
    if (entry === undefined) return limit
    if (entry.isAbsent) return Math.min(limit, time + this.policy.expireAbsentAfter)
    return this.settings.life === undefined ? Math.min(limit, entry.expiresAt - this.startedAt) : limit
  }
}
