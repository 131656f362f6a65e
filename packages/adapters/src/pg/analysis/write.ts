import { MOST_RETURNED, type Returning, type Write } from '../../sql/dialect.js'
import type { Column } from '../catalogue.js'
import type { RawResult, Values } from '../values.js'
import { cellsOf, isCanonical } from './canonical.js'
import { Binding } from './constants.js'
import type { Change } from './findings.js'
import { rootsOf, standsAlone, withDescendants } from './names.js'
import { databaseTag, type Event, TableTags } from './tags.js'

/** Past so many keys or tags, a write emits `T`. */
const MOST_KEYS = MOST_RETURNED - 1
const MOST_TAGS = 1000

/** What is known of the rows that a change touches. */
interface Rows {
  readonly keys: readonly (readonly string[])[] | undefined
  valuesOf(column: Column): readonly string[] | undefined
}

/** The statement with a RETURNING of `columns` at its end, which tells the rows of `change`. */
export interface Rewrite {
  readonly change: Change
  readonly columns: readonly Column[]
  readonly sql: string
}

export interface WriteParts {
  readonly database: string
  readonly changes: readonly Change[]
  readonly repeatedParameters: ReadonlySet<number>
  readonly isPlain: boolean
  readonly rewrite: Rewrite | undefined
}

export function planWrite({
  database,
  changes,
  repeatedParameters,
  isPlain,
  rewrite,
}: WriteParts): Write<Values, RawResult> {
  // Partitions and children go by their root.
  const wholeOf = ({ table }: Change): string[] =>
    [...new Set(withDescendants(table).flatMap(rootsOf))].map((root) => new TableTags(database, root).whole)
  const tables = [...new Set(changes.flatMap(wholeOf))]
  const wide = tables.length > MOST_TAGS ? [databaseTag(database)] : tables
  const collect = (rowsOf: (change: Change) => Rows | undefined): readonly string[] => {
    const all = new Set<string>()
    for (const change of changes) {
      const rows = canNarrow(change) ? rowsOf(change) : { keys: undefined, valuesOf: () => undefined }
      if (rows === undefined) continue
      const narrow = canNarrow(change)
        ? narrowTags(new TableTags(database, change.table), change, rows)
        : undefined
      for (const tag of narrow ?? wholeOf(change)) all.add(tag)
      if (all.size > MOST_TAGS) return wide
    }
    return [...all]
  }
  const stated = (values: Values) => (change: Change) =>
    statedRows(change, new Binding(values, repeatedParameters))
  const returning = (values: Values): Returning<RawResult> | undefined => {
    if (rewrite === undefined || !wouldLearn(rewrite, stated(values)(rewrite.change))) return undefined
    return {
      sql: rewrite.sql,
      added: rewrite.columns.length,
      // The keys come from RETURNING, else from the pin or VALUES.
      tags: (result) =>
        collect((change) =>
          change === rewrite.change ? returnedRows(rewrite, result) : stated(values)(change),
        ),
    }
  }
  return { tags: (values) => collect(stated(values)), wide, isPlain, ...(rewrite && { returning }) }
}

/** Whether anything less than `T` can cover it. */
export function canNarrow({ table, operations, sets, rows }: Change): boolean {
  // Cascades, MERGE, TRUNCATE and COPY emit `T`.
  if (rows === undefined) return false
  // So does a partitioned table.
  if (!standsAlone(table)) return false
  // So does a change of key.
  return !(operations.includes('update') && table.key.some((column) => sets.has(column)))
}

function statedRows({ table, rows = [], overrides }: Change, binding: Binding): Rows {
  const join = <T>(lists: readonly (readonly T[] | undefined)[]): T[] | undefined =>
    lists.every((list) => list !== undefined) ? lists.flat() : undefined
  // A trigger may replace what VALUES gives.
  const isKeyGiven = !table.key.some((column) => overrides.has(column))
  return {
    keys: isKeyGiven ? join(rows.map((pins) => binding.keysOf(pins, table.key, MOST_KEYS))) : undefined,
    valuesOf: (column) =>
      overrides.has(column) ? undefined : join(rows.map((pins) => binding.valuesOf(pins, column))),
  }
}

/** `undefined` if it changed no row. */
function returnedRows(
  { change: { table }, columns }: Rewrite,
  { fields, rows }: RawResult,
): Rows | undefined {
  if (rows.length === 0) return undefined
  // There may have been more.
  if (rows.length > MOST_KEYS) return { keys: undefined, valuesOf: () => undefined }
  const positionOf = (column: Column): number => fields.length - columns.length + columns.indexOf(column)
  const hasKeys = table.key.length > 0 && table.key.every((column) => columns.includes(column))
  return {
    keys: hasKeys ? cellsOf(rows, table.key, table.key.map(positionOf)) : undefined,
    valuesOf(column) {
      if (!columns.includes(column)) return undefined
      // No `c = v` matches a null.
      const values = rows.map((row) => row[positionOf(column)]).filter((value) => value !== null)
      return values.every((value) => isCanonical(column.form, value)) ? values : undefined
    },
  }
}

function wouldLearn({ change: { table, sets, rows = [] }, columns }: Rewrite, stated: Rows): boolean {
  if (rows.length > MOST_KEYS) return false
  return columns.some((column) =>
    table.key.includes(column)
      ? stated.keys === undefined
      : !sets.has(column) && stated.valuesOf(column) === undefined,
  )
}

function narrowTags(
  tags: TableTags,
  { table, operations, sets }: Change,
  { keys, valuesOf }: Rows,
): string[] | undefined {
  const onlyInserts = operations.every((operation) => operation === 'insert')
  // Unidentified rows emit `T`.
  if ((keys === undefined && !onlyInserts) || (keys?.length ?? 0) > MOST_KEYS) return undefined
  // An insert with unknown keys emits `T#unknown`.
  const rows = keys?.map((key) => tags.row(table.key, key)) ?? [tags.unknownKey]
  const events = operations.flatMap((operation): Event[] =>
    operation === 'update' ? [...sets] : operation === 'truncate' ? [] : [operation],
  )
  // Every write emits `T:any`, and each of its events plain.
  const all = [tags.any, ...rows, ...events.map((event) => tags.event(event))]
  for (const column of table.narrowing) {
    // While `c` is being set, its old value is not known.
    const known = sets.has(column) ? undefined : valuesOf(column)
    const distinct = new Set<string | undefined>(known ?? [undefined])
    // Each event also as `@c=v`, or `@c=?` if the value is unknown.
    for (const value of distinct.size * events.length > MOST_KEYS ? [undefined] : distinct)
      for (const event of events) all.push(tags.narrowed(event, column, value))
  }
  return all
}
