import fc from 'fast-check'
import { Command } from 'ioredis'
import { expect, test } from 'vitest'
import { WholeCommand } from './command.js'

test('a command has the bytes that ioredis would write', () => {
  const argument = fc.oneof(
    fc.string(),
    fc.string({ unit: fc.constantFrom('a', 'é', '\r\n', '😀', '\ud83d', '\ude00') }),
    fc.maxSafeInteger(),
    fc.double({ min: -1e9, max: 1e9, noNaN: true }),
    fc.uint8Array().map((bytes) => Buffer.from(bytes)),
  )
  const property = fc.property(fc.array(argument), (args) => {
    const written = new WholeCommand('eval', [...args], null).toWritable()
    expect(Buffer.from(written)).toEqual(Buffer.from(new Command('eval', args).toWritable({})))
  })
  fc.assert(property, { seed: 1, numRuns: 500 })
})
