/** The settings that decide where a statement's tokens begin and end. */
export interface Syntax {
  readonly isMariaDb: boolean
  /** As in a versioned comment: 80400 for 8.4.0. */
  readonly version: number
  readonly hasAnsiQuotes: boolean
  readonly hasBackslashEscapes: boolean
  readonly charset: string
}

export interface Token {
  /** A `name` is quoted, or joined to another by a dot, so it is no keyword. A placeholder is a `literal`. */
  readonly kind: 'word' | 'name' | 'literal' | 'variable' | 'symbol'
  /** Without quotes. That of a literal is `?`. */
  readonly text: string
  /** A word in lower case, a symbol, or `?` for a literal. Otherwise empty. */
  readonly key: string
  readonly isSpaced: boolean
}

export interface Tokens {
  /** A list of literals is given as one, and so is a list of such lists, which keeps a bulk insert small. */
  readonly tokens: readonly Token[]
  /** False if the server may read it otherwise. The tokens then stop at that point. */
  readonly isSound: boolean
  /** Whether an optimizer hint sets a variable. */
  readonly setsVariable: boolean
}

const WORD = /[\w$\u0080-\uffff]+/y
const FRACTION = /(?:\d+\.\d*|\.\d+)(?:e[+-]?\d+)?|\d+e[+-]?\d+/iy
const INTEGER = /^(?:\d+|0x[\da-fA-F]+|0b[01]+)$/
const VARIABLE = /@@?[\w$.\u0080-\uffff]*/y
const VERSIONED = /\/\*(M?)!(\d{5,6})?/y
const NOT_ASCII = /[\u0080-\uffff]/
/** In these, the second byte of a character can be that of a backslash or a backtick. */
const AMBIGUOUS_CHARSETS = /^(?:big5|cp932|gbk|gb18030|sjis)$/
const SYMBOLS = '(),;.=<>!+-*/%&|^~:'
const SPACES = ' \t\n\r\v\f'
const CONSTANTS = new Set(['null', 'true', 'false'])

/** Splits a statement as the server would, in linear time. */
export function tokenise(sql: string, syntax: Syntax): Tokens {
  return new Tokeniser(sql, syntax).run()
}

class Tokeniser {
  readonly #tokens: Token[] = []
  #at = 0
  #isSpaced = false
  #isInVersioned = false
  #setsVariable = false

  constructor(
    private readonly sql: string,
    private readonly syntax: Syntax,
  ) {}

  run(): Tokens {
    let isSound = !(AMBIGUOUS_CHARSETS.test(this.syntax.charset) && NOT_ASCII.test(this.sql))
    while (isSound && this.#at < this.sql.length) isSound = this.#step()
    return {
      tokens: this.#tokens,
      isSound: isSound && !this.#isInVersioned,
      setsVariable: this.#setsVariable,
    }
  }

  /** Like each method that it calls, it says whether it is sure of what it has read. */
  #step(): boolean {
    const { sql } = this
    const at = this.#at
    const char = sql.charAt(at)
    if (SPACES.includes(char)) return this.#skipTo(at + 1)
    if (char === "'" || char === '"' || char === '`') return this.#quoted(char)
    if (char === '#' || (char === '-' && sql[at + 1] === '-' && isControl(sql.charCodeAt(at + 2))))
      return this.#lineComment()
    if (char === '/' && sql[at + 1] === '*') return this.#comment()
    if (char === '*' && sql[at + 1] === '/' && this.#isInVersioned) {
      this.#isInVersioned = false
      return this.#skipTo(at + 2)
    }
    if (char === '?') return this.#literal(at + 1)
    if (char === '@') return this.#add('variable', this.#match(VARIABLE) as string, '')
    if (char === '.' || (char >= '0' && char <= '9')) {
      const last = this.#isSpaced ? undefined : this.#tokens.at(-1)
      const isInName = char === '.' ? last?.kind === 'name' : last?.key === '.'
      const fraction = isInName ? undefined : this.#match(FRACTION)
      if (fraction !== undefined) return this.#literal(at + fraction.length)
    }
    if (SYMBOLS.includes(char)) return this.#symbol(char)
    const word = this.#match(WORD)
    return word !== undefined && this.#word(word)
  }

