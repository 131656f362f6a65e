import type { InsertStmt, Node, RangeVar, ResTarget, WithClause } from 'libpg-query'
import type { Column, Relation } from '../catalogue.js'
import { type Constant, constantsOf, type Pins } from './constants.js'
import type { Place } from './expressions.js'
import { type Change, type Operation, wholeChange } from './findings.js'
import { canTrust, isOneValue, type Level, type Mention, pinsOf } from './pins.js'
import { itemsOf, nameOf, referenceOf } from './tree.js'

/** What a write needs of the walk of its statement. */
export interface Walker extends Place {
  readonly isInRoutine: boolean
  ownChange: Change | undefined
  visit(part: unknown): void
  within(withClause: WithClause | undefined, where: Node | undefined, walk: (level: Level) => void): void
  from(items: readonly (Node | undefined)[], level: Level): void
  mention(range: RangeVar, level: Level, side: Pick<Mention, 'isRenamed' | 'isNullable'>): Mention[]
}

/** Notes what an INSERT, UPDATE, DELETE or MERGE does. Says whether the node is one. */
export function noteModification(query: Walker, node: Node): boolean {
  const pinned = (mention: Mention): Pins[] => [query.isInRoutine ? new Map() : pinsOf(mention, query.names)]
  if ('InsertStmt' in node) {
    const { relation, withClause, ...rest } = node.InsertStmt
    walk(query, { relation, withClause, rest }, ({ relation: table }) =>
      insertion(query, node.InsertStmt, table),
    )
  } else if ('UpdateStmt' in node) {
    const { relation, withClause, fromClause: from, ...rest } = node.UpdateStmt
    const targets = targetsOf(rest.targetList)
    walk(query, { relation, withClause, from, where: rest.whereClause, rest }, (mention) => ({
      ...wholeChange(mention.relation, ['update'], columnsSet(mention.relation, targets)),
      rows: pinned(mention),
      usesDefaults: targets.some(({ val = {} }) => 'SetToDefault' in val || 'MultiAssignRef' in val),
    }))
  } else if ('DeleteStmt' in node) {
    const { relation, withClause, usingClause: from, ...rest } = node.DeleteStmt
    walk(query, { relation, withClause, from, where: rest.whereClause, rest }, (mention) => ({
      ...wholeChange(mention.relation, ['delete'], []),
      rows: pinned(mention),
    }))
  } else if ('MergeStmt' in node) {
    const { relation, withClause, sourceRelation, ...rest } = node.MergeStmt
    // MERGE emits `T`.
    walk(query, { relation, withClause, from: [sourceRelation], rest }, (mention) =>
      wholeChange(mention.relation, ['insert', 'update', 'delete']),
    )
  } else return false
  return true
}

interface Parts extends Pick<InsertStmt, 'relation' | 'withClause'> {
  readonly from?: readonly (Node | undefined)[] | undefined
  readonly where?: Node | undefined
  readonly rest: object
}

function walk(
  query: Walker,
  { relation = {}, withClause, from = [], where, rest }: Parts,
  changeOf: (target: Mention) => Change,
): void {
  query.within(withClause, where, (level) => {
    // No WITH query hides a target.
    const targets = query.mention(relation, level, { isRenamed: false, isNullable: false })
    query.from(from, level)
    query.visit(rest)
    const changes = targets.map(changeOf)
    query.ownChange = changes[0]
    noteChanges(query, relation, changes)
  })
}

/** `changes` has one for each relation that `target` may mean. */
export function noteChanges(
  { findings, names }: Omit<Place, 'level'>,
  target: RangeVar,
  changes: readonly Change[],
): void {
  const { temporary } = names.relation(nameOf(target))
  findings.doNotCache('it writes')
  if (temporary?.isPlain === false)
    findings.giveUp(`${target.relname} is a temporary view, or has triggers or rules`)
  if (temporary === undefined && changes.length === 0)
    findings.giveUp(`${nameOf(target).join('.')} is not in the catalogue`)
  for (const change of changes) findings.follow({ change }, names)
}

function insertion(query: Walker, insert: InsertStmt, table: Relation): Change {
  const conflict = insert.onConflictClause
  if (conflict?.action !== 'ONCONFLICT_UPDATE')
    return { ...wholeChange(table, ['insert'], []), rows: valuesOf(query, insert, table) }
  // An upsert is an insert and an update, and only RETURNING identifies it: the conflict may be on another index.
  const operations: Operation[] = ['insert', 'update']
  const arbiters = (conflict.infer?.indexElems ?? []).map((node) =>
    'IndexElem' in node && !node.IndexElem.collation && !node.IndexElem.opclass
      ? node.IndexElem.name
      : undefined,
  )
  // `ON CONFLICT (id) DO UPDATE SET id = excluded.id` leaves the key as it is.
  const keepsKey = ({ name, val }: ResTarget): boolean =>
    table.key.length === arbiters.length &&
    table.key.every((column) => arbiters.includes(column.name)) &&
    arbiters.includes(name) &&
    !query.isInRoutine &&
    JSON.stringify(referenceOf(val)) === JSON.stringify(['excluded', name])
  const targets = targetsOf(conflict.targetList).filter((target) => !keepsKey(target))
  return { ...wholeChange(table, operations, columnsSet(table, targets)), rows: [new Map()] }
}

/** The keys and narrowing values of each row of VALUES. */
function valuesOf(
  { names, isInRoutine }: Walker,
  { cols, selectStmt, override }: InsertStmt,
  table: Relation,
): Pins[] {
  const lists =
    selectStmt !== undefined && 'SelectStmt' in selectStmt ? selectStmt.SelectStmt.valuesLists : undefined
  // OVERRIDING USER VALUE ignores what is given for an identity column.
  if (lists === undefined || override === 'OVERRIDING_USER_VALUE') return [new Map()]
  const order = (cols === undefined ? table.columns : targetsOf(cols)).map(({ name }) => name)
  const wanted = [...table.key, ...table.narrowing].filter((column) => canTrust(column, names))
  return lists.map(itemsOf).map((items) => {
    const pins = new Map<Column, Constant[]>()
    for (const column of items.every(isOneValue) ? wanted : []) {
      const item = items[order.indexOf(column.name)]
      const constants = item && column.form && constantsOf(item, column.form, false, names)
      if (constants?.every(({ source }) => !isInRoutine || typeof source === 'string'))
        pins.set(column, constants)
    }
    return pins
  })
}

function targetsOf(nodes: readonly Node[] = []): ResTarget[] {
  return nodes.flatMap((node) => ('ResTarget' in node ? node.ResTarget : []))
}

/** A column that the catalogue lacks is newer than that, so nothing is certain. */
function columnsSet({ columns }: Relation, targets: readonly ResTarget[]): readonly Column[] {
  const names = new Set(targets.map(({ name }) => name))
  const known = columns.filter(({ name }) => names.has(name))
  return known.length === names.size ? known : columns
}
