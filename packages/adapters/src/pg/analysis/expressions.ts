import type { FuncCall, Node } from 'libpg-query'
import type { Routine, Type } from '../catalogue.js'
import { CLOCK_TYPES, GIVES_TIME, reachOf } from './built-ins.js'
import type { Findings } from './findings.js'
import type { Names } from './names.js'
import { columnOf, type Level } from './pins.js'
import { partsOf, stringOf } from './tree.js'

/** Where an expression stands. */
export interface Place {
  readonly findings: Findings
  readonly names: Names
  readonly level: Level | undefined
}

const TIMETZ = 1266

/** Gives the functions that the call may mean. */
export function noteCall(place: Place, { funcname, args = [] }: FuncCall): readonly Routine[] {
  const { findings, names } = place
  const name = partsOf(funcname)
  const last = name.at(-1) ?? ''
  const routines =
    name.at(-2) === 'pg_temp' ? (findings.temporaryRoutines.get(last) ?? []) : names.routines(name)
  // `type(value)` is a cast.
  const isCast = args.length === 1 && names.types(name).length > 0
  if (isCast) noteCast(place, name, args[0])
  else if (routines.length === 0) {
    findings.usesSession = true
    findings.giveUp(`it calls ${name.join('.')}, which is not in the catalogue`)
  }
  for (const routine of routines) {
    if (routine.own === null && routine.name === 'set_config')
      noteSetting(findings, stringOf(uncast(args[0])))
    else findings.follow({ routine }, names)
  }
  return routines
}

export function noteSetting(findings: Findings, setting: string | undefined): void {
  const reach = reachOf(setting)
  findings.doNotCache('it changes a setting')
  findings.changesSession ||= reach !== undefined
  findings.changesNames ||= reach === 'names'
}

/** The built-in operators are all repeatable. */
export function noteOperator({ findings, names }: Place, name: readonly string[]): void {
  for (const operator of names.operators(name)) {
    const routine = names.catalogue.routines.get(operator.routine)
    if (routine !== undefined) findings.follow({ routine }, names)
  }
}

export function noteCast(place: Place, name: readonly string[], value: Node | undefined): void {
  const { findings, names } = place
  const types = names.types(name)
  if (types.length === 0) {
    findings.doNotCache(`it casts to ${name.join('.')}, which is a table's row or is not in the catalogue`)
    for (const { rowType } of names.relation(name).relations)
      findings.follow({ type: rowType, isMade: true }, names)
  }
  for (const type of types) {
    findings.follow({ type: type.oid, isMade: true }, names)
    // The first kind looks up names, temporary ones too. A time takes the zone's offset of today.
    if ((type.schema === 'pg_catalog' && /^_?reg(?!config)/.test(type.name)) || type.oid === TIMETZ)
      findings.doNotCache(`it casts to ${type.name}`)
    if (readsClock(type, names) && !cannotSayNow(place, value))
      findings.doNotCache(`it casts to ${type.name} what may be text such as "now"`)
  }
}

function readsClock({ oid, parts }: Type, names: Names): boolean {
  const types = parts.flatMap((part) => names.catalogue.types.get(part) ?? [])
  return CLOCK_TYPES.has(oid) || types.some((type) => readsClock(type, names))
}

/** Literals and parameters are checked by their text. */
function cannotSayNow(place: Place, value: Node | undefined): boolean {
  if (value === undefined) return false
  const node = uncast(value) ?? value
  if ('A_Const' in node || 'ParamRef' in node) return true
  if ('A_ArrayExpr' in node)
    return (node.A_ArrayExpr.elements ?? []).every((each) => cannotSayNow(place, each))
  if ('FuncCall' in node) {
    const routines = place.names.routines(partsOf(node.FuncCall.funcname))
    return routines.every(({ name, own }) => own === null && GIVES_TIME.has(name))
  }
  return place.level?.mentions.some((mention) => CLOCK_TYPES.has(columnOf(mention, node)?.type ?? 0)) ?? false
}

/** Looks through casts that cannot cut a text short. */
function uncast(node: Node | undefined): Node | undefined {
  if (node === undefined || !('TypeCast' in node)) return node
  const { arg, typeName } = node.TypeCast
  const type = partsOf(typeName?.names).at(-1) ?? ''
  return /^(?:text|varchar|date|timestamp|timestamptz)$/.test(type) &&
    (type !== 'varchar' || !typeName?.typmods)
    ? uncast(arg)
    : node
}
