/*
 * The source of a chaos run is a file for each key, and a key's version is its file's size: appending is an
 * atomic increment that every process sees. All times are on the machine's monotonic clock, which they share.
 */

export const now = (): number => Number(process.hrtime.bigint() / 1000n) / 1000

interface Timed {
  /** One life of one instance. */
  readonly process: string
  readonly start: number
  readonly end: number
}

interface Keyed extends Timed {
  /** The cache's name and the key, as `plain/3`. */
  readonly key: string
  readonly version: number
}

export interface Read extends Keyed {
  readonly kind: 'read'
  /** The derived entry that showed this version, as `pages plain/2`. */
  readonly through?: string
}

/** Every row that a value was built from, as `plain/2`, with the version that was read. */
export type Versions = readonly (readonly [row: string, version: number])[]

/** It is judged as a read of each row that its value was built from. */
export interface DerivedRead extends Timed {
  readonly kind: 'derived read'
  readonly through: string
  readonly versions: Versions
}

/** How many reads of a derived cache each tier has answered, since the process last said so. */
export interface Hits extends Timed {
  readonly kind: 'hits'
  readonly cache: string
  readonly local: number
  readonly redis: number
}

/** A commit of `version`, and the invalidation or write that covered it. */
export interface Write extends Keyed {
  readonly kind: 'write'
  readonly how: string
  /** It said that Redis had not taken it yet, so it promises strong readers nothing. */
  readonly isQueued?: boolean
}

/** A commit of `version` under a marker, by a process that is then killed before it can invalidate. */
export interface Abandoned extends Keyed {
  readonly kind: 'abandoned'
  readonly how: string
}

/** At `end`, the process's outbox was empty. */
export interface Drained extends Timed {
  readonly kind: 'drained'
}

/** A call rejected that had no right to, or the process misbehaved. */
export interface Failure extends Timed {
  readonly kind: 'failure'
  readonly message: string
}

/** A buyer is about to ask for one unit of a sale, such as `stock/7`. */
export interface Order extends Timed {
  readonly kind: 'order'
  readonly key: string
  readonly id: string
}

/** An order without one may or may not have counted. */
export interface Answer extends Omit<Order, 'kind'> {
  readonly kind: 'answer'
  readonly isSold: boolean
}

/** A write-behind `put`. */
export interface Put extends Timed {
  readonly kind: 'put'
  readonly key: string
  readonly value: number
  readonly isConfirmed: boolean
}

/** A flush or a restock has left `value` in a row. */
export interface Stored extends Timed {
  readonly kind: 'stored'
  readonly key: string
  readonly value: number
  readonly restock?: number
  /** Only from a writer that refuses a lower one. */
  readonly sequence?: number
}

/** A `WritesLostError` was emitted for the counter or cache with the name `of`. */
export interface Loss extends Timed {
  readonly kind: 'loss'
  readonly of: string
}

/** An `error` has said that a flush of the counter may have counted twice. */
export interface DoubleCount extends Timed {
  readonly kind: 'double count'
}

/** What a fault may do to counters and write-behind. */
export interface Hazards {
  /** Even those that waited for the replicas. */
  readonly mayLoseWrites?: boolean | undefined
  /** Any instance's flush may outlast its lease. */
  readonly mayStallFlush?: boolean | undefined
}

export interface Fault extends Timed, Hazards {
  readonly kind: 'fault'
  readonly name: string
  /** What the promises allow while it lasts: an instance on a deposed primary, or a lost marker. */
  readonly excuses?: 'deposed' | 'marker' | undefined
}

export type Event =
  | Read
  | DerivedRead
  | Hits
  | Write
  | Abandoned
  | Drained
  | Failure
  | Fault
  | Order
  | Answer
  | Put
  | Stored
  | Loss
  | DoubleCount

export const isOperation = ({ kind }: Event): boolean =>
  kind === 'read' || kind === 'derived read' || kind === 'write'

/** In the order of their starts. */
export function eventsOf<K extends Event['kind']>(
  history: readonly Event[],
  kind: K,
): Extract<Event, { kind: K }>[] {
  return history
    .filter((event): event is Extract<Event, { kind: K }> => event.kind === kind)
    .sort((a, b) => a.start - b.start)
}

export function groupBy<T>(items: readonly T[], nameOf: (item: T) => string): Map<string, T[]> {
  const groups = new Map<string, T[]>()
  for (const item of items)
    if (groups.get(nameOf(item))?.push(item) === undefined) groups.set(nameOf(item), [item])
  return groups
}
