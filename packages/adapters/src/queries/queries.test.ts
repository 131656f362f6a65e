import { isDeepStrictEqual } from 'node:util'
import fc from 'fast-check'
import { expect, test } from 'vitest'
import { queryKey } from './key.js'
import { mayWrite, tablesRead } from './sql.js'

test('parameters that differ have different keys', () => {
  const leaf = fc.constantFrom(
    1,
    1n,
    '1',
    's1',
    'number1',
    new Date(0),
    new Date(0).toJSON(),
    Buffer.of(1),
    Buffer.of(2),
    null,
    Number.NaN,
    true,
  )
  const parameters = fc.array(
    fc.oneof(leaf, fc.array(leaf, { maxLength: 1 }), fc.record({ a: leaf }, { noNullPrototype: true })),
    {
      maxLength: 2,
    },
  )
  fc.assert(
    fc.property(
      parameters,
      parameters,
      (a, b) => void expect(queryKey(a) === queryKey(b)).toBe(isDeepStrictEqual(a, b)),
    ),
    { seed: 1, numRuns: 5000 },
  )
})

test.each([
  [
    'select "update", replace(a, \'delete\', \'\') from "S"."Order Items" join `b` on x in (select y from c) for update',
    false,
    ['order items', 'b', 'c'],
  ],
  ['with gone as (delete from a returning *) select * from gone', true, ['a', 'gone']],
  ['TRUNCATE a', true, []],
])('%s', (sql, writes, tables) => {
  expect([mayWrite(sql), tablesRead(sql)]).toEqual([writes, tables])
})
