import type { Column, Relation, Routine, Uses } from '../catalogue.js'
import type { PgSession } from '../session.js'
import type { Pins } from './constants.js'
import type { Names } from './names.js'

export type Operation = 'insert' | 'update' | 'delete' | 'truncate'

/** What a statement does to one table. */
export interface Change {
  readonly table: Relation
  readonly operations: readonly Operation[]
  /** The columns that an update sets. Generated ones and those of triggers are added later. */
  readonly sets: Set<Column>
  /** The columns that a trigger may set in a new row. */
  readonly overrides: Set<Column>
  /** What is known of its rows: one item for a WHERE, or one for each row of VALUES. Without it, any row may change. */
  readonly rows: readonly Pins[] | undefined
  /** Whether it may evaluate the columns' defaults. */
  readonly usesDefaults: boolean
}

/** A change of which no row is known. */
export function wholeChange(table: Relation, operations: readonly Operation[], sets = table.columns): Change {
  return { table, operations, sets: new Set(sets), overrides: new Set(), rows: undefined, usesDefaults: true }
}

/** Something that a statement sets off, and that has yet to be looked into. */
export type Lead =
  | { readonly change: Change }
  | { readonly read: Relation }
  | { readonly routine: Routine }
  | { readonly uses: Uses }
  | { readonly type: number; readonly isMade: boolean }

/** All that has been learnt of one text, and of what it sets off. */
export class Findings {
  /** Why its result must not be cached. */
  uncached: string | undefined
  /** Why it invalidates everything. */
  unbounded: string | undefined
  /** Whether it may write through a connection of its own, to any database. */
  isRemote = false
  usesSession = false
  mayCommit = false
  changesSession = false
  /** Whether it may change what a name means, for its own later parts. */
  changesNames = false
  changesCatalogue = false
  readonly changes: Change[] = []
  readonly repeatedParameters = new Set<number>()
  /** The tables beneath the views that it reads. */
  readonly underViews = new Set<Relation>()
  readonly leads: (readonly [Lead, Names])[] = []
  readonly temporaryRelations: Map<string, boolean>
  /** The temporary functions that it makes. */
  readonly temporaryRoutines = new Map<string, Routine[]>()

  constructor({ temporary }: PgSession) {
    this.temporaryRelations = new Map(temporary?.relations)
  }

  doNotCache(reason: string): void {
    this.uncached ??= reason
  }

  /** For what is not understood, and so may do anything. */
  giveUp(reason: string): void {
    this.unbounded ??= reason
    this.changesSession = true
    this.changesCatalogue = true
  }

  follow(lead: Lead, names: Names): void {
    this.leads.push([lead, names])
  }
}
