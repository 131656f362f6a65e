import keyvTestSuite from '@keyv/test-suite'
import { keyvStore } from '@tiercel/adapters/keyv'
import Keyv from 'keyv'
import { createTiercel } from 'tiercel'
import * as vitest from 'vitest'
import { eventually, useFleet } from '../../core/test/support/fleet.js'

const { afterAll, beforeAll, describe, expect, test } = vitest
const fleet = useFleet()

describe("Keyv's own suite", () => {
  const shared = {}
  beforeAll(() => {
    shared.cache = createTiercel({ redis: fleet.deployment.redis, redisTimeout: '5s' }).cache('keyv')
  })
  afterAll(() => shared.cache.tiercel.close())
  vitest.beforeEach(() => shared.cache.clear())
  keyvTestSuite(vitest, Keyv, () => keyvStore(shared.cache))
})

const pair = async () =>
  (await fleet.caches(2, 'keyv', {})).map((cache) => new Keyv({ store: keyvStore(cache) }))

test('a write on one instance is seen by the other, also after both have missed', async () => {
  const [a, b] = await pair()
  expect([await a.get('k'), await b.get('k')]).toEqual([undefined, undefined])
  for (const [writer, reader, value] of [
    [b, a, 1],
    [a, b, 2],
    [b, a, 3],
  ]) {
    expect(await writer.set('k', value)).toBe(true)
    await eventually(async () => expect(await reader.get('k')).toBe(value))
  }
  await a.clear()
  await eventually(async () => expect(await b.get('k')).toBeUndefined())
})

test('a set that follows a miss is dropped if the key was deleted in between', async () => {
  const [a, b] = await pair()
  await Promise.all([a.get('k'), a.get('k')])
  await b.delete('k')
  expect([await a.set('k', 'old'), await a.set('k', 'old'), await b.get('k')]).toEqual([
    false,
    false,
    undefined,
  ])
  expect(await a.set('k', 'new')).toBe(true)
})
