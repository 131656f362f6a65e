import { describe, expect, test } from 'vitest'
import { Instance } from '../dist/instance/instance.js'
import { eventually, open, useFleet } from './support/fleet.js'
import { table } from './support/source.js'

describe.each(['standalone', 'cluster'])('on %s', (topology) => {
  const fleet = useFleet(topology)
  const NAME = 'all rows: 100%\n'
  const choose = async (mode) => Instance.redisOf(await fleet.instance()).modes.set(NAME, mode)
  const modesOf = (caches) => caches.map(({ mode }) => mode)

  test('the latest choice counts, whether of the fleet or of an instance, until it is handed back', async () => {
    const caches = await fleet.caches(2, NAME, { mode: 'shadow' })
    const other = caches[0].tiercel.cache('other')
    await choose('normal')
    await eventually(() => expect(modesOf([...caches, other])).toEqual(['normal', 'normal', 'normal']))
    caches[0].setMode('bypass')
    await caches[0].invalidate(1)
    await caches[1].getIfPresent(1)
    expect(modesOf(caches)).toEqual(['bypass', 'normal'])
    await choose(undefined)
    await eventually(() => expect(modesOf([...caches, other])).toEqual(['shadow', 'shadow', 'normal']))
  })

  test.each(['bypass', 'shadow'])('%s holds for the very first read of a new instance', async (mode) => {
    const source = table({ 1: 'old' })
    const [early] = await fleet.caches(1, NAME, { loader: source.loader })
    await early.get(1)
    await early.tiercel.close()
    await choose(mode)
    source.set(1, 'new')
    const tiercel = open({ redis: fleet.deployment.redis, namespace: fleet.namespace, redisTimeout: '5s' })
    expect(await tiercel.cache(NAME, { loader: source.loader }).get(1)).toBe('new')
  })

  test('it reaches an instance that has missed its message, and outlives a Redis that is emptied', async () => {
    const { relay, tiercel } = await fleet.relayed()
    const cache = tiercel.cache(NAME)
    relay.cut()
    await choose('bypass')
    relay.restore()
    await eventually(() => expect(cache.policy.mode).toBe('bypass'))
    await Promise.all(fleet.deployment.nodes.map(({ client }) => client.flushall()))
    await cache.invalidate(1)
    await eventually(async () => expect(modesOf(await fleet.caches(1, NAME))).toEqual(['bypass']))
  })
})
