import type { Node, SelectStmt } from 'libpg-query'
import type { Read } from '../../sql/dialect.js'
import type { Column, Relation } from '../catalogue.js'
import type { RawResult, Values } from '../values.js'
import { cellsOf, mayMeanNow } from './canonical.js'
import { Binding, type Constant, constantsOf, type Pins } from './constants.js'
import type { Listing } from './listing.js'
import { labelOf, rootsOf, standsAlone } from './names.js'
import { canTrust, type Mention, pinsOf } from './pins.js'
import type { Query } from './query.js'
import { References } from './references.js'
import { databaseTag, type Event, TableTags } from './tags.js'
import { referenceOf } from './tree.js'

/** Above so many rows or keys, a result is tagged by its columns. */
const MOST_ROWS = 200
const MOST_TAGS = 900
/** Each may need two tags. */
const MOST_TABLES = 400
/** Past this, a table's events are not narrowed. */
const MOST_NARROWED = 400

/** What the tags of one mention depend on. It keeps nothing of the tree. */
interface Source {
  readonly table: Relation
  readonly tags: TableTags
  readonly pins: Pins
  readonly mentioned: readonly Column[]
  /** The columns that decide which rows are in the result, and in what order; only if those rows can be identified. */
  readonly deciding: readonly Column[] | undefined
  /** Whether a key in the result is that of a row of this table. */
  readonly showsKeys: boolean
  /** Whether a result that has a row proves that the table had one to match. */
  readonly isInEveryRow: boolean
}

/** How to cache a SELECT in which nothing has been found against that, or else why not. */
export function planRead(
  select: SelectStmt,
  query: Query,
  listing: Listing,
): Read<Values, RawResult> | string {
  const { mentions, findings, names } = query
  const { repeatedParameters } = findings
  const database = names.session.name
  if (names.session.temporary?.hasChild) return 'a temporary table of this session inherits from another'
  const relations = [...findings.underViews, ...mentions.map(({ relation }) => relation)]
  const roots = relations.flatMap(rootsOf)
  if (mentions.length > MOST_TABLES || new Set(roots).size > MOST_TABLES) return 'it reads too many tables'
  const labels = new Set<string>()
  for (const { relation } of mentions) {
    const [label] = listing.labelsOf(relation)
    if (label === undefined) return `${labelOf(relation)} is not listed in tables`
    labels.add(label)
  }
  const [first, ...others] = labels
  if (first === undefined) return 'it reads no table'
  const missed = relations.find((relation) => listing.isMissedByFeed(database, relation))
  if (missed !== undefined)
    return `${labelOf(missed)} is newer than the feed's rules, or its key is; restart to follow it`

  const tagsOf = (tables: readonly Relation[]): TableTags[] =>
    tables.map((table) => new TableTags(database, table))
  // Every entry carries `*` and each table's `T`.
  const always = [databaseTag(database), ...tagsOf(roots).map(({ whole }) => whole)]
  // Views, by the tables beneath them, and partitions, by their root, carry `T:any`.
  const indirect = [
    ...findings.underViews,
    ...mentions.map(({ relation }) => relation).filter((each) => !standsAlone(each)),
  ]
  const fixed = [...always, ...tagsOf(indirect.flatMap(rootsOf)).map(({ any }) => any)]
  const coarse = [...new Set([...always, ...tagsOf(roots).map(({ any }) => any)])]
  const sources = sourcesOf(select, query)
  const offset: Constant[] | undefined = select.limitOffset
    ? constantsOf(select.limitOffset, 'integer', false, names)
    : []
  return {
    tables: [first, ...others],
    refuse: refuseClock,
    tags: tagging(sources, { fixed, coarse, offset, repeatedParameters }),
  }
}

function refuseClock(values: Values): string | undefined {
  return values.some((value) => value !== null && mayMeanNow(value.toString()))
    ? 'a value may mean the present time'
    : undefined
}

function sourcesOf(select: SelectStmt, query: Query): Source[] {
  const { mentions, names, references, outer, hasAggregate } = query
  const { shown, sorted } = bareItemsOf(select)
  const columnsIn = (mention: Mention, bare: References): Column[] => {
    // An unqualified star takes in the tables of its own FROM.
    const hasStar = mention.level === outer && bare.byTable.get(undefined)?.has('')
    return [
      ...new Set([
        ...references.columnsOf(mention),
        ...(hasStar ? mention.relation.columns : bare.columnsOf(mention)),
      ]),
    ]
  }
  return mentions
    .filter(({ relation }) => standsAlone(relation))
    .map((mention) => {
      const { relation: table, level, isNullable } = mention
      const isOnly = mentions.every((other) => other === mention || other.relation !== table)
      const isOuter = level === outer && level.isRowByRow
      const hasKey = table.key.length > 0 && table.key.every((column) => canTrust(column, names))
      return {
        ...{ table, tags: new TableTags(names.session.name, table), pins: pinsOf(mention, names) },
        mentioned: columnsIn(mention, shown),
        // It appears once, in the outer FROM of a query that works row by row, and not on a join's nullable side.
        deciding: isOnly && isOuter && !isNullable ? columnsIn(mention, sorted) : undefined,
        showsKeys: hasKey && isOnly,
        isInEveryRow: isOuter && !hasAggregate,
      }
    })
}

