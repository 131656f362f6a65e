import { hash } from 'node:crypto'
import { CONTENTS, VERSION } from './catalogue-sql.js'
import type { Ask } from './values.js'

/** What a stored expression or query uses, in the words of its tree, as in `:funcid 1299` or `:relid 16390`. */
export type Uses = readonly string[]

/** The types whose equal values all have the same text. */
export type Form = 'integer' | 'uuid' | 'text'

export interface Named {
  readonly schema: string
  readonly name: string
}

export interface Column {
  readonly number: number
  readonly name: string
  readonly type: number
  readonly isGenerated: boolean
  readonly form: Form | undefined
}

interface StoredRelation extends Named {
  readonly oid: number
  /** A table, partitioned table, view, materialised view, foreign table, sequence or composite type. */
  readonly kind: 'r' | 'p' | 'v' | 'm' | 'f' | 'S' | 'c'
  readonly rowType: number
  readonly isSystem: boolean
  readonly isUnlogged: boolean
  readonly hasRowSecurity: boolean
  readonly hasRules: boolean
  /** The planner's estimate when the catalogue was read. */
  readonly rows: number
  /** The roles that were granted SELECT; 0 stands for all. */
  readonly readers: readonly number[]
  readonly query: Uses
  readonly policies: Uses
  readonly defaults: Uses
  readonly checks: Uses
}

export interface Relation extends StoredRelation {
  readonly columns: readonly Column[]
  /** Its primary key, or nothing unless each column of that has a form. */
  readonly key: readonly Column[]
  /** Its integer and UUID columns that are in a foreign key. */
  readonly narrowing: Column[]
  readonly parents: Relation[]
  readonly children: Relation[]
  readonly triggers: Trigger[]
  readonly referencedBy: ForeignKey[]
}

export interface ForeignKey {
  readonly child: number
  readonly columns: readonly number[]
  readonly referenced: readonly number[]
  /** No action, restrict, cascade, set null or set default. */
  readonly onUpdate: 'a' | 'r' | 'c' | 'n' | 'd'
  readonly onDelete: ForeignKey['onUpdate']
}

export interface Trigger {
  readonly name: string
  readonly routine: number
  /** The bits of `pg_trigger.tgtype`. */
  readonly type: number
  /** In hexadecimal, with a zero after each. */
  readonly arguments: string
  readonly condition: Uses
}

/** A function, aggregate or procedure. */
export interface Routine extends Named {
  readonly oid: number
  readonly volatility: 'i' | 's' | 'v'
  /** A function, aggregate, window function or procedure. */
  readonly kind: 'f' | 'a' | 'w' | 'p'
  readonly returnsSet: boolean
  readonly language: string
  /** Whether `row.name` could call it. */
  readonly takesRow: boolean
  /** `null` if it is built in. */
  readonly own: Definition | null
}

export interface Definition {
  readonly extension: string | null
  /** Whether names may mean something else inside it than in the session. */
  readonly hasOwnPath: boolean
  readonly source: string | null
  readonly parameters: readonly string[]
  readonly types: readonly number[]
  readonly returns: 'set' | 'trigger' | 'event_trigger' | null
  /** By its defaults, and by a body that is stored as a tree. */
  readonly uses: Uses
  /** An aggregate's functions, with 0 for each that it lacks. */
  readonly support: readonly number[] | null
}

/** One that is not built in. */
export interface Operator extends Named {
  readonly routine: number
  readonly takesBuiltIns: boolean
}

export interface Type extends Named {
  readonly oid: number
  /** The types that it is made of. */
  readonly parts: readonly number[]
  readonly checks: Uses
}

interface Role {
  readonly oid: number
  readonly name: string
  readonly isSuperuser: boolean
  readonly inherits: readonly number[]
}

/** By name, and then by schema. */
export type Index<T> = ReadonlyMap<string, ReadonlyMap<string, readonly T[]>>

export interface Catalogue {
  readonly relations: ReadonlyMap<number, Relation>
  readonly routines: ReadonlyMap<number, Routine>
  readonly types: ReadonlyMap<number, Type>
  readonly roles: ReadonlyMap<number, Role>
  readonly named: {
    readonly relations: Index<Relation>
    readonly routines: Index<Routine>
    readonly operators: Index<Operator>
    readonly types: Index<Type>
    readonly roles: ReadonlyMap<string, Role>
  }
  /** The functions of the casts that are not built in, under the later made of their two types. */
  readonly casts: ReadonlyMap<number, readonly number[]>
  readonly eventTriggers: readonly number[]
}

