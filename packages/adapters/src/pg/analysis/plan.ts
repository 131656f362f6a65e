/*
 * A text is planned in three steps. `statements.ts` walks it, and notes what it reads, calls and changes. `effects.ts`
 * follows those notes through the catalogue, into views, functions, triggers and cascades. Then `read.ts` or `write.ts`
 * turns the findings into tags. The rule between those two: a write emits some tag of every result that it may change.
 */
import type { Node, RawStmt } from 'libpg-query'
import { EVERYTHING, opaquePlan, type Plan } from '../../sql/dialect.js'
import type { Catalogue } from '../catalogue.js'
import type { PgSession } from '../session.js'
import type { RawResult, Values } from '../values.js'
import { Effects } from './effects.js'
import { Findings } from './findings.js'
import type { Listing } from './listing.js'
import { Names } from './names.js'
import type { Query } from './query.js'
import { planRead } from './read.js'
import { rewriteOf } from './returning.js'
import { shapeOf, unparsedShape } from './shape.js'
import { noteStatement } from './statements.js'
import { databaseTag } from './tags.js'
import { kindOf, parse, whyUnreadable } from './tree.js'
import { planWrite } from './write.js'

type PgPlan = Plan<Values, RawResult>

/** These do the same inside a transaction as outside. */
const PLAIN = /^(?:Select|Insert|Update|Delete|Merge|Truncate)Stmt$/

export function planText(sql: string, session: PgSession, catalogue: Catalogue, listing: Listing): PgPlan {
  // Unparsed SQL emits `*`.
  const unparsed = (reason: string): PgPlan => opaquePlan(unparsedShape(sql), reason)
  const obstacle = whyUnreadable(sql, session)
  if (obstacle !== undefined) return { ...unparsed(obstacle), usesSession: true }
  try {
    const statements = parse(sql)
    return {
      shape: shapeOf(sql, statements),
      ...planStatements(sql, statements, session, catalogue, listing),
    }
  } catch {
    // The parser's message may quote a value.
    return unparsed('it could not be parsed, or is too complex')
  }
}

interface Analysis {
  readonly findings: Findings
  /** Of a text that is a single query. */
  readonly query: Query | undefined
}

function analyse(
  nodes: readonly Node[],
  session: PgSession,
  catalogue: Catalogue,
  isExact: boolean,
): Analysis {
  const findings = new Findings(session)
  const names = new Names(catalogue, session, findings, isExact)
  const queries = nodes.map((node) => noteStatement(node, findings, names, false))
  const { hasRunRoutine } = new Effects(findings, names).run()
  // After SET search_path, or the end of a transaction that had one, the rest of the text may mean other tables.
  const namesMayShift =
    nodes.slice(0, -1).some(endsWork) || (findings.changesNames && (nodes.length > 1 || hasRunRoutine))
  if (isExact && namesMayShift) return analyse(nodes, session, catalogue, false)
  return { findings, query: nodes.length === 1 ? queries[0] : undefined }
}

function endsWork(node: Node): boolean {
  return 'TransactionStmt' in node && /COMMIT|ROLLBACK|PREPARE/.test(node.TransactionStmt.kind ?? '')
}

function planStatements(
  sql: string,
  statements: readonly RawStmt[],
  session: PgSession,
  catalogue: Catalogue,
  listing: Listing,
): Omit<PgPlan, 'shape'> {
  const nodes = statements.flatMap(({ stmt }) => stmt ?? [])
  const { findings, query } = analyse(nodes, session, catalogue, true)
  const { changes, repeatedParameters, unbounded, uncached, isRemote, changesSession, changesCatalogue } =
    findings
  const [node] = nodes
  const isPlain = nodes.length === 1 && node !== undefined && PLAIN.test(kindOf(node))
  const flags = {
    ...{ changesSession, changesCatalogue, mayCommit: findings.mayCommit || isRemote },
    // What a backslash means depends on a setting.
    usesSession: findings.usesSession || sql.includes('\\'),
  }
  if (unbounded !== undefined) {
    const wide = [isRemote ? EVERYTHING : databaseTag(session.name)]
    return { ...flags, reason: unbounded, write: { tags: () => wide, wide, isPlain } }
  }
  if (changes.length > 0) {
    const [raw] = statements
    const own = query?.ownChange
    const rewrite = raw && own && query.names.isExact ? rewriteOf(sql, raw, own, query.names) : undefined
    return {
      ...flags,
      write: planWrite({ database: session.name, changes, repeatedParameters, isPlain, rewrite }),
    }
  }
  if (uncached !== undefined || query === undefined || node === undefined || !('SelectStmt' in node))
    return { ...flags, reason: uncached ?? 'it is not a single query' }
  const read = planRead(node.SelectStmt, query, listing)
  return typeof read === 'string' ? { ...flags, reason: read } : { ...flags, read }
}