/** The bare items of the select list, and those of them that ORDER BY reaches through an alias or an ordinal. */
function bareItemsOf({ targetList = [], sortClause = [] }: SelectStmt): {
  shown: References
  sorted: References
} {
  const [shown, sorted] = [new References(), new References()]
  const keys = sortClause.flatMap((node): Node | [] => ('SortBy' in node && node.SortBy.node) || [])
  const aliases = new Set(keys.map((key) => referenceOf(key)?.join('.')))
  const ordinals = new Set(keys.flatMap((key) => ('A_Const' in key ? (key.A_Const.ival?.ival ?? []) : [])))
  let isShifted = false
  for (const [index, target] of targetList.entries()) {
    const { name, val } = 'ResTarget' in target ? target.ResTarget : {}
    const parts = referenceOf(val)
    // From a star on, an ordinal may mean any item.
    isShifted ||= parts?.at(-1) === '' || (val !== undefined && 'A_Indirection' in val)
    if (parts === undefined) continue
    shown.add(parts)
    if (
      (name !== undefined && aliases.has(name)) ||
      (isShifted ? ordinals.size > 0 : ordinals.has(index + 1))
    )
      sorted.add(parts)
  }
  return { shown, sorted }
}

interface Common {
  readonly fixed: readonly string[]
  /** They cover the result whatever it holds. */
  readonly coarse: readonly string[]
  readonly offset: readonly Constant[] | undefined
  readonly repeatedParameters: ReadonlySet<number>
}

function tagging(
  sources: readonly Source[],
  { fixed, coarse, offset, repeatedParameters }: Common,
): Read<Values, RawResult>['tags'] {
  return (values, result) => {
    const binding = new Binding(values, repeatedParameters)
    const skipsRows = !offset?.every(
      ({ source }) => (typeof source === 'string' ? source : values[source - 1]) === '0',
    )
    const tags = new Set(fixed)
    for (const source of sources) {
      const returned = returnedKeys(source, result)
      const own =
        pinned(source, binding, returned, result) ??
        identified(source, binding, returned, skipsRows) ??
        byColumns(source, binding)
      for (const tag of own) tags.add(tag)
      if (tags.size > MOST_TAGS) return coarse
    }
    return [...tags]
  }
}

/** The tags of the rows whose keys are in the result. The server says which table and column each field is from. */
function returnedKeys({ table, tags, showsKeys }: Source, { fields, rows }: RawResult): string[] | undefined {
  if (!showsKeys || rows.length > MOST_ROWS) return undefined
  const positions = table.key.map(({ number }) =>
    fields.findIndex(({ tableID, columnID }) => tableID >>> 0 === table.oid && columnID === number),
  )
  return positions.includes(-1)
    ? undefined
    : cellsOf(rows, table.key, positions)?.map((key) => tags.row(table.key, key))
}

/** Pinned: every key named, found or not, and `T#unknown` unless all were found. */
function pinned(
  source: Source,
  binding: Binding,
  returned: string[] | undefined,
  { rows }: RawResult,
): string[] | undefined {
  const { table, tags, pins, isInEveryRow } = source
  const named = binding.keysOf(pins, table.key, MOST_ROWS)?.map((key) => tags.row(table.key, key))
  if (named === undefined) return undefined
  const areFound =
    (isInEveryRow && named.length === 1 && rows.length > 0) || named.every((tag) => returned?.includes(tag))
  return areFound ? named : [...named, tags.unknownKey]
}

/** Identified: the returned keys, insert, and the deciding columns. */
function identified(
  source: Source,
  binding: Binding,
  returned: string[] | undefined,
  skipsRows: boolean,
): string[] | undefined {
  if (source.deciding === undefined || returned === undefined) return undefined
  const events: Event[] = ['insert', ...source.deciding]
  // The delete of a row that OFFSET skipped shifts the others.
  if (skipsRows) events.push('delete')
  return [...returned, ...eventTags(source, binding, events)]
}

/** Otherwise: insert, delete and every column mentioned. */
function byColumns(source: Source, binding: Binding): string[] {
  return eventTags(source, binding, ['insert', 'delete', ...source.mentioned])
}

function eventTags({ table, tags, pins }: Source, binding: Binding, events: readonly Event[]): string[] {
  for (const column of table.narrowing) {
    const values = binding.valuesOf(pins, column)
    if (values === undefined || (values.length + 1) * events.length > MOST_NARROWED) continue
    // Narrowing: each event becomes `event@c=v` and `event@c=?`.
    const narrowed = events.flatMap((event) =>
      [...values, undefined].map((value) => tags.narrowed(event, column, value)),
    )
    return [tags.anyEvent, ...narrowed]
  }
  return [tags.anyEvent, ...events.map((event) => tags.event(event))]
}
