import { type Grant, readAllGrants, readGrants } from './grants.js'
import { isNamed, type Listing } from './listing.js'
import { type Event, type Name, type References, referencesOf } from './references.js'
import { type Ask, asText } from './result.js'
import { digest, quotingOf, type Settings } from './session.js'
import { tokenise } from './tokens.js'

/** The text of a view, a trigger, a routine or a virtual column. */
export interface Definition {
  readonly schema: string
  /** Empty if the user may not see it. */
  readonly text: string
  /** `undefined` if it is hidden, or was not understood. */
  readonly references: References | undefined
}

export interface Relation {
  readonly schema: string
  readonly name: string
  /** In lower case; `sequence` for one of MariaDB's. */
  readonly engine: string
  view?: Definition
  /** MariaDB lets them call functions such as NOW(). */
  readonly virtualColumns: Definition[]
  readonly triggers: { readonly event: string; readonly body: Definition }[]
  /** What its foreign keys make of each event in other tables. */
  readonly cascades: { readonly event: Event; readonly child: Relation; readonly becomes: Event }[]
}

/** All that the user can see, outside the server's own databases. Its keys are names in lower case. */
export interface Catalogue {
  readonly relations: ReadonlyMap<string, readonly Relation[]>
  readonly routines: ReadonlyMap<string, readonly Definition[]>
  readonly grants: readonly Grant[]
}

const SYSTEM_SCHEMAS = ['mysql', 'sys', 'information_schema', 'performance_schema']
const ALL_ROWS = 'limit 18446744073709551615'

/** A table of `information_schema`. The first column is the database. None of them is a statistic. */
interface Source {
  readonly from: string
  readonly columns: readonly string[]
  readonly where?: string
}

const source = (from: string, columns: string, where = 'true'): Source => ({
  from,
  columns: columns.split(' '),
  where,
})
const SOURCES = {
  tables: source('tables', 'table_schema table_name table_type engine'),
  views: source('views', 'table_schema table_name view_definition'),
  triggers: source(
    'triggers',
    'trigger_schema event_object_table event_manipulation action_statement sql_mode',
  ),
  routines: source('routines', 'routine_schema routine_name routine_definition sql_mode'),
  keys: source(
    'referential_constraints',
    'constraint_schema table_name unique_constraint_schema referenced_table_name update_rule delete_rule',
  ),
  virtual: source(
    'columns',
    'table_schema table_name generation_expression',
    `false /*M! or extra like 'VIRTUAL%' */`,
  ),
}

function select(what: string, { from, columns, where }: Source): string {
  const isOwn = `${columns[0]} not in ('${SYSTEM_SCHEMAS.join("', '")}')`
  return `select ${what} from information_schema.${from} where ${isOwn} and (${where})`
}

/** The server sums it up, so only a few numbers travel. */
export async function readVersion(ask: Ask, { names }: Listing): Promise<string> {
  const literals = names.map((name) => `x'${Buffer.from(name).toString('hex')}'`)
  const isListed = `${asText('lower(table_name)')} in (${['null', ...literals].join(', ')})`
  const sums = [
    ...Object.values(SOURCES),
    source('tables', 'table_schema table_name unix_timestamp(create_time)', isListed),
    source(
      'columns',
      'table_schema table_name column_name ordinal_position column_type collation_name',
      isListed,
    ),
  ].map((each) => `(${select(`sum(crc32(concat_ws(0x00, ${each.columns.map(asText).join(', ')})))`, each)})`)
  return digest([await ask(`select ${sums.join(', ')} limit 1`), await readAllGrants(ask)])
}

export async function readCatalogue(ask: Ask, settings: Settings): Promise<Catalogue> {
  const read = async (each: Source): Promise<string[][]> => {
    const rows = await ask(`${select(each.columns.map(asText).join(', '), each)} ${ALL_ROWS}`)
    return rows.map((row) => row.map((cell) => cell ?? ''))
  }
  const define = (schema = '', text = '', mode = ''): Definition => {
    const { tokens, isSound } = tokenise(text, { ...settings, ...quotingOf(mode), charset: 'utf8mb4' })
    // In Oracle's syntax, a call needs neither CALL nor parentheses.
    const isUnderstood = isSound && text !== '' && !mode.includes('ORACLE')
    return { schema, text, references: isUnderstood ? referencesOf(tokens) : undefined }
  }
  const relations = new Map<string, Relation[]>()
  const routines = new Map<string, Definition[]>()
  const catalogue = { relations, routines, grants: await readGrants(ask) }
  const named = (schema = '', name = ''): Relation | undefined =>
    find(catalogue, { schema, name }, false) ?? find(catalogue, { schema, name }, true)

  for (const [schema = '', name = '', type, engine = ''] of await read(SOURCES.tables)) {
    const kind = type === 'SEQUENCE' ? 'sequence' : engine.toLowerCase()
    const relation: Relation = { schema, name, engine: kind, virtualColumns: [], triggers: [], cascades: [] }
    if (type === 'VIEW') relation.view = define(schema)
    if (type !== 'TEMPORARY') append(relations, name, relation)
  }
  for (const [schema, name, text] of await read(SOURCES.views)) {
    const relation = named(schema, name)
    if (relation !== undefined) relation.view = define(schema, text)
  }
  for (const [schema, name, text] of await read(SOURCES.virtual))
    named(schema, name)?.virtualColumns.push(define(schema, text))
  for (const [schema, name, event = '', text, mode] of await read(SOURCES.triggers))
    named(schema, name)?.triggers.push({ event: event.toLowerCase(), body: define(schema, text, mode) })
  for (const [schema, name = '', text, mode] of await read(SOURCES.routines))
    append(routines, name, define(schema, text, mode))
  for (const [schema, name, parentSchema, parentName, update = '', remove = ''] of await read(SOURCES.keys)) {
    const [child, parent] = [named(schema, name), named(parentSchema, parentName)]
    if (child === undefined || parent === undefined) continue
    if (/CASCADE|SET/.test(update)) parent.cascades.push({ event: 'update', child, becomes: 'update' })
    if (/CASCADE|SET/.test(remove))
      parent.cascades.push({ event: 'delete', child, becomes: remove === 'CASCADE' ? 'delete' : 'update' })
  }
  return catalogue
}

function append<T>(map: Map<string, T[]>, name: string, item: T): void {
  const items = map.get(name.toLowerCase())
  if (items === undefined) map.set(name.toLowerCase(), [item])
  else items.push(item)
}

export function find({ relations }: Catalogue, name: Name, ignoresCase: boolean): Relation | undefined {
  return relations.get(name.name.toLowerCase())?.find((relation) => isNamed(relation, name, ignoresCase))
}

export function listedIn({ relations }: Catalogue, listing: Listing, ignoresCase: boolean): Relation[] {
  const candidates = listing.names.flatMap((name) => relations.get(name) ?? [])
  return candidates.filter((relation) => listing.labelOf(relation, ignoresCase) !== undefined)
}

/** The others show rows that are stored, and changed, somewhere else. */
export function storesItsRows({ engine }: Relation): boolean {
  return /^(?:innodb|rocksdb|myisam|aria|memory|archive|csv|blackhole)$/.test(engine)
}

export function isTransactional({ engine, view }: Relation): boolean {
  return view !== undefined || engine === 'innodb' || engine === 'rocksdb'
}

/** It has no database, which a replica may name otherwise, and a prepared statement may have kept from before a USE. */
export function tagOf(name: string): string {
  return `sql:table:${name.toLowerCase()}`
}
