import { type Name, type References, referencesOf } from './references.js'
import type { Token } from './tokens.js'

/** What a statement does to its connection that the server will not tell. */
export interface Effects {
  /** Whether tables are locked once it has succeeded. */
  readonly locks?: boolean
  /** Whether, after it, characteristics that were set for the next transaction alone have yet to be used. */
  readonly awaitsTransaction?: boolean
  /** The temporary tables that it makes. */
  readonly temporary?: readonly Name[]
  /** It may make temporary tables that it does not name. */
  readonly mayHideTables?: boolean
  /** It asks about the statement before it, as SHOW WARNINGS does. */
  readonly looksBack?: boolean
}

/** One of the statements in a text, as far as it can be judged without the catalogue. */
export interface Part extends Effects {
  readonly references?: References
  readonly isQuery?: boolean
  /** Why it may change any table. */
  readonly unknown?: string
  readonly mayCommit?: boolean
  readonly endsTransaction?: boolean
  readonly changesSession?: boolean
  readonly changesSyntax?: boolean
  readonly changesCatalogue?: boolean
}

const DEFINES: Part = { mayCommit: true, changesSession: true, changesCatalogue: true }
export const NOT_UNDERSTOOD: Part = { ...DEFINES, unknown: 'it was not understood', mayHideTables: true }
const SERVER_STATE = /^(?:@@(?:session\.)?)?(?:warning|error)_count$/i
const NEXT_TRANSACTION = /^@@(?:tx|transaction)_(?:isolation|read_only)$/i

/** Splits at semicolons. The first part of a compound statement is never understood, which covers the rest. */
export function partsOf(tokens: readonly Token[]): Part[] {
  const parts: Part[] = []
  for (let start = 0, at = 0; at <= tokens.length; at++) {
    if (at < tokens.length && tokens[at]?.key !== ';') continue
    if (at > start) parts.push(partOf(tokens.slice(start, at)))
    if (parts.at(-1) === NOT_UNDERSTOOD) break
    start = at + 1
  }
  return parts
}

function partOf(tokens: readonly Token[], isNested = false): Part {
  const [first, second] = [tokens.find(({ key }) => key !== '(')?.key, tokens[1]?.key]
  const has = (word: string): boolean => tokens.some(({ key }) => key === word)
  const from = (at: number): Part => (at <= 0 || isNested ? NOT_UNDERSTOOD : partOf(tokens.slice(at), true))
  switch (first) {
    case 'select':
    case 'with':
    case 'table':
    case 'values':
    case 'do':
    case 'insert':
    case 'update':
    case 'delete':
    case 'replace':
      return ordinary(tokens)
    case 'load':
      return second === 'index' ? { mayCommit: true } : writing(tokens)
    case 'truncate':
      return { ...writing(second === 'table' ? tokens : [TABLE, ...tokens.slice(1)]), mayCommit: true }
    case 'begin':
      return tokens.length === (second === 'work' ? 2 : 1) ? BEGIN : NOT_UNDERSTOOD
    case 'start':
      return second === 'transaction' ? BEGIN : NOT_UNDERSTOOD
    case 'commit':
      return { mayCommit: true, endsTransaction: true }
    case 'rollback':
      return { endsTransaction: !has('to') }
    case 'xa':
      return second === 'commit'
        ? { mayCommit: true, unknown: 'it may commit what another connection wrote' }
        : {}
    case 'lock':
    case 'unlock':
      return second === 'instance' ? {} : { mayCommit: true, locks: first === 'lock' }
    case 'use':
      return { changesSession: true }
    case 'set': {
      if (second !== 'statement') return setting(tokens)
      const inner = from(tokens.findIndex(({ key }) => key === 'for') + 1)
      // This is how the mariadb driver sends a timeout.
      const isTimeout = tokens[2]?.key === 'max_statement_time' && tokens[5]?.key === 'for'
      return isTimeout || inner === NOT_UNDERSTOOD ? inner : { ...inner, isQuery: false }
    }
    case 'analyze':
    case 'explain':
    case 'describe':
    case 'desc': {
      if (first === 'analyze' && ['table', 'tables', 'local', 'no_write_to_binlog'].includes(second ?? ''))
        return { mayCommit: true }
      const references = referencesOf(tokens.slice(1))
      if (!has('analyze')) references.events.clear()
      return { references }
    }
    case 'show':
      return { looksBack: has('warnings') || has('errors'), references: expressionsOf(tokens, 'where') }
    case 'get':
      return { looksBack: true }
    case 'savepoint':
    case 'release':
    case 'prepare':
    case 'deallocate':
    case 'handler':
    case 'help':
    case 'kill':
    case 'checksum':
    case 'signal':
      return {}
    case 'check':
    case 'optimize':
    case 'flush':
    case 'cache':
      return { mayCommit: true }
    case 'call':
    case 'execute':
      return {
        ...NOT_UNDERSTOOD,
        unknown: `it runs ${first === 'call' ? 'a procedure' : 'a statement that is prepared in SQL'}`,
      }
    case 'create':
    case 'drop':
    case 'alter':
    case 'rename':
    case 'repair':
    case 'grant':
    case 'revoke':
      if (first === 'drop' && second === 'prepare') return {}
      return (
        temporary(tokens) ?? { ...DEFINES, unknown: 'it changes the catalogue', mayHideTables: has('rename') }
      )
    default:
      return NOT_UNDERSTOOD
  }
}

