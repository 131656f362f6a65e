import { inspect, isDeepStrictEqual } from 'node:util'
import { deserialize, serialize } from 'node:v8'
import { runInNewContext } from 'node:vm'
import fc from 'fast-check'
import * as v from 'valibot'
import { expect, onTestFinished, test, vi } from 'vitest'
import { z } from 'zod'
import { ValueError } from '../api/errors.js'
import { mergeClasses } from './classes.js'
import { taken } from './per-read.js'
import { createValues } from './values.js'

const SEEDED = { seed: 1, numRuns: 1500 }
const anything = fc.anything({
  withBigInt: true,
  withDate: true,
  withMap: true,
  withSet: true,
  withTypedArray: true,
  withNullPrototype: true,
  stringUnit: fc.oneof(
    fc.string({ unit: 'binary', minLength: 1, maxLength: 1 }),
    fc.constantFrom('a', '\ud800', '__proto__'),
  ),
  maxDepth: 3,
})

function roundTrip(values, value) {
  const payload = values.encode(value)
  return taken(values.decode(payload, 0, payload.length))
}

test.each([{ values: 'frozen' }, { values: 'copied' }, { values: 'shared', compressAbove: 20 }])(
  'any value comes back equal with %j',
  (options) => {
    const values = createValues({ cache: 'c', ...options })
    // Node does not take two invalid dates for equal.
    const comparable = anything.filter((value) => !fc.stringify(value).includes('new Date(NaN)'))
    const property = fc.property(comparable, (value) => isDeepStrictEqual(roundTrip(values, value), value))
    expect(fc.check(property, SEEDED).counterexample).toBeNull()
  },
)

test('a common structure comes back the same before and after it is compiled', () => {
  const values = createValues({ cache: 'c', values: 'frozen' })
  for (let n = 0; n < 100; n++) {
    const row = { '"};throw 1//': n, at: n % 2 ? new Date(n) : null, constructor: [n] }
    const back = roundTrip(values, row)
    expect([isDeepStrictEqual(back, row), Object.isFrozen(back), Object.isFrozen(back.constructor)]).toEqual([
      true,
      true,
      true,
    ])
  }
})

test('a payload that is cut off is refused, and a damaged one raises only a ValueError', () => {
  const values = createValues({ cache: 'c', values: 'frozen' })
  fc.assert(
    fc.property(anything, fc.nat(), fc.nat(255), (value, place, byte) => {
      const payload = Buffer.from(values.encode(value))
      // No bytes at all stand for `undefined`.
      fc.pre(place % payload.length > 0)
      expect(() => values.decode(payload, 0, place % payload.length)).toThrow(ValueError)
      payload[place % payload.length] = byte
      try {
        taken(values.decode(payload, 0, payload.length))
      } catch (error) {
        expect(error).toBeInstanceOf(ValueError)
      }
    }),
    SEEDED,
  )
})

const loop = { items: [] }
loop.items.push(loop)

test.each([
  [loop, /value\.items\[0\] refers back to value/],
  [{ later: Promise.resolve() }, /value\.later is a Promise; await it/],
  [{ name: Symbol('a') }, /value\.name is a symbol/],
  [Object.assign([1], { count: 1 }), /value\.count is a property that would be lost/],
  [JSON.parse(`${'['.repeat(600)}${']'.repeat(600)}`), /nested more than 500/],
  ['x'.repeat(65 * 2 ** 20), /past 64 MiB/],
])('bad value %# is refused with its path', (bad, message) => {
  expect(() => createValues({ cache: 'c', values: 'frozen' }).encode(bad)).toThrow(message)
})

test('classes merge in any mix of lists and objects, and the later wins for one class or name', () => {
  class A {}
  class B {}
  const codec = { class: A, encode: () => 1, decode: () => new A() }
  expect(mergeClasses(undefined, undefined)).toBeUndefined()
  expect([mergeClasses([A], undefined), mergeClasses(undefined, [A])]).toEqual([[A], [A]])
  expect(mergeClasses([A], { Other: B })).toEqual({ A, Other: B })
  expect(mergeClasses([A, B], [codec])).toEqual({ A: codec, B })
  expect(mergeClasses({ Old: A }, [A])).toEqual({ A })
  expect(mergeClasses([A], { A: B })).toEqual({ A: B })
  const register = (classes) => () =>
    createValues({ cache: 'c', values: 'frozen', classes: mergeClasses([B], classes) })
  expect(register([A, class A {}])).toThrow(/two classes named A/)
  expect(register([null])).toThrow(/item 0 is neither/)
})

const valuesWith = (options) => createValues({ cache: 'c', values: 'frozen', ...options })
const hide = (object, name, value) => Object.defineProperty(object, name, { value })
const json = { encode: JSON.stringify, decode: (bytes) => JSON.parse(bytes) }
const cloning = { encode: serialize, decode: deserialize }

test.each([
  ['a field', hide({ id: 1 }, 'hash', 'h'), /value\.hash is a property that would be lost/],
  ['a getter', Object.defineProperty({}, 'total', { get: () => 1 }), /value\.total is a property/],
  ['toJSON', hide({ id: 1 }, 'toJSON', () => 1), /value\.toJSON .* cache what it returns/],
  ['a symbol', { row: hide({}, Symbol('brand'), 1) }, /value\.row\[Symbol\(brand\)\] is a property/],
  ['a method of an array', hide([1], 'first', () => 1), /value\.first .* cache \[\.\.\.items\]/],
  ['an object on a long array', hide(Array(500).fill(1), 'page', {}), /value\.page is a property/],
  ['a symbol on a long array', hide(Array(500).fill(1), Symbol('a'), 1), /value\[Symbol\(a\)\] is a/],
])('%s that is hidden is refused by either codec', (_name, value, message) => {
  expect(() => valuesWith().encode(value)).toThrow(message)
  expect(() => valuesWith({ codec: cloning }).encode(value)).toThrow(message)
})

