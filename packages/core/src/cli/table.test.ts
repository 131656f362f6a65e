import fc from 'fast-check'
import { expect, test } from 'vitest'
import { table } from './table.js'
import { widthOf } from './text.js'

const COLUMNS = [
  { title: 'cache', cell: ([name]) => name, align: 'left' },
  { title: 'size', cell: ([, size]) => size, drop: 2 },
  { title: 'hits', cell: ([, , hits]) => hits, drop: 1 },
  { title: 'unused', cell: () => undefined },
]
const ROWS = [
  ['商品', '10', '5%'],
  ['cafe\u0301👩‍👩‍👧', '2000', undefined],
]

test('columns line up, and the least important go first', () => {
  expect(table(COLUMNS, ROWS, Infinity)).toEqual([
    'cache   size  hits',
    '商品      10    5%',
    'cafe\u0301👩‍👩‍👧  2000     -',
  ])
  expect(table(COLUMNS, ROWS, 14)[0]).toBe('cache   hits')
  expect(table(COLUMNS, ROWS, 4)).toEqual(['cac…', '商品', 'caf…'])
})

test('a long name is cut before the figures are left out', () => {
  expect(table(COLUMNS, [['x'.repeat(99), '1', '2']], 30)[1]).toBe(`${'x'.repeat(17)}…     1     2`)
})

test('no text makes a line too wide, or reaches the terminal as a command', () => {
  const unit = fc.oneof(
    fc.constantFrom(...'\x1b\n\x9b\u202e\u2066商🙂'),
    fc.string({ unit: 'binary', maxLength: 1 }),
  )
  const rows = fc.array(fc.array(fc.string({ unit }), { minLength: 3, maxLength: 3 }))
  fc.assert(
    fc.property(rows, fc.integer({ min: 1, max: 80 }), (rows, width) => {
      for (const line of table(COLUMNS, rows, width)) {
        expect(widthOf(line)).toBeLessThanOrEqual(width)
        expect(line).not.toMatch(/[\p{Cc}\p{Bidi_Control}]/u)
      }
    }),
    { seed: 1 },
  )
})
