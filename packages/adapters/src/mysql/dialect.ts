import { type Dialect, EVERYTHING, type Plan, type Read } from '../sql/dialect.js'
import { type Catalogue, find, type Relation, tagOf } from './catalogue.js'
import { type Listing, quoted } from './listing.js'
import { Sources } from './reads.js'
import type { References } from './references.js'
import { type RawResult, sizeOf } from './result.js'
import type { MysqlSession } from './session.js'
import { type Effects, NOT_UNDERSTOOD, type Part, partsOf } from './statements.js'
import { shapeOf, tokenise } from './tokens.js'
import { Reach } from './writes.js'

/** Tags do not depend on a statement's values, so all that a plan asks of a call is this. */
export interface Circumstances {
  /** Why its connection may not use the cache at present. */
  readonly refusal: string | undefined
}

export interface MysqlPlan extends Plan<Circumstances, RawResult> {
  readonly effects: Effects
}

const MOST_TAGS = 500

export function mysql(listing: Listing): Dialect<MysqlSession, Catalogue, Circumstances, RawResult> {
  return {
    ready: async () => {},
    plan: (sql, session, catalogue) => plan(sql, session, catalogue, listing),
    sizeOf,
  }
}

function plan(sql: string, session: MysqlSession, catalogue: Catalogue, listing: Listing): MysqlPlan {
  const scanned = tokenise(sql, session)
  const dependsOnMode = /["\\]/.test(sql)
  let parts = scanned.isSound ? partsOf(scanned.tokens) : [NOT_UNDERSTOOD]
  // The server reads each statement under the settings that those before it have left.
  if (dependsOnMode && parts.slice(0, -1).some((part) => part.changesSyntax)) parts = [NOT_UNDERSTOOD]
  const any = (flag: keyof Part): boolean => parts.some((part) => part[flag])

  const reach = new Reach(catalogue, session)
  for (const { references } of parts) if (references !== undefined) reach.add(references)
  const unknown = parts.find((part) => part.unknown)?.unknown ?? reach.reason
  const tags = unknown !== undefined || reach.tags.size > MOST_TAGS ? [EVERYTHING] : [...reach.tags]
  const isWrite = tags.length > 0
  const mayCommit = any('mayCommit') || reach.isLasting
  const query = parts.length === 1 && parts[0]?.isQuery && !isWrite ? parts[0].references : undefined
  const read =
    query && (scanned.setsVariable ? 'a hint sets a variable' : readOf(query, session, catalogue, listing))
  const several = parts.length > 1 && !isWrite ? 'it has several statements' : undefined
  const usesTables = parts.some(({ references }) => references?.tables.length)
  return {
    shape: shapeOf(scanned),
    reason: unknown ?? (typeof read === 'string' ? read : several),
    read: typeof read === 'object' ? read : undefined,
    write: isWrite ? { tags: () => tags, wide: tags, isPlain: parts.length === 1 && !mayCommit } : undefined,
    usesSession: dependsOnMode || usesTables || reach.runsRoutine,
    readsPrevious: any('looksBack') && !usesTables && !isWrite,
    mayCommit,
    changesSession: any('changesSession') || reach.runsRoutine,
    changesCatalogue: any('changesCatalogue'),
    effects: {
      locks: parts.findLast(({ locks }) => locks !== undefined)?.locks,
      awaitsTransaction:
        usesTables || isWrite || mayCommit || any('endsTransaction')
          ? parts.at(-1)?.awaitsTransaction === true && !isWrite
          : any('awaitsTransaction') || undefined,
      temporary: parts.flatMap(({ temporary = [] }) => temporary),
      mayHideTables: any('mayHideTables') || reach.mayHideTables || (parts.length > 1 && any('temporary')),
      looksBack: parts[0]?.looksBack,
    },
  }
}

/** Or the reason why it is not cached. */
function readOf(
  references: References,
  session: MysqlSession,
  catalogue: Catalogue,
  listing: Listing,
): Read<Circumstances, RawResult> | string {
  const { ignoresCase, schema, temporary } = session
  const hidden = references.tables.find(({ name }) => temporary.includes(name.toLowerCase()))
  if (hidden !== undefined) return `it reads ${quoted(hidden)}, which is a temporary table`
  const sources = new Sources(catalogue, ignoresCase)
  const refusal = session.refusal ?? sources.addQuery(references, schema)
  if (refusal !== undefined) return refusal
  const labels = new Set<string>()
  for (const table of references.tables) {
    const relation = find(catalogue, { ...table, schema: table.schema ?? schema }, ignoresCase) as Relation
    const label = listing.labelOf(relation, ignoresCase)
    if (label === undefined) return `it reads ${quoted(table)}, which is not listed`
    labels.add(label)
  }
  const [first, ...others] = labels
  if (first === undefined) return 'it reads no table'
  const mentioned = [...references.names].filter((name) => catalogue.relations.has(name))
  const tags = [...new Set([...mentioned, ...Array.from(sources.relations, ({ name }) => name)].map(tagOf))]
  if (tags.length > MOST_TAGS) return 'it reads too many tables'
  return { tables: [first, ...others], tags: () => tags, refuse: ({ refusal }) => refusal }
}