test.each([new Date(0), new Map(), new Set(), /a/])('a hidden property of %s is refused', (value) => {
  expect(() => valuesWith().encode(hide(value, 'zone', 'UTC'))).toThrow(/value\.zone is a property/)
})

test.each(['frozen', 'copied', 'shared'])("an array's hidden count is kept when %s", (protection) => {
  const values = valuesWith({ values: protection })
  for (const items of [[], [{ at: new Date(0) }], Array(500).fill(1)]) {
    const back = roundTrip(values, roundTrip(values, hide([...items], 'count', 7)))
    expect([back, back.count, Object.keys(back).length]).toStrictEqual([items, 7, items.length])
    expect(Object.isFrozen(back)).toBe(protection === 'frozen')
  }
})

test('what a cache hands out can be cached again', () => {
  const value = { map: new Map([[1, new Set([2])]]), pattern: /a/g }
  expect(roundTrip(valuesWith(), roundTrip(valuesWith(), value))).toEqual(value)
})

test('an enumerable getter is read once, and stored as a field', () => {
  let reads = 0
  const value = Object.defineProperty({}, 'total', { get: () => ++reads, enumerable: true })
  expect([roundTrip(valuesWith(), value), reads]).toEqual([{ total: 1 }, 1])
})

test.each([undefined, cloning])('a value from another realm comes back equal with codec %o', (codec) => {
  const source =
    '({ list: [{}], at: new Date(5), map: new Map([[1, new Set([{}])]]), bytes: new Uint8Array(2) })'
  const foreign = runInNewContext(source)
  const back = roundTrip(valuesWith({ codec }), foreign)
  expect(back).toEqual(structuredClone(foreign))
  expect(Object.isFrozen(back.list)).toBe(true)
})

test('what a codec makes in another realm is frozen', () => {
  const codec = { ...json, decode: (bytes) => runInNewContext(`(${bytes})`) }
  expect(Object.isFrozen(roundTrip(valuesWith({ codec }), { list: [1] }).list)).toBe(true)
})

test('dates made before and under fake timers are dates', () => {
  onTestFinished(() => vi.useRealTimers())
  const dates = [new Date(1)]
  vi.useFakeTimers()
  dates.push(new Date(2))
  expect(roundTrip(valuesWith(), dates).map(Number)).toEqual([1, 2])
  vi.useRealTimers()
  expect(roundTrip(valuesWith(), dates).map(Number)).toEqual([1, 2])
})

const user = { id: 1, passwordHash: 'h' }
const zodUser = z.object({ id: z.number() })

test.each([
  [zodUser, user, 'value.passwordHash'],
  [v.object({ id: v.number() }), user, 'value.passwordHash'],
  [zodUser.extend({ role: z.string().default('guest') }), user, 'value.passwordHash'],
  [z.object({ users: z.array(zodUser) }), { users: [{ id: 2 }, user] }, 'value.users[1].passwordHash'],
  [z.map(z.string(), zodUser), new Map([['ann', user]]), 'value[…].passwordHash'],
])('a field that schema %# strips is refused', (schema, value, path) => {
  expect(() => roundTrip(valuesWith({ schema }), value)).toThrow(`${path} is a field that the schema strips`)
})

test('a schema that keeps every field passes, and a pending write keeps its fields', () => {
  expect(roundTrip(valuesWith({ schema: z.looseObject({ id: z.number() }) }), user)).toEqual(user)
  expect(roundTrip(valuesWith({ schema: zodUser }), zodUser.parse(user))).toEqual({ id: 1 })
  const payload = valuesWith().encode(user)
  expect(valuesWith({ schema: zodUser }).decode(payload, 0, payload.length, true)).toEqual(user)
})

const SECRET = 'hunter'
const quote = (value) => {
  throw new Error(`cannot take ${inspect(value)}`)
}
class Box {
  held = SECRET
}

test.each([
  ["a Map's key", {}, new Map([[SECRET, Symbol()]])],
  ["a dictionary's key", {}, { [`${SECRET}-42`]: Symbol() }],
  ["a schema's message", { schema: v.object({ id: v.number() }) }, { id: SECRET }],
  ["a Map's key in Zod", { schema: z.map(z.string(), z.number()) }, new Map([[SECRET, '']])],
  ["a Map's key in Valibot", { schema: v.map(v.string(), v.number()) }, new Map([[SECRET, '']])],
  ['what a schema throws', { schema: v.custom(quote) }, SECRET],
  ['what a codec throws', { codec: { ...json, encode: String } }, SECRET],
  ["what a class's encode throws", { classes: [{ class: Box, encode: quote, decode: quote }] }, new Box()],
  [
    "what a class's decode throws",
    { classes: [{ class: Box, encode: () => SECRET, decode: quote }] },
    new Box(),
  ],
])('an error does not quote %s', async (_name, options, value) => {
  const error = await (async () => roundTrip(valuesWith(options), value))().catch((thrown) => thrown)
  expect(error).toBeInstanceOf(ValueError)
  expect(inspect(error, { depth: null })).not.toContain(SECRET)
})
