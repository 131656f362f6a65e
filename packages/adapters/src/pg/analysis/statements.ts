import type { Node, RangeVar } from 'libpg-query'
import type { Relation } from '../catalogue.js'
import { noteSetting } from './expressions.js'
import { type Findings, type Operation, wholeChange } from './findings.js'
import { noteChanges } from './modifications.js'
import { type Names, withDescendants } from './names.js'
import { Query } from './query.js'
import { inlineRoutine, noteTemporary } from './temporary.js'
import { kindOf, nameOf, optionOf } from './tree.js'

const QUERIES = /^(?:Select|Insert|Update|Delete|Merge)Stmt$/
/** These change no row, and nothing that a result depends on. A cursor's effects count from when it is declared. */
const HARMLESS =
  /^(?:VariableShow|Listen|Unlisten|Notify|Vacuum|Cluster|Reindex|CheckPoint|Lock|ConstraintsSet|Prepare|Deallocate|Fetch|ClosePortal)Stmt$/

/** Notes what one statement does. If it is a query, gives what was learnt of it. */
export function noteStatement(
  node: Node,
  findings: Findings,
  names: Names,
  isInRoutine: boolean,
): Query | undefined {
  const run = (part: Node): Query => new Query(findings, names, isInRoutine).run(part)
  const inner = (part: Node | undefined): unknown => part && noteStatement(part, findings, names, isInRoutine)
  const change = (target: RangeVar, operation: Operation, reach = (table: Relation) => [table]): void => {
    const tables = names.relation(nameOf(target)).relations.flatMap(reach)
    const changes = tables.map((table) => wholeChange(table, [operation]))
    noteChanges({ findings, names }, target, changes)
  }
  const kind = kindOf(node)
  if (QUERIES.test(kind) && !makesTable(node)) return run(node)

  findings.doNotCache('it is not a query')
  if (HARMLESS.test(kind)) return undefined
  if ('TransactionStmt' in node) {
    const { kind: step } = node.TransactionStmt
    findings.mayCommit ||= step === 'TRANS_STMT_COMMIT' || step === 'TRANS_STMT_PREPARE'
    if (step === 'TRANS_STMT_COMMIT_PREPARED') findings.giveUp('it commits a prepared transaction')
  } else if ('VariableSetStmt' in node) noteSetting(findings, node.VariableSetStmt.name)
  else if ('DiscardStmt' in node) noteSetting(findings, undefined)
  else if ('ExplainStmt' in node) {
    if (optionOf(node.ExplainStmt.options, 'analyze') !== undefined) inner(node.ExplainStmt.query)
  } else if ('DeclareCursorStmt' in node) inner(node.DeclareCursorStmt.query)
  else if ('CallStmt' in node) run({ FuncCall: node.CallStmt.funccall ?? {} })
  else if ('DoStmt' in node) findings.follow({ routine: inlineRoutine('DO', node.DoStmt.args) }, names)
  else if ('CopyStmt' in node) {
    const { relation, query, is_from: isFrom, is_program: isProgram, whereClause } = node.CopyStmt
    if (isProgram) findings.giveUp('it runs a program')
    inner(query ?? { SelectStmt: { fromClause: [{ RangeVar: relation ?? {} }], whereClause } })
    if (isFrom && relation !== undefined) change(relation, 'insert')
  } else if ('TruncateStmt' in node) {
    const { relations = [], behavior } = node.TruncateStmt
    const reach = behavior === 'DROP_CASCADE' ? (table: Relation) => withReferrers(table, names) : undefined
    for (const each of relations) if ('RangeVar' in each) change(each.RangeVar, 'truncate', reach)
  } else if ('RefreshMatViewStmt' in node) change(node.RefreshMatViewStmt.relation ?? {}, 'truncate')
  else if ('ExecuteStmt' in node) findings.giveUp('it executes a statement that was prepared in SQL')
  // DDL emits `*`.
  else if (!noteTemporary(node, findings, names, run)) findings.giveUp('it may change the schema')
  return undefined
}

/** Whether it is a SELECT INTO, whose clause is in the first arm of a set operation. */
function makesTable(node: Node): boolean {
  let select = 'SelectStmt' in node ? node.SelectStmt : undefined
  while (select?.larg !== undefined) select = select.larg
  return select?.intoClause !== undefined
}

/** All that TRUNCATE CASCADE empties. */
function withReferrers(table: Relation, { catalogue }: Names): Relation[] {
  const all = new Set([table])
  for (const each of all)
    for (const { child } of withDescendants(each).flatMap(({ referencedBy }) => referencedBy))
      all.add(catalogue.relations.get(child) ?? table)
  return [...all]
}
