import { createCache } from '@tiercel/adapters/cache-manager'
import { createCache as createOriginal } from 'cache-manager'
import { expect, test, vi } from 'vitest'
import { eventually, useFleet } from '../../core/test/support/fleet.js'
import { range, table } from '../../core/test/support/source.js'

const fleet = useFleet()
const make = async (options) => createCache({ tiercel: await fleet.instance(), ...options })

async function script(cache) {
  const events = []
  for (const event of ['del', 'clear', 'mset']) cache.on(event, (data) => events.push([event, data?.key]))
  const load = vi.fn((value) => value)
  const seconds = async (key) => Math.round(((await cache.ttl(key)) - Date.now()) / 10_000)
  return [
    ...[await cache.set('a', { n: 1 }), await cache.get('a'), await seconds('a')],
    ...[await cache.set('forever', null, 0), await cache.get('forever'), await cache.ttl('forever')],
    (await cache.mset([{ key: 'b', value: 0, ttl: 30_000 }])).map(({ key }) => key),
    await cache.mget(['b', 'none']),
    ...[
      await cache.wrap(
        'c',
        () => load(20_000),
        (value) => value,
      ),
      await cache.wrap('c', () => load(1)),
      await seconds('c'),
    ],
    ...[
      await cache.wrap('d', () => load(undefined)),
      await cache.wrap('d', () => load(null)),
      await cache.wrap('d', () => load(1)),
    ],
    Object.keys(await cache.wrap('c', load, { raw: true })),
    await cache.wrap('e', () => JSON.parse('{')).catch((error) => error.name),
    ...[await cache.del('a'), await cache.mdel(['b']), await cache.mget(['a', 'b', 'c'])],
    ...[await cache.clear(), await cache.get('c'), load.mock.calls.length, events],
  ]
}

test('it answers as cache-manager does', async () => {
  expect(await script(await make({ ttl: 60_000 }))).toEqual(await script(createOriginal({ ttl: 60_000 })))
})

test('wrap loads once for the fleet, stores nothing stale, and hands out copies', async () => {
  const [a, b] = [await make(), await make()]
  const source = table({ k: ['old'] })
  const hold = source.hold()
  const slow = a.wrap('k', () => source.loader('k'))
  await hold.read
  source.set('k', ['new'])
  await b.del('k')
  hold.release()
  await slow
  const all = await Promise.all(
    [a, b].flatMap((cache) => range(20).map(() => cache.wrap('k', () => source.loader('k')))),
  )
  expect([all.map((value) => value.pop()), source.loads]).toEqual([range(40).map(() => 'new'), 2])
  await a.set('k', 'set')
  await eventually(async () => expect(await b.get('k')).toBe('set'))
})

test('within refreshThreshold, wrap answers at once and refreshes', async () => {
  const cache = await make()
  const refreshed = new Promise((resolve) => cache.on('refresh', resolve))
  await cache.set('k', 'old', 5000)
  expect(await cache.wrap('k', () => 'new', 60_000, 10_000)).toBe('old')
  expect([await refreshed, await cache.get('k')]).toEqual([{ key: 'k', value: 'new' }, 'new'])
})
