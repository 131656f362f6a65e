import { expect, test } from 'vitest'
import { HASHES, hashOf } from './hash.js'
import { Recency } from './recency.js'
import { MOST_KEYS, SampledKeys } from './sampled-keys.js'

test.each([1, 2, 57])('distances among %i slots are those of an LRU stack', (slots) => {
  const recency = new Recency(slots)
  const stack = []
  for (let n = 0; n < 3000; n++) {
    const slot = hashOf(n) % slots
    const depth = stack.indexOf(slot)
    expect(recency.use(slot)).toBe(depth < 0 ? Number.POSITIVE_INFINITY : depth)
    if (depth >= 0) stack.splice(depth, 1)
    stack.unshift(slot)
  }
})

test.each([
  ['consecutive integers', (n) => n],
  ['multiples of 1,024', (n) => n * 1024],
  ['numbered names', (n) => `product:${n}`],
])('a hundredth of the hashes takes a hundredth of %s', (_name, key) => {
  let taken = 0
  for (let n = 0; n < 200_000; n++) if (hashOf(key(n)) < HASHES / 100) taken++
  expect(Math.abs(taken - 2000)).toBeLessThan(150)
})

test('the fullest sample takes under 1 MB', () => {
  const before = process.memoryUsage().arrayBuffers
  const keys = new SampledKeys(MOST_KEYS)
  expect(process.memoryUsage().arrayBuffers - before).toBeLessThan(1_000_000)
  expect(keys.find(1)).toBe(-1)
})
