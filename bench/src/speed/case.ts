import type { Target } from '../contenders.js'

export interface Place {
  readonly redis: Target
  readonly prefix: string
  /** Decides the keys and rows of the group `varied`. */
  readonly seed: number
  readonly postgres?: string | undefined
}

/** What a case counts for itself. */
export interface Tally {
  readonly latencies: number[]
  loads: number
}

export interface Operation {
  /** `n` rises with each call. */
  (n: number, tally: Tally): unknown
  /** Runs before each call, and is not timed. Only for a case with one caller. */
  before?(n: number): Promise<unknown>
}

export interface Round extends Tally {
  readonly operations: number
  /** Operations a second. */
  readonly rate: number
}

export interface Case {
  readonly group: string
  readonly name: string
  readonly callers: number
  readonly isOnCluster?: boolean
  /** Redis is behind the relay. */
  readonly hasLatency?: boolean
  /** Its result is the latencies and loads that it tallies, and not a rate. */
  readonly isTallied?: boolean
  readonly needsDatabase?: boolean
  /** Each prepares its own process, and gives the operation to time. The first is compared with the best of the rest. */
  readonly contenders: Readonly<Record<string, (place: Place) => Promise<Operation>>>
}