interface RelationRow extends StoredRelation {
  readonly attributes: [number: number, name: string, type: number, isGenerated: boolean, isExact: boolean][]
  readonly primaryKey: number[] | null
  readonly parentOids: number[]
}

interface Rows {
  relation: RelationRow[]
  foreignKey: (ForeignKey & { parent: number })[]
  trigger: (Trigger & { table: number })[]
  routine: Routine[]
  operator: Operator[]
  type: Type[]
  cast: { source: number; target: number; routine: number }[]
  role: Role[]
  eventTrigger: { routine: number }[]
}

/** By type: `int8`, `int2`, `int4`, `text`, `varchar` and `uuid`. */
export const FORMS: Readonly<Record<number, Form>> = {
  ...{ 20: 'integer', 21: 'integer', 23: 'integer' },
  ...{ 25: 'text', 1043: 'text', 2950: 'uuid' },
}

/** On a large catalogue, compiling the query takes several times as long as running it. It lasts for one text. */
const NO_JIT = 'set local jit = off;'

export async function readVersion(ask: Ask): Promise<string> {
  const [row] = await ask(VERSION)
  return hash('sha256', String(row?.version), 'base64url').slice(0, 22)
}

export async function readCatalogue(ask: Ask): Promise<Catalogue> {
  const rows: Rows = {
    ...{ relation: [], foreignKey: [], trigger: [], routine: [], operator: [] },
    ...{ type: [], cast: [], role: [], eventTrigger: [] },
  }
  for (const { kind, object } of await ask(NO_JIT + CONTENTS))
    (rows[kind as keyof Rows] as unknown[]).push(object)
  const relations = linkRelations(rows)
  const casts = new Map<number, number[]>()
  for (const { source, target, routine } of rows.cast) append(casts, Math.max(source, target), routine)
  return {
    ...{ relations, routines: byOid(rows.routine), types: byOid(rows.type), roles: byOid(rows.role), casts },
    named: {
      relations: byName(relations.values()),
      routines: byName(rows.routine),
      operators: byName(rows.operator),
      types: byName(rows.type),
      roles: new Map(rows.role.map((role) => [role.name, role])),
    },
    eventTriggers: rows.eventTrigger.map(({ routine }) => routine),
  }
}

function linkRelations(rows: Rows): Map<number, Relation> {
  const relations = byOid(rows.relation.map(relationOf))
  for (const { oid, parentOids } of rows.relation) {
    const child = relations.get(oid) as Relation
    for (const parent of parentOids.flatMap((each) => relations.get(each) ?? [])) {
      child.parents.push(parent)
      parent.children.push(child)
    }
  }
  for (const trigger of rows.trigger) relations.get(trigger.table)?.triggers.push(trigger)
  for (const foreignKey of rows.foreignKey) {
    relations.get(foreignKey.parent)?.referencedBy.push(foreignKey)
    const { columns = [], narrowing = [] } = relations.get(foreignKey.child) ?? {}
    for (const column of columns) {
      const narrows = foreignKey.columns.includes(column.number) && column.form && column.form !== 'text'
      if (narrows && !narrowing.includes(column)) narrowing.push(column)
    }
  }
  return relations
}

function relationOf({ attributes, primaryKey, parentOids: _, ...stored }: RelationRow): Relation {
  const columns = attributes.map(([number, name, type, isGenerated, isExact]) => {
    // Under a nondeterministic collation, different texts are equal.
    return { number, name, type, isGenerated, form: isExact ? FORMS[type] : undefined }
  })
  const key = columns.filter(({ number }) => primaryKey?.includes(number))
  return {
    ...{ ...stored, columns, key: key.every(({ form }) => form) ? key : [] },
    ...{ narrowing: [], parents: [], children: [], triggers: [], referencedBy: [] },
  }
}

function byOid<T extends { readonly oid: number }>(objects: readonly T[]): Map<number, T> {
  return new Map(objects.map((object) => [object.oid, object]))
}

function byName<T extends Named>(objects: Iterable<T>): Index<T> {
  const index = new Map<string, Map<string, T[]>>()
  for (const object of objects) {
    const schemas = index.get(object.name) ?? new Map<string, T[]>()
    index.set(object.name, schemas)
    append(schemas, object.schema, object)
  }
  return index
}

function append<K, V>(map: Map<K, V[]>, key: K, value: V): void {
  if (map.get(key)?.push(value) === undefined) map.set(key, [value])
}
