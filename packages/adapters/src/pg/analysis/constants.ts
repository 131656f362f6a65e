import type { Node } from 'libpg-query'
import { type Column, FORMS, type Form } from '../catalogue.js'
import type { Values } from '../values.js'
import { elementsOf, isCanonical } from './canonical.js'
import type { Names } from './names.js'
import { partsOf } from './tree.js'

/** A literal or a parameter, which is compared with a column or stored in it. */
export interface Constant {
  readonly form: Form
  /** The literal, or the parameter's number. */
  readonly source: string | number
  /** Whether it is the text of an array of values. */
  readonly isArray: boolean
}

/** For some of a table's columns, the constants of which each row in question has one. */
export type Pins = ReadonlyMap<Column, readonly Constant[]>

/** A `real` holds every integer up to this. */
const EXACT_IN_ANY_TYPE = 2 ** 24

/** What a node holds for a column of this form, or `undefined` if that cannot be known. */
export function constantsOf(node: Node, form: Form, isArray: boolean, names: Names): Constant[] | undefined {
  if ('TypeCast' in node) {
    const { arg, typeName = {} } = node.TypeCast
    const [type, ...others] = names.types(partsOf(typeName.names))
    // Any other cast may round, cut or fold the value.
    const keepsValue = type !== undefined && FORMS[type.oid] === form && typeName.typmods === undefined
    const fits = others.length === 0 && (typeName.arrayBounds !== undefined) === isArray
    return arg && keepsValue && fits ? constantsOf(arg, form, isArray, names) : undefined
  }
  if ('A_ArrayExpr' in node && isArray) return allConstantsOf(node.A_ArrayExpr.elements ?? [], form, names)
  if ('ParamRef' in node) return [{ form, source: node.ParamRef.number ?? 0, isArray }]
  if (!('A_Const' in node)) return undefined
  const { sval, ival, fval } = node.A_Const
  const number = ival === undefined ? fval?.fval : String(ival.ival ?? 0)
  const source = sval?.sval ?? (form === 'integer' ? number : undefined)
  return source === undefined ? undefined : [{ form, source, isArray }]
}

export function allConstantsOf(nodes: readonly Node[], form: Form, names: Names): Constant[] | undefined {
  const all = nodes.map((node) => constantsOf(node, form, false, names))
  return all.every((constants) => constants !== undefined) ? all.flat() : undefined
}

/** Gives constants the values of one call. */
export class Binding {
  constructor(
    private readonly values: Values,
    /** The parameters that appear more than once, and so may take their type from another place. */
    private readonly repeated: ReadonlySet<number>,
  ) {}

  /** The distinct values that `column` is pinned to, or `undefined` unless all are known. */
  valuesOf(pins: Pins, column: Column): string[] | undefined {
    const all = pins.get(column)?.map((constant) => this.#resolve(constant))
    return all?.every((values) => values !== undefined) ? [...new Set(all.flat())] : undefined
  }

  /** Every key that the pins allow, unless they leave one open or allow more than `most`. */
  keysOf(pins: Pins, key: readonly Column[], most: number): string[][] | undefined {
    if (key.length === 0) return undefined
    let keys: string[][] = [[]]
    for (const column of key) {
      const values = this.valuesOf(pins, column)
      if (values === undefined || keys.length * values.length > most) return undefined
      keys = keys.flatMap((start) => values.map((value) => [...start, value]))
    }
    return keys
  }

  #resolve({ form, source, isArray }: Constant): string[] | undefined {
    const text = typeof source === 'string' ? source : this.values[source - 1]
    if (typeof text !== 'string') return undefined
    const values = isArray ? elementsOf(text) : [text]
    if (!values?.every((value) => isCanonical(form, value))) return undefined
    if (typeof source === 'string' || !this.repeated.has(source) || form === 'uuid') return values
    // As a `real` or a `char`, it would equal other values too.
    return form === 'integer' && values.every((value) => Math.abs(Number(value)) < EXACT_IN_ANY_TYPE)
      ? values
      : undefined
  }
}