const BEGIN: Part = { mayCommit: true, endsTransaction: true, locks: false }
const TABLE: Token = { kind: 'word', text: 'table', key: 'table', isSpaced: false }

function ordinary(tokens: readonly Token[]): Part {
  const references = referencesOf(tokens)
  const { words, events, hasVariable } = references
  const looksBack =
    words.has('found_rows()') ||
    words.has('row_count()') ||
    (hasVariable && tokens.some(({ text }) => SERVER_STATE.test(text)))
  return { references, looksBack, isQuery: events.size === 0 && tokens[0]?.key !== 'do' }
}

function writing(tokens: readonly Token[]): Part {
  // What precedes a list of columns would look like a call.
  const references = referencesOf(tokens)
  references.events.add('insert').add('delete')
  return { references: { ...references, calls: expressionsOf(tokens, 'set').calls } }
}

/** What is referred to from a keyword on. */
function expressionsOf(tokens: readonly Token[], keyword: string): References {
  const at = tokens.findIndex(({ key }, index) => key === keyword && tokens[index - 1]?.key !== 'character')
  return referencesOf(at < 0 ? [] : tokens.slice(at))
}

function setting(tokens: readonly Token[]): Part {
  if (tokens[1]?.key === 'transaction') return { awaitsTransaction: true }
  const { references, looksBack } = ordinary(tokens)
  return {
    ...{ references, looksBack, changesSession: true },
    changesSyntax: tokens.some(({ text }) => /sql_mode$|^names$|^char|character_set_client$/i.test(text)),
    mayCommit: tokens.some(({ text }) => /autocommit$|^(?:password|role)$/i.test(text)),
    awaitsTransaction: tokens.some(
      ({ text }, at) => NEXT_TRANSACTION.test(text) && tokens[at + 1]?.key === '=',
    ),
  }
}

/** Neither making a temporary table nor dropping one commits. */
function temporary(tokens: readonly Token[]): Part | undefined {
  const head = tokens.slice(0, 8).map(({ key }) => `${key} `)
  const [opening] =
    /^(?:create (?:or replace )?|drop )temporary table (?:if not exists )?/.exec(head.join('')) ?? []
  if (opening === undefined) return undefined
  if (tokens[0]?.key === 'drop') return { changesSession: true }
  const { tables } = referencesOf([TABLE, ...tokens.slice(opening.split(' ').length - 1)])
  return { changesSession: true, temporary: tables.slice(0, 1), references: expressionsOf(tokens, 'select') }
}
