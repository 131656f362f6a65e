import type { Target } from '../contenders.js'

export interface Place {
  readonly redis: Target
  readonly prefix: string
  readonly postgres?: string | undefined
}

/** One operation. `n` rises with each call. */
export type Operation = (n: number) => unknown

export interface Case {
  readonly group: string
  readonly name: string
  readonly callers: number
  readonly isOnCluster?: boolean
  readonly needsDatabase?: boolean
  /** Each prepares its own process, and gives the operation to time. The first is compared with the best of the rest. */
  readonly contenders: Readonly<Record<string, (place: Place) => Promise<Operation>>>
}
