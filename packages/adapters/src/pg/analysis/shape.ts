import { type RawStmt, type ScanToken, scanSync } from 'libpg-query'
import { kindOf } from './tree.js'

/** The scanner's numbers for the kinds of token. */
const [FLOAT, STRING, UNICODE_STRING, BITS, HEX, INTEGER, PARAMETER] = [260, 261, 262, 263, 264, 266, 267]
const VALUES = new Set([FLOAT, STRING, UNICODE_STRING, BITS, HEX, INTEGER, PARAMETER])
const COMMENTS = new Set(['SQL_COMMENT', 'C_COMMENT'])
/** In any other statement, a bare word may be a value, as in `SET app.token = secret`. */
const QUERIES = /^(?:Select|Insert|Update|Delete|Merge|Truncate|RefreshMatView|Call)Stmt$/
const VERBS = /^\s*(select|insert|update|delete|merge|with|create|alter|drop|set|copy|call|do)\b/i
const MOST_KEYWORDS = 4

/** The shape of a text that was not parsed, in which nothing tells a value from a name. */
export function unparsedShape(sql: string): string {
  return `${VERBS.exec(sql.slice(0, 100))?.[1]?.toUpperCase() ?? ''} (not parsed)`.trim()
}

/** The text without its values and comments, and with one item for each list of values. */
export function shapeOf(sql: string, statements: readonly RawStmt[]): string {
  if (statements.length === 0) return '(empty)'
  const tokens = scanSync(sql).tokens.filter(({ tokenName }) => !COMMENTS.has(tokenName))
  const shapes: string[] = []
  let next = 0
  for (const { stmt, stmt_location: start = 0, stmt_len: length = Number.POSITIVE_INFINITY } of statements) {
    const own: ScanToken[] = []
    for (
      let token = tokens[next];
      token !== undefined && token.start < start + length;
      token = tokens[++next]
    )
      if (token.text !== ';') own.push(token)
    let shape: string
    if (stmt !== undefined && 'VariableSetStmt' in stmt)
      shape = `${own[0]?.text} ${stmt.VariableSetStmt.name ?? 'ALL'}`
    else shape = stmt !== undefined && QUERIES.test(kindOf(stmt)) ? queryShape(own) : leadingKeywords(own)
    if (shape !== shapes.at(-1)) shapes.push(shape)
  }
  return shapes.join('; ')
}

function leadingKeywords(tokens: readonly ScanToken[]): string {
  const words: string[] = []
  for (const { keywordKind, text } of tokens.slice(0, MOST_KEYWORDS)) {
    if (keywordKind === 0) break
    words.push(text)
  }
  return [...words, ...(words.length < tokens.length ? ['…'] : [])].join(' ')
}

function queryShape(tokens: readonly ScanToken[]): string {
  let shape = ''
  let last: ScanToken | undefined
  for (const token of tokens) {
    const isSpaced = last !== undefined && (last.text === ',' || token.start > last.end)
    if (isSpaced && last?.text !== '(' && token.text !== ')' && token.text !== ',') shape += ' '
    const isWord = /^(?:true|false|null)$/i.test(token.text) && !/^(?:is|not)$/i.test(last?.text ?? '')
    shape += isWord || VALUES.has(token.tokenType) ? '?' : token.text
    last = token
  }
  return shape
    .replace(/(?<=[ ([])-\?/g, '?')
    .replace(/(\?(?:::\w+)?)(?:, \1(?![:\w]))+/g, '$1')
    .replace(/(\([^()]*\))(?:, \1)+/g, '$1')
}
