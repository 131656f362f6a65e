import { expect, test } from 'vitest'
import { eventually, useFleet } from './support/fleet.js'
import { range, table } from './support/source.js'

const fleet = useFleet()

test('an audit rebuilds the keys in Redis, reports without values, and repairs only if asked', async () => {
  let version = 1
  const keys = ['42', 2n ** 60n, ['a:b', 1], { day: new Date(0) }]
  const loader = (key) => (keys.some((known) => typeof known === typeof key) ? version : 'wrong type')
  const [a, b] = await fleet.caches(2, 'r*ws', { loader, maxStaleness: 200 })
  await a.getMany(keys)
  expect(await b.audit()).toEqual({ checked: 4, stale: 0, repaired: 0 })
  const events = []
  b.tiercel.on('stale', (event) => events.push(event))
  version = 2
  expect(await b.audit({ repair: false })).toEqual({ checked: 4, stale: 4, repaired: 0 })
  expect(events.map(({ key }) => key)).toEqual(expect.arrayContaining(keys))
  expect(events[0]).toMatchObject({ cache: 'r*ws', tier: 'redis', foundBy: 'audit', repaired: false })
  expect(await a.audit()).toEqual({ checked: 4, stale: 4, repaired: 4 })
  expect([await a.getMany(keys), b.stats().staleFound]).toEqual([[2, 2, 2, 2], 4])
})

test('it finds a local entry that Redis no longer has', async () => {
  const source = table({ 1: 'old' })
  const [cache] = await fleet.caches(1, 'rows', { loader: source.loader, maxStaleness: 500 })
  await cache.get(1)
  await fleet.client.del(`${fleet.namespace}:rows:1`)
  source.set(1, 'new')
  expect(await cache.audit()).toEqual({ checked: 1, stale: 1, repaired: 1 })
})

test('it blames nothing under heavy correct writing', async () => {
  const source = table(Object.fromEntries(range(50).map((key) => [key, 0])))
  const [a, b] = await fleet.caches(2, 'rows', { loader: source.loader })
  let isOver = false
  const writers = range(25).map(async (key) => {
    for (let n = 1; !isOver; n++) {
      await b.getMany([key, key + 25])
      source.set(key, n)
      await new Promise((resolve) => setTimeout(resolve, 5))
      await a.invalidate(key)
    }
  })
  await b.getMany(range(50))
  const results = [await b.audit(), await a.audit()]
  isOver = true
  await Promise.all(writers)
  for (const { checked, stale } of results) expect([checked >= 25, stale]).toEqual([true, 0])
})

test('repeated audits work their way through Redis, and stop at a signal', async () => {
  const source = table(Object.fromEntries(range(30).map((key) => [key, 'old'])))
  const [a, b] = await fleet.caches(2, 'rows', { loader: source.loader, maxStaleness: 100 })
  await a.getMany(range(30))
  for (const key of range(30)) source.set(key, 'new')
  const stop = new AbortController()
  expect(await b.audit({ sample: 10, every: 10, signal: stop.signal })).toMatchObject({ checked: 10 })
  await eventually(() => expect(b.stats().staleFound).toBe(30))
  stop.abort()
})
