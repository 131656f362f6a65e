import { isDeepStrictEqual } from 'node:util'
import { runInNewContext } from 'node:vm'
import fc from 'fast-check'
import { expect, test, vi } from 'vitest'
import { idOfRecord, recordKey } from '../store/redis/keyspace.js'
import { Addressing, splitId } from './address.js'
import { decodeKey, encodeKey, likelyId, shapeOf } from './key.js'
import { IdMemo, MOST_BYTES } from './memo.js'

const SEEDED = { seed: 1, numRuns: 2000 }
const text = fc.oneof(
  fc.string({ unit: fc.constantFrom(...'a1-"[{}]:,@/%\\', '\ud800', '😀'), maxLength: 4 }),
  fc.string(),
)
const leaf = fc.oneof(text, fc.maxSafeInteger(), fc.integer({ min: -2, max: 2 }), fc.bigInt())
const { composite } = fc.letrec((tie) => ({
  part: fc.oneof(
    { maxDepth: 3 },
    leaf,
    fc.boolean(),
    fc.constant(null),
    fc.date({ noInvalidDate: true }),
    tie('composite'),
  ),
  composite: fc.oneof(
    fc.array(tie('part'), { maxLength: 3 }),
    fc.dictionary(text, tie('part'), { maxKeys: 3, noNullPrototype: true }),
  ),
}))
const key = fc.oneof(leaf, composite)

test('a key is rebuilt from its id and shape, so no two share both', () => {
  const property = fc.property(key, (given) =>
    isDeepStrictEqual(decodeKey(String(encodeKey(given)), shapeOf(given)), given),
  )
  expect(fc.check(property, SEEDED).counterexample).toBeNull()
})

test('an id comes back from its Redis key and its scope, and chooses no slot', () => {
  const addressing = new Addressing('cache', {})
  fc.assert(
    fc.property(key, fc.option(text, { nil: undefined }), (given, scope) => {
      const id = addressing.id(given, scope)
      const stored = Buffer.from(recordKey('ns:cache:', id)).toString()
      expect(stored.slice(9)).not.toMatch(/[:{}]/)
      const { scope: found, bare } = splitId(idOfRecord('ns:cache:', stored))
      expect([found, bare]).toEqual([scope, String(encodeKey(given))])
    }),
    SEEDED,
  )
})

test.each([
  [42, '42', 42n],
  [2 ** 40, '1099511627776', 2n ** 40n],
  [
    { a: 1, b: [2] },
    { b: ['2'], a: 1 },
    runInNewContext('({ a: 1, b: [2] })'),
    Object.assign(Object.create(Object.create(null)), { a: 1, b: [2] }),
    { b: [2], c: undefined, a: 1n },
  ],
])('%s has one id however it is written', (...forms) => {
  expect(new Set(forms.map(encodeKey)).size).toBe(1)
})

test.each([
  [undefined, /got undefined/],
  [Number.NaN, /must be finite/],
  [{ where: { id: new Map() } }, /key\.where\.id is an instance of Map/],
  [{ [Symbol('or')]: 1 }, /Symbol\(or\)/],
  [Object.defineProperty({ id: 1 }, 'tenant', { value: 'a' }), /hidden property \(\.tenant\)/],
  [{ 'ann@example.com': Number.NaN }, /^key\[…\] is NaN/],
  [Object.create(Object.assign(Object.create(null), { inherited: 1 })), /is an instance of a class/],
  ['x'.repeat(16_001), /longer than 16000/],
  [JSON.parse(`${'['.repeat(40)}${']'.repeat(40)}`), /nested more than 32/],
])('bad key %# is refused with its cause', (bad, message) => {
  expect(() => encodeKey(bad)).toThrow(message)
})

test('a key that looks like its own id is its own id', () => {
  const likely = fc.oneof(leaf, fc.uuid(), fc.integer().map(String), fc.json())
  fc.assert(
    fc.property(likely, (given) => {
      if (likelyId(given) !== undefined && `${given}`.isWellFormed())
        expect(likelyId(given)).toBe(encodeKey(given))
    }),
    SEEDED,
  )
})

/** Often enough for an id to be remembered. */
const often = (use) => Array.from({ length: 40 }, use)

test('a remembered id is the one that was written, among keys that differ little', () => {
  const { near } = fc.letrec((tie) => ({
    part: fc.oneof(
      { maxDepth: 2 },
      fc.constantFrom(0, 1, 1n, '1', 'a', true, null, new Date(1)),
      tie('near'),
    ),
    near: fc.oneof(
      fc.array(tie('part'), { maxLength: 2 }),
      fc.dictionary(fc.constantFrom('a', '1'), tie('part'), { noNullPrototype: true }),
    ),
  }))
  const describe = (given) => fc.stringify(given)
  const write = vi.fn(describe)
  const memo = new IdMemo(write)
  fc.assert(
    fc.property(near, (given) => {
      expect(new Set(often(() => memo.idOf(given)))).toEqual(new Set([describe(given)]))
      write.mockClear()
      expect([memo.idOf(structuredClone(given)), write.mock.calls]).toEqual([describe(given), []])
    }),
    { ...SEEDED, numRuns: 500 },
  )
})

test.each([
  [{ id: 1, [Symbol('or')]: 1 }, /Symbol\(or\)/],
  [Object.defineProperty({ id: 1 }, 'tenant', { value: 'a' }), /hidden property/],
  [Object.assign(new (class Query {})(), { id: 1 }), /instance of Query/],
  [new Date(1), /a Date on its own/],
])('bad key %# is still refused once its like is remembered', (bad, message) => {
  often(() => [{ id: 1 }, { id: 1, tenant: 'a' }, [new Date(1)]].map(encodeKey))
  expect(() => encodeKey(bad)).toThrow(message)
})

test('a key that changes, by assignment or as it is read, spoils no other id', () => {
  let reads = 0
  const moving = Object.defineProperty({}, 'page', { enumerable: true, get: () => reads++ % 7 })
  often(() => often(() => encodeKey(moving)))
  const reused = { page: 0 }
  for (; reused.page < 7; reused.page++)
    expect(new Set(often(() => encodeKey(reused)))).toEqual(new Set([`{"page":${reused.page}}`]))
  expect(new Set(often(() => encodeKey(new Proxy(['proxy'], {}))))).toEqual(new Set(['["proxy"]']))
})

test('a memo that is full forgets', () => {
  let writes = 0
  const memo = new IdMemo(() => `${++writes}`)
  const first = often(() => memo.idOf(['first'])).at(-1)
  for (let n = 0; n < 4000; n++) memo.idOf([n, 'x'.repeat(20_000)])
  expect(memo.bytes).toBeLessThanOrEqual(MOST_BYTES)
  expect(memo.idOf(['first'])).not.toBe(first)
})
