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
}

/** A commit of `version`, and the invalidation or write that covered it. */
export interface Write extends Keyed {
  readonly kind: 'write'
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

export interface Fault extends Timed {
  readonly kind: 'fault'
  readonly name: string
  /** What the promises allow while it lasts: an instance on a deposed primary, or a lost marker. */
  readonly excuses?: 'deposed' | 'marker' | undefined
}

export type Event = Read | Write | Drained | Failure | Fault
