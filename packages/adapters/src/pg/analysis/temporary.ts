import type { Node, RangeVar } from 'libpg-query'
import type { Routine } from '../catalogue.js'
import type { Findings } from './findings.js'
import type { Names } from './names.js'
import { itemsOf, nameOf, optionOf, partsOf } from './tree.js'

const RELATIONS = /^OBJECT_(?:TABLE|VIEW|SEQUENCE)$/

/** Notes DDL that touches only temporary objects, and so changes no shared row. Says whether the statement is such. */
export function noteTemporary(
  node: Node,
  findings: Findings,
  names: Names,
  run: (part: Node) => unknown,
): boolean {
  if (!noteFunction(node, findings) && !noteRelation(node, findings, names, run)) return false
  for (const oid of names.catalogue.eventTriggers) {
    const routine = names.catalogue.routines.get(oid)
    if (routine !== undefined) findings.follow({ routine }, names)
  }
  return true
}

/** Sequelize wraps an insert in a function, which one text makes, calls and drops. */
function noteFunction(node: Node, { temporaryRoutines }: Findings): boolean {
  if ('DropStmt' in node && node.DropStmt.removeType === 'OBJECT_FUNCTION') {
    const { objects = [] } = node.DropStmt
    return objects.every(
      (each) => 'ObjectWithArgs' in each && partsOf(each.ObjectWithArgs.objname).at(-2) === 'pg_temp',
    )
  }
  if (!('CreateFunctionStmt' in node)) return false
  const { funcname, options, parameters = [] } = node.CreateFunctionStmt
  const [name = '', schema] = partsOf(funcname).reverse()
  if (schema !== 'pg_temp') return false
  const declared = parameters.flatMap((each) => ('FunctionParameter' in each ? each.FunctionParameter : []))
  // With arguments, a call might mean an overload that an earlier text made.
  if (declared.every(({ mode }) => mode === 'FUNC_PARAM_OUT')) {
    const routine = inlineRoutine(
      name,
      options,
      declared.map((parameter) => parameter.name ?? ''),
    )
    temporaryRoutines.set(name, [...(temporaryRoutines.get(name) ?? []), routine])
  }
  return true
}

function noteRelation(node: Node, findings: Findings, names: Names, run: (part: Node) => unknown): boolean {
  const make = (
    relation: RangeVar | undefined,
    isPlain: boolean,
    parts: readonly (Node | undefined)[] = [],
  ): boolean => {
    if (relation?.relpersistence !== 't' && relation?.schemaname !== 'pg_temp') return false
    for (const part of parts) if (part !== undefined) run(part)
    const { relname = '' } = relation
    // IF NOT EXISTS may leave an earlier one in place.
    findings.temporaryRelations.set(relname, isPlain && findings.temporaryRelations.get(relname) !== false)
    return true
  }
  const isOnlyTemporary = (name: readonly string[], mayBeMissing = false): boolean => {
    const { relations, temporary } = names.relation(name)
    // One that we do not know may have just been made by another process.
    findings.changesCatalogue ||= temporary === undefined
    return relations.length === 0 && (temporary !== undefined || mayBeMissing)
  }
  let isTemporary = false
  if ('CreateStmt' in node) {
    const { relation, inhRelations, partspec, tableElts = [] } = node.CreateStmt
    isTemporary = make(relation, !inhRelations && !partspec, tableElts)
  } else if ('CreateTableAsStmt' in node) {
    const { into, query } = node.CreateTableAsStmt
    isTemporary = query !== undefined && 'SelectStmt' in query && make(into?.rel, true, [query])
  } else if ('SelectStmt' in node) isTemporary = make(node.SelectStmt.intoClause?.rel, true, [node])
  else if ('ViewStmt' in node) isTemporary = make(node.ViewStmt.view, false, [node.ViewStmt.query])
  else if ('CreateSeqStmt' in node) isTemporary = make(node.CreateSeqStmt.sequence, true)
  else if ('IndexStmt' in node) isTemporary = isOnlyTemporary(nameOf(node.IndexStmt.relation ?? {}))
  else if ('DropStmt' in node && RELATIONS.test(node.DropStmt.removeType ?? '')) {
    const { objects = [], missing_ok: mayBeMissing } = node.DropStmt
    isTemporary = objects.every((object) => isOnlyTemporary(partsOf(itemsOf(object)), mayBeMissing))
  }
  findings.changesSession ||= isTemporary
  findings.changesNames ||= isTemporary
  return isTemporary
}

/** A function that is in no catalogue, from the options of a DO or a CREATE FUNCTION. */
export function inlineRoutine(
  name: string,
  options: readonly Node[] | undefined,
  parameters: readonly string[] = [],
): Routine {
  const textOf = (option: string): string | undefined => {
    const arg = optionOf(options, option)?.arg
    return arg && partsOf('List' in arg ? itemsOf(arg) : [arg])[0]
  }
  const hasOwnPath = optionOf(options, 'set') !== undefined || optionOf(options, 'security') !== undefined
  return {
    ...{ oid: 0, schema: 'pg_temp', name, volatility: 'v', kind: 'f', returnsSet: false, takesRow: false },
    language: textOf('language') ?? 'plpgsql',
    own: {
      ...{ extension: null, hasOwnPath, source: textOf('as') ?? null, parameters },
      ...{ types: [], returns: null, uses: [], support: null },
    },
  }
}