  #word(word: string): boolean {
    const end = this.#at + word.length
    // Another character set has spaces of its own.
    if (!this.syntax.charset.startsWith('utf8') && NOT_ASCII.test(word)) return false
    const before = this.#tokens.at(-1)?.key
    if (before !== '.' && INTEGER.test(word)) return this.#literal(end)
    const isQualifier = this.sql[end] === '.' && this.#match(WORD, end + 1) !== undefined
    if (before === '.' || isQualifier) return this.#add('name', word, '')
    const key = word.toLowerCase()
    if (this.sql[end] === "'" && (key === 'x' || key === 'b' || key === 'n')) {
      this.#at = end
      return true
    }
    const isConstant = CONSTANTS.has(key) && before !== 'is' && before !== 'not'
    return isConstant ? this.#literal(end) : this.#add('word', word, key)
  }

  #quoted(quote: string): boolean {
    const { sql, syntax } = this
    const isName = quote === '`' || (quote === '"' && syntax.hasAnsiQuotes)
    const start = this.#at + 1
    for (let end = sql.indexOf(quote, start); end >= 0; end = sql.indexOf(quote, end + 1)) {
      let backslashes = 0
      if (!isName && syntax.hasBackslashEscapes) while (sql[end - backslashes - 1] === '\\') backslashes++
      if (backslashes % 2 === 1) continue
      if (sql[end + 1] === quote) end++
      else if (!isName) return this.#literal(end + 1)
      else return this.#add('name', sql.slice(start, end).replaceAll(quote + quote, quote), '', end + 1)
    }
    return false
  }

  #lineComment(): boolean {
    const newline = this.sql.indexOf('\n', this.#at)
    const end = newline < 0 ? this.sql.length : newline
    return !this.sql.slice(this.#at, end).includes('\0') && this.#skipTo(end)
  }

  #comment(): boolean {
    const { isMariaDb, version } = this.syntax
    if (this.#isInVersioned) return false
    VERSIONED.lastIndex = this.#at
    const [opening, mark, digits = ''] = VERSIONED.exec(this.sql) ?? []
    const isVersioned = opening !== undefined && (isMariaDb || mark === '')
    if (isVersioned) {
      // Releases of MySQL disagree on a sixth digit.
      if (digits.length === 6 && !isMariaDb) return false
      const since = Number(digits)
      const isForMysql = isMariaDb && mark === '' && since >= 50700 && since <= 99999
      this.#isInVersioned = since <= version && !isForMysql
      if (this.#isInVersioned) return this.#skipTo(this.#at + opening.length)
    }
    const end = this.sql.indexOf('*/', this.#at + 2)
    if (end < 0) return false
    const text = this.sql.slice(this.#at + 2, end + 1)
    // A versioned comment that is skipped may hold another comment, and a hint may hold quoted text.
    if (isVersioned && text.includes('/*')) return false
    if (text.startsWith('+')) {
      if (/['"`]/.test(text.replace(/'[^'\\]*'|"[^"\\]*"|`[^`]*`/g, ''))) return false
      this.#setsVariable ||= /set_var/i.test(text)
    }
    return this.#skipTo(end + 2)
  }

  #literal(end: number): boolean {
    if (this.#endsWith('(', '-') || this.#endsWith(',', '-')) this.#tokens.pop()
    return this.#endsWith('?', ',') ? this.#drop(1, end) : this.#add('literal', '?', '?', end)
  }

  #symbol(char: string): boolean {
    const isRepeat = char === ')' && this.#endsWith('(', '?', ')', ',', '(', '?')
    return isRepeat ? this.#drop(3, this.#at + 1) : this.#add('symbol', char, char)
  }

  #endsWith(...keys: string[]): boolean {
    const from = this.#tokens.length - keys.length
    return from >= 0 && keys.every((key, index) => this.#tokens[from + index]?.key === key)
  }

  #match(pattern: RegExp, at = this.#at): string | undefined {
    pattern.lastIndex = at
    return pattern.exec(this.sql)?.[0]
  }

  #add(kind: Token['kind'], text: string, key: string, end = this.#at + text.length): true {
    this.#tokens.push({ kind, text, key, isSpaced: this.#isSpaced })
    return this.#drop(0, end)
  }

  #drop(count: number, end: number): true {
    for (let left = count; left > 0; left--) this.#tokens.pop()
    this.#at = end
    this.#isSpaced = false
    return true
  }

  #skipTo(end: number): true {
    this.#at = end
    this.#isSpaced = true
    return true
  }
}

/** Or a space, or the end of the text. */
function isControl(code: number): boolean {
  return !(code > 32) || code === 127
}

const MOST_SHOWN = 2000

/** The statement without its literals and comments. */
export function shapeOf({ tokens, isSound }: Tokens): string {
  const parts = tokens
    .slice(0, MOST_SHOWN)
    .map(({ text, isSpaced }, at) => (isSpaced && at > 0 ? ` ${text}` : text))
  return [...parts, isSound && tokens.length <= MOST_SHOWN ? '' : '…'].join('')
}
