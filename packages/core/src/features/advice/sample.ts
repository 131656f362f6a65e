import type { Advice } from '../../api/advice.js'
import type { Counts } from '../../api/stats.js'
import type { KeyId } from '../../keys/key.js'
import type { LocalEntry } from '../../local/entry.js'
import type { WriteListener } from '../../local/history.js'
import { type MemoryBudget, processBudget } from '../../local/memory.js'
import type { LoadParts } from '../../read/parts.js'
import type { ReadListener } from '../../read/read-listener.js'
import type { Waiter } from '../../read/waiters.js'
import { HASHES, hashOf } from './hash.js'
import { type Outcome, Period } from './period.js'
import { recommend } from './recommend.js'
import { merge, PERIOD, type Report, type Settings } from './report.js'

export interface SampleParts extends Pick<LoadParts, 'policy' | 'clock'> {
  readonly name: string
  readonly hasRedis: boolean
  readonly memory: MemoryBudget
}

/*
 * A sampled read costs more than a whole local hit. So each sampled event is paid for from a budget, which grows
 * with time and with traffic, and the rate falls whenever that runs out.
 */
const BUDGET = { first: 20_000, least: 2000, most: 200_000 }
const EARNED = { perMs: 20, perHit: 1 / 256, perRedisHit: 1 / 32, perLoad: 1 / 2, perWrite: 1 / 64 }
/** Of the memory that an instance's caches share. */
const MEMORY_SHARE = 1 / 4
/** Misses between two looks at the clock, for a period whose rate has fallen so far that it samples nothing. */
const LOOK_EVERY = 256
const UNMODELLED = ['maxWeight', 'expireAfterAccess', 'refreshAfterWrite'] as const

/** A sample of one cache's traffic. It holds nothing until the first read, and has no timer. */
export class Sample implements ReadListener, WriteListener {
  threshold = HASHES
  #period: Period | undefined
  #previous: { readonly report: Report; readonly keepUntil: number } | undefined
  readonly #counts: Counts[] = []
  #hitsBefore = 0
  #redisHitsBefore = 0
  #misses = 0
  #budget = 0
  /** What had been earned when the budget was last renewed. */
  #earned = 0
  #sampledAt = 0
  #readsWhenSampled = 0

  constructor(private readonly parts: SampleParts) {}

  countHitsOf(counts: Counts): void {
    this.#counts.push(counts)
  }

  hit(entry: LocalEntry, now: number): void {
    entry.hash ||= hashOf(entry.id)
    if (entry.hash < this.threshold) this.#read(entry.hash, now, entry, 'cached')
  }

