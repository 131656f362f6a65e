export interface Scenario {
  readonly name: string
  readonly skew: number
  /** The share of requests that write. */
  readonly writes: number
  /** The share of reads whose key does not exist. */
  readonly madeUp?: number
  /** Default: all the rows. */
  readonly keys?: number
  readonly lifeMs?: number
  /** Default: the `--query-ms` flag. */
  readonly queryMs?: number
  readonly isCold?: boolean
  /** Redis is frozen for this part of the run, given as shares of its length. */
  readonly outage?: readonly [from: number, to: number]
  /** The cache is cleared at this share of the run, in front of a `smallDatabase`. */
  readonly clearAt?: number
  /** As a multiple of the `--seconds` flag. */
  readonly length?: number
  /** Requests go through an ORM, at half the rate, and a query takes no added time. Its contenders are those of `orms.ts`. */
  readonly isOrm?: boolean
}

export const SCENARIOS: Scenario[] = [
  ...[0.8, 1.2].flatMap((skew) =>
    [0.001, 0.02, 0.1].map((writes) => ({ name: `Zipf ${skew}, ${writes * 100}% writes`, skew, writes })),
  ),
  { name: 'Cold start', skew: 1.2, writes: 0, isCold: true },
  { name: 'A hot key expires', skew: 0, writes: 0, keys: 1, lifeMs: 2000, queryMs: 50, length: 1.7 },
  { name: 'Mass expiry', skew: 0.8, writes: 0, lifeMs: 3000, length: 1.4 },
  { name: 'Made-up keys', skew: 1.2, writes: 0, madeUp: 0.5 },
  { name: 'Redis outage', skew: 1.2, writes: 0.02, outage: [0.15, 0.65], length: 2 },
  { name: 'Through an ORM', skew: 1.2, writes: 0.02, length: 3, isOrm: true },
  { name: 'Avalanche', skew: 0, writes: 0, clearAt: 1 / 30, length: 10 },
]

/** What the database and its clients do in one process. */
export interface Pace {
  /** Requests a second. */
  readonly rate: number
  readonly connections: number
  readonly queryMs: number
}

/** A database that needs two thirds of the run to load each row once, and ten times as many reads as it can take. */
export function smallDatabase(rows: number, seconds: number, processes: number): Pace {
  const [capacity, connections] = [rows / ((2 / 3) * seconds) / processes, 4]
  return { rate: 10 * capacity, connections, queryMs: (1000 * connections) / capacity }
}
