import fc from 'fast-check'
import { expect, test } from 'vitest'
import { createBoundedMap } from './create.js'

const steps = fc.array(fc.tuple(fc.constantFrom('get', 'set', 'set', 'delete'), fc.nat(30), fc.nat(25)), {
  size: 'large',
})

test.each(['lru', 's3fifo'])('%s keeps its bounds, and loses no entry unannounced', (eviction) => {
  fc.assert(
    fc.property(steps, fc.integer({ min: 1, max: 12 }), (all, maxSize) => {
      const model = new Map()
      const onEvict = (entry, id) => expect(model.get(id) === entry && model.delete(id)).toBe(true)
      const store = createBoundedMap({ eviction, maxSize, maxWeight: 20, onEvict })
      for (const [step, id, weight] of all) {
        expect(step === 'get' ? store.get(id) : store.delete(id)).toBe(model.get(id))
        if (step !== 'get') model.delete(id)
        if (step === 'set') store.set(id, model.set(id, { weight }).get(id))
        expect([store.size, new Set(store.values()).size]).toEqual([model.size, model.size])
        expect(store.size).toBeLessThanOrEqual(maxSize)
        expect([...model.values()].reduce((sum, entry) => sum + entry.weight, 0)).toBeLessThanOrEqual(20)
      }
    }),
    { seed: 1, numRuns: 100 },
  )
})

test('a scan pushes the hot keys out of lru, and not out of s3fifo', () => {
  const survivors = (eviction) => {
    const store = createBoundedMap({ eviction, maxSize: 100, onEvict() {} })
    const read = (id) => store.get(id) ?? store.set(id, { weight: 1 })
    for (let n = 0; n < 150; n++) read(n % 50)
    for (let n = 1000; n < 2000; n++) read(n)
    return Array.from({ length: 50 }, (_, id) => store.peek(id)).filter(Boolean).length
  }
  expect([survivors('lru'), survivors('s3fifo')]).toEqual([0, 50])
})