  missed(): void {
    if (this.#misses % LOOK_EVERY === 0) this.#periodAt(this.parts.clock.now())
    this.#misses++
  }

  follow(id: KeyId, waiter: Waiter, kind: 'loaded' | 'lookup' | 'bypassed'): Waiter {
    const hash = hashOf(id)
    if (hash >= this.threshold) return waiter
    const { clock } = this.parts
    return {
      next: undefined,
      settle: (entry, origin) => {
        if (entry !== undefined || kind === 'lookup')
          this.#read(hash, clock.now(), entry, origin === 'redis' ? 'cached' : kind)
        else if (this.#period !== undefined) this.#period.totals.filtered += this.#period.weight
        waiter.settle(entry, origin)
      },
      fail: (error) => {
        this.#read(hash, clock.now(), undefined, kind)
        waiter.fail(error)
      },
    }
  }

  stored(id: KeyId): void {
    const hash = hashOf(id)
    if (hash >= this.threshold) return
    const now = this.parts.clock.now()
    const period = this.#periodAt(now)
    period.stored(hash, now)
    this.#pay(period, now)
  }

  ended(id: KeyId): void {
    this.#period?.ended(hashOf(id))
  }

  wrote(id: KeyId): void {
    const period = this.#period
    if (period === undefined) return
    period.totals.writes++
    const hash = hashOf(id)
    if (hash >= this.threshold) return
    const now = this.parts.clock.now()
    period.wrote(hash, now)
    this.#pay(period, now)
  }

  cleared(): void {
    if (this.#period === undefined) return
    this.#period.totals.writes++
    this.#period.cleared(this.parts.clock.now())
  }

  reset(): void {
    this.#period = this.#previous = undefined
    this.threshold = HASHES
    this.#hitsBefore += this.#hits
    this.#redisHitsBefore += this.#redisHits
    this.#misses = this.#earned = this.#readsWhenSampled = 0
  }

  /** What `tiercel advise` needs of this instance. */
  report(): Report {
    const now = this.parts.clock.now()
    this.#age(now)
    const latest = this.#reportOn(this.#period ?? this.#newPeriod(now), now)
    const earlier = this.#previous?.report
    return earlier === undefined ? latest : merge(earlier, latest, earlier.observedMs + latest.observedMs)
  }

  advice(): Advice {
    return recommend(this.parts.name, [this.report()])
  }

  get #hits(): number {
    let hits = -this.#hitsBefore
    for (const { localHits } of this.#counts) hits += localHits
    return hits
  }

  get #redisHits(): number {
    return this.#counts.reduce((sum, { redisHits }) => sum + redisHits, -this.#redisHitsBefore)
  }

  #read(hash: number, now: number, entry: LocalEntry | undefined, outcome: Outcome): void {
    const period = this.#periodAt(now)
    if (hash >= period.threshold) return
    period.read(hash, now, entry, outcome)
    this.#sampledAt = now
    this.#readsWhenSampled = this.#hits + this.#misses
    this.#pay(period, now)
  }

  #pay(period: Period, now: number): void {
    if (--this.#budget <= 0) this.#renewBudget(period, now)
    this.threshold = period.threshold
  }

  #renewBudget(period: Period, now: number): void {
    const { perMs, perHit, perRedisHit, perLoad, perWrite } = EARNED
    const redisHits = this.#redisHits
    const byMisses = redisHits * perRedisHit + (this.#misses - redisHits) * perLoad
    const byTraffic = this.#hits * perHit + byMisses + period.totals.writes * perWrite
    const earned = (now - period.startedAt) * perMs + byTraffic
    const balance = Math.min(BUDGET.most, earned - this.#earned)
    if (balance < BUDGET.least) period.lowerRate()
    this.#earned = earned
    this.#budget = Math.max(balance, BUDGET.least)
  }

  #periodAt(now: number): Period {
    this.#age(now)
    if (this.#period !== undefined) return this.#period
    this.#period = this.#newPeriod(now)
    this.#budget = BUDGET.first
    return this.#period
  }

  #newPeriod(now: number): Period {
    const { policy, hasRedis, memory } = this.parts
    const { maxSize, expireAfterWrite, eviction } = policy
    const settings: Settings = {
      hasRedis,
      maxSize,
      life: typeof expireAfterWrite === 'number' ? expireAfterWrite : undefined,
      mostBytes: Math.min(memory.limit, processBudget.limit) * MEMORY_SHARE,
      unmodelled: [
        ...UNMODELLED.filter((option) => policy[option] !== undefined),
        ...(eviction === 'lru' ? [] : ['eviction']),
      ],
    }
    return new Period(policy, settings, now)
  }

  #age(now: number): void {
    const period = this.#period
    if (period !== undefined && now >= period.startedAt + PERIOD) {
      const report = this.#reportOn(period, period.startedAt + PERIOD)
      this.reset()
      this.#previous = { report, keepUntil: period.startedAt + 2 * PERIOD }
    }
    if (this.#previous !== undefined && now >= this.#previous.keepUntil) this.#previous = undefined
  }

  #reportOn(period: Period, now: number): Report {
    const reads = this.#hits + this.#misses
    // Silence after the last read shows nothing. Reads since the last sampled one are taken to have kept the pace.
    const busyMs = ((this.#sampledAt - period.startedAt) * reads) / this.#readsWhenSampled
    const observedMs = this.#readsWhenSampled === 0 ? 0 : Math.min(busyMs, now - period.startedAt)
    return period.report(reads, Math.round(observedMs))
  }
}
