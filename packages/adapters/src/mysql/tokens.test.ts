import { expect, test } from 'vitest'
import { referencesOf } from './references.js'
import { shapeOf, tokenise } from './tokens.js'

const MYSQL = {
  isMariaDb: false,
  version: 80400,
  hasAnsiQuotes: false,
  hasBackslashEscapes: true,
  charset: 'utf8mb4',
}
const MARIADB = { ...MYSQL, isMariaDb: true, version: 101100 }
const shape = (sql, syntax = MYSQL) => shapeOf(tokenise(sql, syntax))

function seeded(seed) {
  let state = seed
  const below = (count) => {
    state = (Math.imul(state, 1664525) + 1013904223) >>> 0
    return (state >>> 8) % count
  }
  const pick = (items) => items[below(items.length)]
  const pieces = [
    "'",
    '"',
    '`',
    '\\',
    '--',
    '-- ',
    '#',
    '/*',
    '*/',
    '/*!',
    '\n',
    ';',
    ' ',
    '?',
    '@',
    '.',
    '1',
    'é',
    'secret',
  ]
  return { pick, noise: () => Array.from({ length: below(8) }, () => pick(pieces)).join('') }
}

test.each([
  ['a=1--1', 'a=?--?'],
  ['a=1-- 1\n+b', 'a=? +b'],
  ['a # b\nc', 'a c'],
  ['a /*!50000 or b */', 'a or b'],
  ['a /*! or b */ /*!99999 or c */ /*M! or d */ /*+ hint(e) */', 'a or b'],
  ["'it''s' \"a\\\"b\" x'ab' 0x1f 1e3 .5 true", '? ? ? ? ? ? ?'],
  ['1e0from t.5x 1st', '?from t.5x 1st'],
  ["values (1, 'a'), (-2, null), (3, 'c')", 'values (?)'],
  ["a 'open", 'a…'],
  ['a /*!50000 b', 'a b…'],
  ['a /*!99999 /* */ b */', 'a…'],
  ["a /*+ b('*/') */", 'a…'],
])('%j is read as %j', (sql, expected) => expect(shape(sql)).toBe(expected))

test("MariaDB runs its own versioned comments, and skips MySQL's later ones", () => {
  expect(shape('a /*M! b */ /*M!100100 c */ /*M!120000 d */ /*!50600 e */ /*!80000 f */', MARIADB)).toBe(
    'a b c e',
  )
})

test('whatever is quoted or commented out is never taken for code, in any mode', () => {
  const { pick, noise } = seeded(17)
  for (let round = 0; round < 5000; round++) {
    const syntax = {
      ...pick([MYSQL, MARIADB]),
      hasAnsiQuotes: pick([true, false]),
      hasBackslashEscapes: pick([true, false]),
    }
    const string = (quote) => {
      const text = syntax.hasBackslashEscapes ? noise().replaceAll('\\', '\\\\') : noise()
      return (
        quote +
        text.replaceAll(quote, () => (syntax.hasBackslashEscapes ? pick(['\\', quote]) : quote) + quote) +
        quote
      )
    }
    const names = []
    const name = (quote) => {
      names.push(`n${noise().replaceAll('secret', '')}`)
      return quote + names.at(-1).replaceAll(quote, quote + quote) + quote
    }
    const makers = [
      () => string("'"),
      () => (syntax.hasAnsiQuotes ? name('"') : string('"')),
      () => name('`'),
      () => `/*!50000 ${name('`')} */`,
      () => `${pick(['#', '-- ', '--\t'])}${noise().replaceAll('\n', '')}\n`,
      () => `/* ${noise().replaceAll('*', '* ')} */`,
    ]
    const sql = Array.from({ length: 6 }, () => pick(makers)()).join(' ')
    const { tokens, isSound } = tokenise(sql, syntax)
    const found = tokens.filter(({ kind }) => kind !== 'literal').map(({ text }) => text)
    expect({ sql, isSound, found }).toEqual({ sql, isSound: true, found: names })
  }
})

test('any text gives tokens and references, and no error', () => {
  const { pick, noise } = seeded(3)
  const words = ['select', 'from', 'with', 'as', '(', ')', ',', 'join', 'update', 'for', 't']
  for (let round = 0; round < 5000; round++) {
    const sql = Array.from({ length: 10 }, () => pick([pick(words), pick(words), noise()])).join(' ')
    const { tables, names } = referencesOf(tokenise(sql, MYSQL).tokens)
    for (const { name } of tables) expect(name === '?' || names.has(name.toLowerCase())).toBe(true)
  }
})

test.each([
  ['select a, b from c, d.e f join (g, h) on (i, j) = (1, 2), k where l in (select m from n)', 'c e g h k n'],
  ['select extract(year from a) from b use index for order by (c), d order by e, f', 'b d'],
  ['with a (x) as (select * from a), b as (select * from a) select * from b, c', 'a c'],
  ['with recursive a as (select 1 union select * from a) select * from a', ''],
  ['select * from (with a as (select 1) select * from a) b, a', 'a'],
  ['insert ignore into a (b, c) select d, e from f on duplicate key update g = 1, h = 2', 'a f'],
  ['update low_priority a, b set c = 1, d = 2', 'a b'],
  ['select straight_join a from b straight_join c join d using (e, f) for update of b, c', 'b c d'],
])('the tables of %j are %j', (sql, expected) => {
  const { tables } = referencesOf(tokenise(sql, MYSQL).tokens)
  expect(tables.map(({ name }) => name).join(' ')).toBe(expected)
})

test('a bulk insert, a long string and deep nesting take neither memory nor stack', () => {
  expect(
    shape(`insert into t values ${"(1, 'a'), ".repeat(100_000)}(2, '${"\\\\''".repeat(500_000)}')`),
  ).toBe('insert into t values (?)')
  const deep = `select * from ${'('.repeat(100_000)}t${')'.repeat(100_000)}`
  expect(referencesOf(tokenise(deep, MYSQL).tokens).tables).toHaveLength(1)
})
