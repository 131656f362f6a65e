import { LRUCache } from 'lru-cache'
import type { Plan } from './dialect.js'

/** What has become of the statements that differ only in their values. */
export interface StatementReport {
  /** Its text, without any value. */
  readonly statement: string
  /** A `read` may be cached, a `write` invalidates, and an `other` is passed through. */
  readonly kind: 'read' | 'write' | 'other'
  readonly calls: number
  /** Calls that did not reach the database. */
  readonly hits: number
  /** Why it was last not cached, or why it invalidates everything. */
  readonly reason?: string
}

type Tally = { -readonly [Name in keyof StatementReport]: StatementReport[Name] }

const MOST_SHAPES = 1000
const LONGEST_SHAPE = 2000

/** Counts the statements of the shapes that were last used. */
export class Shapes {
  readonly #tallies = new LRUCache<string, Tally>({ max: MOST_SHAPES })

  /** `outcome` is `true` for a hit, or the reason why this call could not be one. */
  count({ shape, reason, read, write }: Plan<never, never>, outcome?: boolean | string): void {
    // A slice would keep the whole text alive.
    const statement =
      shape.length > LONGEST_SHAPE ? structuredClone(`${shape.slice(0, LONGEST_SHAPE)}…`) : shape
    let tally = this.#tallies.get(statement)
    if (tally === undefined) {
      tally = { statement, kind: 'other', calls: 0, hits: 0 }
      this.#tallies.set(statement, tally)
    }
    const kind = write ? 'write' : read ? 'read' : 'other'
    if (kind !== tally.kind) delete tally.reason
    tally.kind = kind
    tally.calls++
    if (outcome === true) tally.hits++
    const why = typeof outcome === 'string' ? outcome : reason
    if (why !== undefined) tally.reason = why
  }

  /** Those that reach the database most come first. */
  report(): StatementReport[] {
    const reports = Array.from(this.#tallies.values(), (tally) => ({ ...tally }))
    return reports.sort((one, other) => other.calls - other.hits - (one.calls - one.hits))
  }
}
