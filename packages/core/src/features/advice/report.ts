const [SECOND, MINUTE, HOUR] = [1000, 60_000, 3_600_000]

/** A sample starts afresh after this long, and its report is kept for as long again. */
export const PERIOD = 12 * HOUR
export const LIVES = [SECOND, 5 * SECOND, 15 * SECOND, MINUTE, 5 * MINUTE, 15 * MINUTE, HOUR, 6 * HOUR]

/** The figures have a column for each of `LIVES`, then one for the policy's own life, */
export const OWN = LIVES.length
/** and one for the lives that local entries really had, which may have begun on another instance. */
export const LOCAL = OWN + 1
export const COLUMNS = LOCAL + 1

/** Reads are grouped by how often the instance had read their key before: never, once, and then by powers of 4. */
export const GROUPS = 8

export function groupOf(earlierReads: number): number {
  return earlierReads < 2 ? earlierReads : Math.min(GROUPS - 1, 2 + ((31 - Math.clz32(earlierReads)) >> 1))
}

const SIZES = [1, 2, 3, 4, 5, 6].flatMap((power) => [1, 2, 5].map((step) => step * 10 ** power))

/** What advice needs of a cache's policy. */
export interface Settings {
  readonly hasRedis: boolean
  readonly maxSize: number
  /** `undefined` if a function chooses it. */
  readonly life: number | undefined
  /** The most memory that a recommended size may take. */
  readonly mostBytes: number
  /** Options of the policy that the estimates leave out. */
  readonly unmodelled: readonly string[]
}

export function sizesOf({ maxSize }: Settings): number[] {
  const own = maxSize > 0 && Number.isFinite(maxSize) ? [maxSize] : []
  return [...new Set([...SIZES, ...own])].sort((one, other) => one - other)
}

/** Counts that add up over periods and over instances. Those from the sample are scaled to all keys. */
export class Totals {
  reads = 0
  writes = 0
  /** Reads of sampled keys, not scaled. */
  sampled = 0
  bypassed = 0
  filtered = 0
  entries = 0
  entryBytes = 0
}

/** All that leaves the process: counts, and nothing that stands for a key. */
export interface Report {
  readonly settings: Settings
  readonly observedMs: number
  readonly sampleRate: number
  readonly totals: Totals
  /** By group. */
  readonly reads: readonly number[]
  /** By group: the reads that really went to the source. */
  readonly loads: readonly number[]
  /** By group, then column: the reads that an instance would miss if it were alone and evicted nothing. */
  readonly misses: readonly number[]
  /** By size, then column: the other reads, each under the smallest size that would hit. The last row is for none. */
  readonly hits: readonly number[]
}

/** The two must have the same policy. */
export function merge(one: Report, other: Report, observedMs: number): Report {
  const add = (name: 'reads' | 'loads' | 'misses' | 'hits'): number[] =>
    one[name].map((count, index) => count + (other[name][index] ?? 0))
  const totals = new Totals()
  let name: keyof Totals
  for (name in totals) totals[name] = one.totals[name] + other.totals[name]
  return {
    settings: { ...one.settings, mostBytes: Math.min(one.settings.mostBytes, other.settings.mostBytes) },
    observedMs,
    sampleRate: Math.min(one.sampleRate, other.sampleRate),
    totals,
    reads: add('reads'),
    loads: add('loads'),
    misses: add('misses'),
    hits: add('hits'),
  }
}
