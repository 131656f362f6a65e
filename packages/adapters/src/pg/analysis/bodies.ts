import { type Node, parsePlPgSQLSync, scanSync } from 'libpg-query'
import type { Definition, Routine } from '../catalogue.js'
import { quote } from './names.js'
import { parse } from './tree.js'

/** What a function in SQL or PL/pgSQL may run, whichever branches it takes. */
export interface Body {
  /** An expression is given as a SELECT. */
  readonly statements: readonly Node[]
  /** Whether it runs nothing else, such as SQL that it puts together. */
  readonly isComplete: boolean
  /** The columns that a trigger may set in the row that it returns. */
  readonly sets: readonly string[] | 'all'
  /** The names of its variables' types. */
  readonly types: readonly string[]
}

/** The parts of PL/pgSQL's nodes that we read. The parser leaves out a number that is 0. */
interface Fields {
  readonly query?: string
  readonly parseMode?: number
  readonly varno?: number
  readonly dno?: number
  readonly retvarno?: number
  readonly recparentno?: number
  readonly fieldname?: string
  readonly typname?: string
  readonly target?: unknown
  readonly fields?: readonly ({ readonly varno?: number } | null)[]
  readonly dynquery?: unknown
  readonly expr?: { readonly PLpgSQL_expr: Fields }
}

interface Compiled {
  readonly new_varno?: number
  readonly old_varno?: number
  readonly datums: readonly Readonly<Record<string, Fields>>[]
  readonly action: unknown
}

/** The statements that run no SQL but their own expressions. */
const STATIC =
  /^PLpgSQL_stmt_(?:block|assign|if|case|loop|while|fori|fors|foreach_a|exit|return|return_next|return_query|raise|assert|execsql|perform|getdiag)$/
const [STATEMENT, EXPRESSION] = [0, 2]
const UNKNOWN: Body = { statements: [], isComplete: false, sets: 'all', types: [] }

const bodies = new WeakMap<Routine, Body>()

export function bodyOf(routine: Routine): Body {
  const body = bodies.get(routine) ?? read(routine)
  bodies.set(routine, body)
  return body
}

function read({ language, own }: Routine): Body {
  if (typeof own?.source !== 'string') return UNKNOWN
  try {
    if (language === 'sql') return { ...UNKNOWN, statements: statementsOf(own.source), isComplete: true }
    return language === 'plpgsql' ? readProgram(compile(own.source, own)) : UNKNOWN
  } catch {
    return UNKNOWN
  }
}

function statementsOf(sql: string): Node[] {
  return parse(sql).flatMap(({ stmt }) => stmt ?? [])
}

/** The parser has no catalogue, so the types of the parameters and of the result make no difference to it. */
function compile(source: string, { parameters, returns }: Definition): Compiled {
  const declared = [...new Set(parameters)].map((name) => `${name && quote(name)} text`).join(', ')
  const attempt = (result: string): Compiled => {
    const sql = `create function f(${declared}) returns ${result} language plpgsql as '${source.replaceAll("'", "''")}'`
    const parsed = parsePlPgSQLSync(sql) as { plpgsql_funcs: [{ PLpgSQL_function: Compiled }] }
    return parsed.plpgsql_funcs[0].PLpgSQL_function
  }
  if (returns !== null) return attempt(returns === 'set' ? 'setof text' : returns)
  try {
    return attempt('text')
  } catch {
    // Only here may RETURN stand alone.
    return attempt('void')
  }
}

function readProgram({ datums, action, new_varno: fresh = 0, old_varno: old = 0 }: Compiled): Body {
  const statements: Node[] = []
  const types: string[] = []
  const sets = new Set<string>()
  let [isComplete, setsAll] = [true, false]
  const isRow = (number = 0): boolean => number === fresh || number === old
  const assign = (number = 0): void => {
    const field = datums[number]?.PLpgSQL_recfield
    if (field !== undefined && isRow(field.recparentno)) sets.add(field.fieldname ?? '')
    setsAll ||= isRow(number)
  }
  const note = (kind: string, node: Fields, isDeclaration: boolean): void => {
    if (kind.startsWith('PLpgSQL_stmt_') && (!STATIC.test(kind) || node.dynquery)) isComplete = false
    if (kind === 'PLpgSQL_expr') statements.push(...statementsOf(sqlOf(node)))
    if (kind === 'PLpgSQL_type') types.push(node.typname ?? '')
    if (isDeclaration) return
    // Outside the declarations, a record or a row appears only as the target of INTO or FOR.
    if (kind === 'PLpgSQL_rec') assign(node.dno)
    if (kind === 'PLpgSQL_row') for (const field of node.fields ?? []) assign(field?.varno)
    if (kind === 'PLpgSQL_stmt_assign' || kind === 'PLpgSQL_stmt_foreach_a') assign(node.varno)
    if (kind === 'PLpgSQL_diag_item') assign(Number(node.target ?? 0))
    // A trigger may return any row in place of NEW.
    if (kind === 'PLpgSQL_stmt_return')
      setsAll ||= node.expr
        ? !/^(?:null|new|old)$/i.test(node.expr.PLpgSQL_expr.query ?? '')
        : !isRow(node.retvarno)
  }
  const visit = (part: unknown, isDeclaration: boolean): void => {
    if (typeof part !== 'object' || part === null) return
    for (const [key, child] of Object.entries(part)) {
      note(key, child, isDeclaration)
      visit(child, isDeclaration)
    }
  }
  visit(datums, true)
  visit(action, false)
  return { statements, types, isComplete, sets: setsAll || !isComplete ? 'all' : [...sets] }
}

function sqlOf({ query = '', parseMode = STATEMENT }: Fields): string {
  if (parseMode === STATEMENT) return query
  if (parseMode === EXPRESSION) return `select ${query}`
  // The target of an assignment may have expressions too, as subscripts.
  let depth = 0
  const sign = scanSync(query).tokens.find(({ text }) => {
    depth += Number(text === '[') - Number(text === ']')
    return depth === 0 && (text === ':=' || text === '=')
  })
  const bytes = Buffer.from(query)
  return `select ${bytes.subarray(0, sign?.start)}, ${bytes.subarray(sign?.end)}`
}
