import type { Token } from './tokens.js'

export interface Name {
  readonly schema: string | undefined
  readonly name: string
}

export type Event = 'insert' | 'update' | 'delete'

/** What a statement refers to. */
export interface References {
  /** Every word and quoted name, in lower case. Any of them may be a table. */
  readonly names: Set<string>
  /** The unquoted words, with `for update` and the like, and `f()` for a call without arguments. */
  readonly words: Set<string>
  /** The names that stand where only a table can, without those of common table expressions. */
  readonly tables: Name[]
  /** Whatever a parenthesis or CALL marks as a call, keywords included. */
  readonly calls: Name[]
  /** What it may do to rows. */
  readonly events: Set<Event>
  hasVariable: boolean
}

/** A statement, or the inside of a pair of parentheses. */
interface Level {
  isQuery: boolean
  /** What follows a comma. */
  list: 'tables' | 'expressions' | undefined
  isRecursive: boolean
  /** The common table expression whose definition is being read. */
  defining: string | undefined
  readonly defined: string[]
}

const MODIFIERS = new Set(['low_priority', 'high_priority', 'delayed', 'ignore', 'into', 'lateral', '.'])
const AFTER_TABLES = new Set(['where', 'having', 'limit', 'set', 'values', 'order', 'group', 'into'])

export function referencesOf(tokens: readonly Token[]): References {
  return new Walk(tokens).run()
}

function level(isTables: boolean): Level {
  const list = isTables ? 'tables' : undefined
  return { isQuery: isTables, list, isRecursive: false, defining: undefined, defined: [] }
}

class Walk {
  readonly #found: References = {
    ...{ names: new Set(), words: new Set(), events: new Set() },
    ...{ tables: [], calls: [], hasVariable: false },
  }
  readonly #outer: Level[] = []
  /** How many common table expressions of each name are in scope. */
  readonly #inScope = new Map<string, number>()
  #level = level(false)
  #expects: Level['list']
  #at = 0

  constructor(private readonly tokens: readonly Token[]) {}

  run(): References {
    const found = this.#found
    for (const { kind, text, key } of this.tokens) {
      if (kind === 'word') found.words.add(key)
      if (kind === 'word' || kind === 'name') found.names.add(key || text.toLowerCase())
      found.hasVariable ||= kind === 'variable'
    }
    for (; this.#at < this.tokens.length; this.#at++) {
      const { kind, key } = this.tokens[this.#at] as Token
      if (this.#expects === 'tables' && MODIFIERS.has(key)) continue
      const expected = this.#expects
      this.#expects = undefined
      if (kind === 'symbol') this.#symbol(key, expected)
      else if (kind === 'name' || (kind === 'word' && !this.#keyword(key))) this.#name(expected)
      // It was prepared under ANSI_QUOTES, or the server will refuse it.
      else if (kind === 'literal' && expected === 'tables')
        found.tables.push({ schema: undefined, name: '?' })
    }
    return found
  }

  #key(offset: number): string | undefined {
    return this.tokens[this.#at + offset]?.key
  }

  #symbol(key: string, expected: Level['list']): void {
    if (key === ',') this.#expects = this.#level.list
    else if (key === '(') {
      this.#outer.push(this.#level)
      this.#level = level(expected === 'tables')
      this.#expects = this.#level.list
    } else if (key === ')' || key === ';') {
      for (const name of this.#level.defined) this.#inScope.set(name, (this.#inScope.get(name) ?? 0) - 1)
      this.#level = (key === ')' && this.#outer.pop()) || level(false)
      if (this.#key(1) !== 'as') this.#define()
    }
  }

  #define(): void {
    const { defining, defined } = this.#level
    if (defining === undefined) return
    defined.push(defining)
    this.#inScope.set(defining, (this.#inScope.get(defining) ?? 0) + 1)
    this.#level.defining = undefined
  }

  /** Says whether the word was one that gives the statement its structure. All of those are reserved. */
  #keyword(key: string): boolean {
    const { events, words } = this.#found
    const here = this.#level
    const [before, after] = [this.#key(-1), this.#key(1)]
    const begin = (list: Level['list'], expects = list): true => {
      Object.assign(here, { isQuery: true, list })
      this.#expects = expects
      return true
    }
    if (key === 'for') words.add(before === 'value' ? 'value for' : `for ${after}`)
    // An index hint has FOR JOIN, FOR ORDER BY and FOR GROUP BY among the tables.
    if (before === 'for' && key !== 'select') {
      if (key === 'update' || key === 'share') here.list = undefined
      if (key === 'update' || key === 'join' || key === 'order' || key === 'group') return true
    }
    switch (key) {
      case 'select':
        return begin(undefined)
      case 'with':
        here.isRecursive = after === 'recursive'
        if (here.isRecursive) this.#at++
        return this.#key(2) === 'as' || this.#key(2) === '(' ? begin('expressions') : true
      case 'from':
        return !here.isQuery || begin('tables')
      case 'join':
        return begin('tables')
      case 'straight_join':
      case 'using':
        return here.list !== 'tables' || (key === 'using' && after === '(') || begin('tables')
      case 'table':
        return begin(undefined, 'tables')
      case 'update':
        events.add('update')
        return begin(before === 'key' ? undefined : 'tables')
      case 'delete':
        events.add('delete')
        return begin(undefined)
      case 'insert':
      case 'replace':
        if (after === '(') return false
        events.add('insert')
        if (key === 'replace') events.add('delete')
        return begin(undefined, 'tables')
      default:
        if (AFTER_TABLES.has(key)) here.list = undefined
        return AFTER_TABLES.has(key)
    }
  }

  #name(expected: Level['list']): void {
    const { tables, calls, words } = this.#found
    const before = this.#key(-1)
    const { key, text } = this.tokens[this.#at] as Token
    let found: Name = { schema: undefined, name: text }
    for (; this.#key(1) === '.' && this.tokens[this.#at + 2]?.kind === 'name'; this.#at += 2)
      found = { schema: found.name, name: (this.tokens[this.#at + 2] as Token).text }
    const isCall = this.#key(1) === '('
    if (expected === 'expressions') {
      this.#level.defining = text
      if (this.#level.isRecursive) this.#define()
    } else if (expected === 'tables' && !(key === 'json_table' && isCall)) {
      const isTable = found.schema !== undefined || !(key === 'dual' || this.#inScope.get(text))
      if (isTable) tables.push(found)
    } else if (before === 'call' || (isCall && before !== 'as' && before !== ')')) {
      calls.push(found)
      if (this.#key(2) === ')') words.add(`${found.name.toLowerCase()}()`)
    }
  }
}
