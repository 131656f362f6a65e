import type { Catalogue, Index, Operator, Relation, Routine, Type } from '../catalogue.js'
import type { PgSession } from '../session.js'

/** The part of a text's findings that concerns its names. */
export interface NameFindings {
  usesSession: boolean
  /** Whether each is plain, as `Meaning` has it. */
  readonly temporaryRelations: ReadonlyMap<string, boolean>
}

/** What a relation's name may mean. */
export interface Meaning {
  readonly relations: readonly Relation[]
  /** If it may be a temporary relation: whether a write to that changes no other. */
  readonly temporary: { readonly isPlain: boolean } | undefined
}

/** Finds what names mean: by the session's search path, or where that may have changed, in every schema. */
export class Names {
  constructor(
    readonly catalogue: Catalogue,
    readonly session: PgSession,
    private readonly findings: NameFindings,
    readonly isExact: boolean,
  ) {}

  /** For the inside of a function that has its own search path or role. */
  get anywhere(): Names {
    return new Names(this.catalogue, this.session, this.findings, false)
  }

  relation(name: readonly string[]): Meaning {
    this.findings.usesSession = true
    const schema = name.at(-2)
    const isTemporary = schema !== undefined && /^pg_temp(?:_\d+)?$/.test(schema)
    const isPlain = this.findings.temporaryRelations.get(name.at(-1) ?? '')
    const temporary = isPlain !== undefined && (schema === undefined || isTemporary) ? { isPlain } : undefined
    if (temporary && this.isExact && this.session.temporary?.areFirst) return { relations: [], temporary }
    const relations = this.#visible(this.catalogue.named.relations, name)
    return { relations: this.isExact ? relations.slice(0, 1) : relations, temporary }
  }

  /** Every overload, since the types of the arguments are not known. */
  routines(name: readonly string[]): readonly Routine[] {
    return this.#visible(this.catalogue.named.routines, name)
  }

  operators(name: readonly string[]): readonly Operator[] {
    return this.#visible(this.catalogue.named.operators, name)
  }

  types(name: readonly string[]): readonly Type[] {
    return this.#visible(this.catalogue.named.types, name)
  }

  #visible<T>(index: Index<T>, name: readonly string[]): readonly T[] {
    const schemas = index.get(name.at(-1) ?? '')
    if (schemas === undefined) return []
    const schema = name.at(-2)
    if (schema !== undefined) return schemas.get(schema) ?? []
    if (schemas.size > 1 || !schemas.has('pg_catalog')) this.findings.usesSession = true
    return this.isExact
      ? this.session.schemas.flatMap((each) => schemas.get(each) ?? [])
      : [...schemas.values()].flat()
  }
}

export function labelOf({ schema, name }: Pick<Relation, 'schema' | 'name'>): string {
  return `${schema}.${name}`
}

export function quote(identifier: string): string {
  return `"${identifier.replaceAll('"', '""')}"`
}

/** A table, with its partitions or children at every depth. */
export function withDescendants(table: Relation): Relation[] {
  const all = new Set([table])
  for (const { children } of all) for (const child of children) all.add(child)
  return [...all]
}

/** The tables at the top of its inheritance; for most, itself. */
export function rootsOf(table: Relation): Relation[] {
  return table.parents.length === 0 ? [table] : table.parents.flatMap(rootsOf)
}

/** Whether its rows are in no other table, and no other's in it, so that its key tells them apart. */
export function standsAlone({ kind, parents, children }: Relation): boolean {
  return kind === 'r' && parents.length === 0 && children.length === 0
}
