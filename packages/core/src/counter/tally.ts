import type { Address } from '../keys/address.js'
import type { WriteBehindStats } from '../report/stats.js'
import type { Pace } from '../writing/behind/flusher.js'
import type { WriteEntry } from '../writing/behind/write-behind.js'
import type { AddResult } from './types.js'

export interface TallyParts extends Pace {
  readonly name: string
  readonly where: string
  readonly min: number | undefined
  readonly expireAfterWrite: number
  readonly rememberIdsFor: number
  readonly loadTimeout: number
  load(address: Address): Promise<number>
  writer(entries: WriteEntry<unknown, number>[]): unknown
}

/** Where a counter's values are kept. */
export interface Tally {
  /** A read is a change by zero. */
  add(address: Address, delta: number, id: string | undefined): Promise<AddResult>
  flush(): Promise<void>
  setAside(): Promise<WriteEntry<unknown, number>[]>
  stats(): WriteBehindStats
  close(): Promise<void>
}

export function outOfRange(where: string): RangeError {
  return new RangeError(`${where}: a value must stay within ±${Number.MAX_SAFE_INTEGER}`)
}
