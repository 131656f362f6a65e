import fc from 'fast-check'
import { expect, test } from 'vitest'
import { decodeMessage, encodeMessage, readSerial } from './message.js'
import { Numbering } from './numbering.js'

test('a serial is read from the front of a message, and from nowhere else', () => {
  fc.assert(
    fc.property(fc.maxSafeNat(), fc.nat(), fc.string(), (series, count, from) => {
      const plain = encodeMessage({ kind: 'keys', from, cache: `{"serial":[1,1,1,1],${from}`, keys: [] })
      const numbered = `{"serial":[${series},${count},5,7],${plain.slice(1)}`
      const [serial, start] = readSerial(numbered)
      expect([serial, numbered.slice(start), readSerial(plain)]).toEqual([
        { series, count, epoch: 5, tick: 7 },
        plain.slice(1),
        [undefined, 1],
      ])
      expect(decodeMessage(numbered)).toEqual(decodeMessage(plain))
    }),
    { seed: 1, numRuns: 300 },
  )
})

test('whatever is published while nobody listens is noticed, and a quiet interval is not', () => {
  const steps = fc.array(
    fc.constantFrom('invalidation', 'invalidation', 'beat', 'new series', 'unsubscribe', 'subscribe'),
    { maxLength: 40, size: 'max' },
  )
  fc.assert(
    fc.property(steps, (all) => {
      const numbering = new Numbering()
      let [series, count, isListening, hasLost, hasRestarted] = [1, 0, true, false, false]
      numbering.hasMissed({ series, count }, false)
      for (const step of all) {
        if (step === 'new series') [series, count, hasRestarted] = [series + 1, 0, true]
        else if (step === 'unsubscribe') isListening = false
        else if (step === 'subscribe') isListening = numbering.isNew = true
        else {
          if (step === 'invalidation') count++
          hasLost ||= !isListening && step === 'invalidation'
          if (!isListening) continue
          const isInDoubt = hasRestarted && numbering.isNew
          expect(numbering.hasMissed({ series, count }, step === 'invalidation')).toBe(hasLost || isInDoubt)
          hasLost = hasRestarted = false
        }
      }
    }),
    { seed: 1, numRuns: 1000 },
  )
})
