/*
 * What the query cache needs of a database and of its driver. `V` is a statement's values, and `R` a raw result: plain
 * data, as the server sent it, which the default codec can store.
 */

/** What a connection's settings make of a statement. */
export interface Session {
  /** Names the server and the catalogue that this connection sees. */
  readonly database: string
  /** Connections with the same one get the same plan and the same result for a statement. It includes `database`. */
  readonly key: string
}

/** A statement whose result may be cached. */
export interface Read<V, R> {
  /** The listed tables that it reads, as the options name them. */
  readonly tables: readonly [string, ...string[]]
  /** Why it must not be cached with these values, if so. */
  refuse?(values: V): string | undefined
  /** The tags of its result; fewer than 1,000. */
  tags(values: V, result: R): readonly string[]
}

/** A statement that may change rows. */
export interface Write<V, R> {
  /** Tags that cover whatever it does. */
  tags(values: V): readonly string[]
  /** A few tags that cover it whatever its values, for a transaction that has too many. */
  readonly wide: readonly string[]
  /** Whether it is a single statement that does the same inside a transaction. */
  readonly isPlain: boolean
  /** A way to learn narrower tags from the rows that it changes, if that is worth a transaction for these values. */
  returning?(values: V): Returning<R> | undefined
}

export interface Returning<R> {
  /** To be sent in its place. It may be the statement itself. */
  readonly sql: string
  /** How many columns at the end of the result are not the caller's. */
  readonly added: number
  tags(result: R): readonly string[]
}

/** What is known of a statement's text. With neither `read` nor `write`, it is passed through. */
export interface Plan<V, R> {
  /** Its text, without any literal or comment. */
  readonly shape: string
  /** Why it is not cached, or why it invalidates everything. It quotes no literal. */
  readonly reason?: string | undefined
  readonly read?: Read<V, R> | undefined
  readonly write?: Write<V, R> | undefined
  /** Whether it names a relation, so that another session could give it another plan. */
  readonly usesSession: boolean
  /** Whether, inside a transaction, it may make changes lasting: those of the transaction, or its own. */
  readonly mayCommit: boolean
  /** Whether it only reports on the statement before it, so that none of ours may come between them. */
  readonly readsPrevious?: boolean | undefined
  readonly changesSession: boolean
  readonly changesCatalogue: boolean
}

export interface Dialect<S extends Session, C, V, R> {
  /** Resolves once `plan` may be called. */
  ready(): Promise<unknown>
  /** It never throws. */
  plan(sql: string, session: S, catalogue: C): Plan<V, R>
  /** About how many bytes a result takes. */
  sizeOf(result: R): number
}

/**
 * - `idle`: the next statement commits by itself.
 * - `manual`: no transaction is open, and the next statement will open one.
 * - `failed`: a transaction is open, and takes nothing but a rollback.
 */
export type Status = 'idle' | 'manual' | 'transaction' | 'failed' | 'closed'

/** One connection of the driver. Only one of its methods or statements runs at a time. */
export interface Link<S extends Session, C> {
  /** As of the last `settle`. */
  readonly status: Status
  /** Resolves once the server has finished with all that was sent, or the connection is closed. It never rejects. */
  settle(): Promise<void>
  command(sql: 'BEGIN' | 'COMMIT' | 'ROLLBACK'): Promise<unknown>
  readSession(): Promise<S>
  /** Text that changes whenever the catalogue does. It is asked for every two seconds. */
  readVersion(): Promise<string>
  readCatalogue(): Promise<C>
}

/** One call of the driver, which gives its caller a `T`. */
export interface Statement<V, R, T> {
  /** `undefined` if it cannot be known. */
  readonly sql: string | undefined
  readonly values: V
  /** Whether the driver gives up on it after a time, while the server may go on to commit it. */
  readonly hasTimeout: boolean
  /** After how many milliseconds the driver or the server would end it, if that is known. */
  readonly patience?: number | undefined
  /** Missing where its result is streamed, or cannot be replayed for another reason. */
  readonly raw: RawStatement<R, T> | undefined
  /** Sends it as it was given. */
  send(plan: Plan<V, R> | undefined): Promise<T>
}

export interface RawStatement<R, T> {
  /** Tells its values, and whatever else decides the raw result, from all others. */
  readonly key: string
  /** Sends it, or this form of it. Of rows that are not the caller's at all, it may keep only the first `MOST_RETURNED`. */
  fetch(returning?: Returning<R>): Promise<R>
  /** What the driver would have made of the result, without its last `hidden` columns. */
  replay(result: R, hidden: number): T
}

export const MOST_RETURNED = 501

/** Every entry carries this tag. */
export const EVERYTHING = 'sql'

/** The plan of a statement that may do anything. */
export function opaquePlan(shape: string, reason: string): Plan<unknown, never> {
  const wide = [EVERYTHING]
  return {
    ...{ shape, reason, write: { tags: () => wide, wide, isPlain: false } },
    ...{ usesSession: false, mayCommit: true, changesSession: true, changesCatalogue: true },
  }
}
