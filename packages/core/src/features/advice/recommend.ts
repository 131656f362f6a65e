import type { Advice, AdvisedPolicy } from '../../api/advice.js'
import { toMilliseconds, toText } from '../../runtime/duration.js'
import { Curves } from './curves.js'
import { LIVES, LOCAL, merge, OWN, PERIOD, type Report } from './report.js'

const FEWEST_READS = 1000
/** A size is charted if so many sampled keys stand for it. */
const FEWEST_SAMPLED = 50
/** Below this offload, a cache costs more than it saves. */
const LEAST_OFFLOAD = 0.2
/** Keys that are never read twice are blamed only after this long. */
const PATIENCE = 10 * 60_000

interface Life {
  readonly lifeMs: number
  readonly column: number
}

export const percent = (share: number): string => `${(100 * share).toFixed(1)}%`

const rounded = (share: number): number => Number(share.toFixed(4))

/** More staleness must save a tenth of the misses, and half a point. */
const isNear = (rate: number, best: number): boolean => best - rate <= Math.max(0.005, 0.1 * (1 - rate))

/** Memory is cheaper: a point is always worth it. */
const isEnough = (rate: number, best: number): boolean => best - rate <= 0.01 && isNear(rate, best)

/** Advice from the reports of one or more instances, which have the same settings. */
export function recommend(cache: string, reports: readonly [Report, ...Report[]]): Advice {
  const report = reports.reduce((one, other) => merge(one, other, Math.max(one.observedMs, other.observedMs)))
  const estimate = new Estimate(report, reports.length)
  const { curves, maxSize, bytesEach } = estimate
  return {
    cache,
    ...decide(cache, estimate),
    reads: report.totals.reads,
    observedMs: report.observedMs,
    writesPerRead: rounded(estimate.writesPerRead),
    firstReads: rounded(estimate.firstReads),
    sampleRate: Number(report.sampleRate.toPrecision(3)),
    bySize: estimate.sizes.map((size) => ({
      maxSize: size,
      bytes: Math.round(size * bytesEach),
      localHitRate: rounded(curves.localHitRate(size)),
      offload: rounded(curves.offload(size, OWN)),
    })),
    byLife: estimate.lives.map(({ lifeMs, column }) => ({
      lifeMs,
      offload: rounded(curves.offload(maxSize, column)),
    })),
    notes: report.totals.reads === 0 ? [] : notesOn(estimate),
  }
}

/** The sizes and lives that a report can speak for, and the best of each. */
class Estimate {
  readonly curves: Curves
  readonly writesPerRead: number
  readonly firstReads: number
  readonly bytesEach: number
  readonly sizes: readonly number[]
  readonly lives: readonly Life[]
  /** Whether the policy's own life has been observed twice over. */
  readonly isLifeSeen: boolean
  readonly isShortOfMemory: boolean
  readonly maxSize: number
  /** `undefined` to keep the policy's own. */
  readonly longerLife: Life | undefined
  /** Under the longest life and the largest size. */
  readonly bestOffload: number

  constructor(
    readonly report: Report,
    readonly instances: number,
  ) {
    const { settings, totals, observedMs, sampleRate } = report
    const { life, mostBytes } = settings
    const curves = new Curves(report, instances)
    this.curves = curves
    // Every instance hears of every write.
    this.writesPerRead = totals.reads && Math.max(0, totals.writes) / instances / totals.reads
    this.firstReads = totals.reads && Math.min(1, (report.reads[0] ?? 0) / totals.reads)
    this.bytesEach = totals.entries && totals.entryBytes / totals.entries

    const longest = Math.min(observedMs, PERIOD) / 2
    const others = LIVES.map((lifeMs, column) => ({ lifeMs, column })).filter(({ lifeMs }) => lifeMs !== life)
    this.lives = [...others, ...(life === undefined ? [] : [{ lifeMs: life, column: OWN }])]
      .filter(({ lifeMs }) => lifeMs <= longest)
      .sort((one, other) => one.lifeMs - other.lifeMs)
    this.isLifeSeen = life !== undefined && life <= longest

    const smallest = sampleRate === 1 ? 0 : FEWEST_SAMPLED / sampleRate
    const keys = (report.reads[0] ?? 0) / instances
    const enough = curves.sizes.find((size) => size >= Math.max(keys, smallest)) ?? Number.POSITIVE_INFINITY
    this.sizes = curves.sizes.filter(
      (size) => totals.reads > 0 && size >= smallest && (size <= enough || size === settings.maxSize),
    )
    const affordable = this.sizes.filter((size) => size * this.bytesEach <= mostBytes)
    const largest = affordable.at(-1) ?? Math.min(settings.maxSize, Math.floor(mostBytes / this.bytesEach))

    const longer = this.lives.filter(({ lifeMs }) => life !== undefined && lifeMs > life)
    const offloadAt = (column: number): number => curves.offload(largest, column)
    this.bestOffload = offloadAt(longer.at(-1)?.column ?? OWN)
    // Where nothing invalidates, the life is all that bounds staleness, and only its owner knows what will do.
    const mayLengthen = this.writesPerRead > 0 && !settings.unmodelled.includes('refreshAfterWrite')
    this.longerLife =
      mayLengthen && !isNear(offloadAt(OWN), this.bestOffload)
        ? longer.find(({ column }) => isNear(offloadAt(column), this.bestOffload))
        : undefined

    const localAt = (size: number): number => curves.localHitRate(size, this.longerLife?.column ?? LOCAL)
    const needed = affordable.find((size) => isEnough(localAt(size), localAt(largest))) ?? largest
    this.isShortOfMemory = !isEnough(localAt(largest), localAt(Number.POSITIVE_INFINITY))
    // While new keys keep coming, those seen so far do not show how many a whole life brings.
    const mayShrink = this.isLifeSeen || this.firstReads < 0.01 || this.isShortOfMemory
    this.maxSize = mayShrink
      ? needed
      : Math.max(needed, Math.min(settings.maxSize, mostBytes / this.bytesEach) | 0)
  }
}

