import fc from 'fast-check'
import { expect, test } from 'vitest'
import { decodeMessage, encodeMessage } from './message.js'

const text = fc.string({ unit: fc.constantFrom('a', '\n', '"', ' ', '1', '😀', '\ud800') })

test('a message survives the wire, and no part of one is taken for a message', () => {
  fc.assert(
    fc.property(
      text,
      fc.array(fc.oneof(text, fc.integer())),
      fc.array(text),
      fc.nat(),
      (from, keys, tags, cut) => {
        const wire = Buffer.from(encodeMessage({ kind: 'keys', from, cache: from, keys })).toString()
        expect(decodeMessage(wire)).toEqual({ kind: 'keys', from, cache: from, keys })
        expect(decodeMessage(wire.slice(0, cut % wire.length))).toBeUndefined()
        const unstamped = encodeMessage({ kind: 'tags', from, tags })
        expect(decodeMessage(`${unstamped}\n5 7`)).toEqual({ kind: 'tags', from, tags, epoch: 5, tick: 7 })
        expect(decodeMessage(unstamped)).toBeUndefined()
      },
    ),
    { seed: 1, numRuns: 500 },
  )
})

test('other JSON is not understood', () => {
  fc.assert(
    fc.property(fc.json(), (json) => void expect(decodeMessage(json)).toBeUndefined()),
    { seed: 1, numRuns: 500 },
  )
})