function decide(
  cache: string,
  estimate: Estimate,
): Pick<Advice, 'verdict' | 'reason' | 'overrides' | 'expected'> {
  const { report, curves, maxSize, longerLife, bestOffload, writesPerRead, firstReads } = estimate
  const { settings, totals, observedMs } = report
  const wait = (reason: string) => ({ verdict: 'too little seen', reason, overrides: {} }) as const
  const refuse = (why: string) =>
    ({
      verdict: 'do not cache',
      reason: `The source would be spared ${percent(bestOffload)} of reads at best, since ${why}.`,
      overrides: { [cache]: { mode: 'bypass' } },
    }) as const

  if (totals.reads < FEWEST_READS)
    return wait(
      `It has seen ${totals.reads} of the ${FEWEST_READS.toLocaleString('en')} reads that advice needs.`,
    )
  if (bestOffload < LEAST_OFFLOAD) {
    if (!curves.isMeasured && settings.hasRedis)
      return wait(
        'Few reads would hit on one instance, and bypass hides what Redis would add; use shadow mode.',
      )
    // Hits that were lost to an empty start might come with time; those lost to writes will not.
    if (writesPerRead > 0.5 && firstReads < 0.5)
      return refuse(`there are ${writesPerRead.toFixed(2)} writes for each read`)
    if (observedMs < PATIENCE || (!estimate.isLifeSeen && observedMs < PERIOD))
      return wait(
        `Only ${percent(bestOffload)} of reads would have hit so far, but ${toText(observedMs)} is too short to rule a cache out.`,
      )
    if (estimate.isShortOfMemory && !settings.hasRedis) return refuse('its keys do not fit in memory')
    return refuse('few keys are read again before they change or expire')
  }

  const life = longerLife?.lifeMs ?? settings.life
  const isLifeGiven = life !== undefined && Number.isFinite(life)
  const policy: AdvisedPolicy = { maxSize, ...(isLifeGiven && { expireAfterWrite: exactText(life) }) }
  const offload = curves.offload(maxSize, longerLife?.column ?? OWN)
  const localHitRate = curves.localHitRate(maxSize, longerLife?.column ?? LOCAL)
  return {
    verdict: 'cache',
    reason: `As recommended, the source would be spared ${percent(offload)} of reads, and ${percent(localHitRate)} would be local hits.`,
    overrides: { [cache]: policy },
    expected: { offload: rounded(offload), localHitRate: rounded(localHitRate) },
  }
}

/** `toText` rounds, which would change a life such as 90 s. */
export function exactText(ms: number): string {
  const text = toText(ms)
  if (toMilliseconds(text) === ms) return text
  return ms % 1000 === 0 ? `${ms / 1000}s` : `${ms}ms`
}

function notesOn({
  report,
  curves,
  isLifeSeen,
  isShortOfMemory,
  writesPerRead,
  firstReads,
}: Estimate): string[] {
  const { life, hasRedis, unmodelled } = report.settings
  return [
    life === undefined && 'A function chooses each life, so the lives charted are upper bounds on it.',
    life !== undefined &&
      !isLifeSeen &&
      `${toText(report.observedMs)} of traffic cannot show what the present life gives, so it is kept; expiry may cost more than it has so far.`,
    firstReads >= 0.01 &&
      `${percent(firstReads)} of reads were an instance's first of their key. A cache that had been running longer would hit some of them.`,
    writesPerRead === 0 &&
      'No invalidation has been seen, so only the life bounds staleness, and a longer one is not recommended.',
    isShortOfMemory &&
      'A larger size would hit more, but would take over a quarter of the memory for caches.',
    hasRedis &&
      !curves.isMeasured &&
      'In bypass, nothing shows what instances would share through Redis, so the offload is that of each alone.',
    unmodelled.length > 0 &&
      `The figures are for plain LRU and expiry, and leave out ${unmodelled.join(', ')}.`,
  ].filter((note) => note !== false)
}
