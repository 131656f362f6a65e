import { startPostgres } from '@tiercel/testbed'
import pg from 'pg'
import { StaleVersionError } from 'tiercel'
import { afterAll, beforeAll, describe, expect, onTestFinished, test, vi } from 'vitest'
import { child } from './support/child.js'
import { eventually, open, useFleet } from './support/fleet.js'
import { block, gate, range, table } from './support/source.js'

const fleet = useFleet()

describe.each([
  ['with Redis', () => fleet.instance()],
  ['without Redis', () => open({ redis: false })],
])('%s', (_name, instance) => {
  async function make(policy = {}) {
    const source = table({ 1: 'old' })
    const tiercel = await instance()
    return { source, tiercel, cache: tiercel.cache('rows', { loader: source.loader, ...policy }) }
  }

  test('update invalidates also when its write throws', async () => {
    const { source, cache } = await make()
    await cache.get(1)
    await expect(cache.update(1, () => source.set(1, 'new') ?? JSON.parse('{'))).rejects.toThrow(SyntaxError)
    expect(await cache.get(1)).toBe('new')
    expect(await cache.update(1, () => 'result')).toBe('result')
  })

  test('what is loaded during a write on its own instance is neither kept nor shared', async () => {
    const { source, cache } = await make()
    await cache.update(1, async () => {
      source.set(1, 'uncommitted')
      await Promise.all([cache.get(1), cache.get(1)])
      expect([source.loads, cache.peek(1)]).toEqual([2, undefined])
      source.set(1, 'old')
    })
    expect(await cache.get(1)).toBe('old')
  })

  test('a set that stores nothing says so', async () => {
    const { cache } = await make({ version: (row) => row.v })
    expect(await cache.set(1, { v: 2 })).toBe('delivered')
    expect(await cache.set(1, { v: 1 })).toBe('skipped')
    expect(await cache.set(2, { v: 1 }, { expireAfterWrite: () => 0 })).toBe('skipped')
    expect(await cache.update(3, () => cache.set(3, { v: 1 }))).toBe('skipped')
    cache.setMode('bypass')
    expect(await cache.set(4, { v: 1 })).toBe('skipped')
  })

  test('misses that load nothing spare the source nothing', async () => {
    const { cache } = await make()
    for (const key of range(3)) (await cache.getIfPresent(key)) ?? (await cache.set(key, 'row'))
    expect(cache.stats().sourceOffload).toBe(0)
    await cache.getIfPresent(0)
    expect(cache.stats().sourceOffload).toBe(1 / 4)
  })

  test("racing puts never leave the loser's value", async () => {
    const [written, finish] = [gate(), gate()]
    const writer = async ([{ key, value }]) => {
      source.set(key, value)
      if (value === 'loser') await (written.open() ?? finish.opened)
    }
    const { source, cache } = await make({ writer })
    const slow = cache.put(1, 'loser')
    await written.opened
    await cache.put(1, 'winner')
    finish.open()
    await slow
    expect(await cache.get(1)).toBe('winner')
  })

  test.each([
    ['its key', ({ cache }) => cache.invalidate(1)],
    ['its tag', ({ tiercel }) => tiercel.invalidateTag('all')],
    ['its cache', ({ cache }) => cache.clear()],
  ])('a put stores nothing if %s was invalidated during the write', async (_what, invalidate) => {
    const made = await make({
      tags: () => ['all'],
      writer: () => made.source.set(1, 'later') ?? invalidate(made),
    })
    await made.cache.put(1, 'put')
    expect(await made.cache.get(1)).toBe('later')
  })

  test('a put whose writer fails, or whose value cannot be cached, stores nothing', async () => {
    const writer = vi.fn(() => Promise.reject(new Error('refused')))
    const { cache } = await make({ writer })
    await expect(cache.put(1, { run() {} })).rejects.toThrow(/value\.run/)
    expect(writer).not.toHaveBeenCalled()
    await expect(cache.put(1, 'new')).rejects.toThrow('refused')
    expect(await cache.get(1)).toBe('old')
  })

  test('an older version replaces no newer one, and passes no floor', async () => {
    const { source, cache } = await make({ version: (row) => row.v })
    await cache.set(1, { v: 5 })
    await cache.set(1, { v: 4 })
    await cache.refresh(1, { loader: () => ({ v: 3 }) })
    expect(await cache.get(1)).toEqual({ v: 5 })
    source.set(1, { v: 6 })
    await cache.invalidate(1, { version: 7 })
    expect([await cache.get(1), await cache.getIfPresent(1)]).toEqual([{ v: 6 }, undefined])
    source.set(1, { v: 7 })
    expect([await cache.get(1), await cache.getIfPresent(1)]).toEqual([{ v: 7 }, { v: 7 }])
  })

  test('minVersion passes over older entries, and refuses an older source', async () => {
    const { source, cache } = await make({ version: (row) => row.v })
    source.set(1, { v: 1 })
    await cache.get(1)
    await expect(cache.get(1, { minVersion: 2 })).rejects.toThrow(StaleVersionError)
    source.set(1, { v: 2 })
    expect([await cache.get(1, { minVersion: 2 }), await cache.get(1)]).toEqual([{ v: 2 }, { v: 2 }])
    expect(source.loads).toBe(3)
  })

  test('a load whose lease was taken in a hold-off ends with it, however late it finishes', async () => {
    const contexts = []
    const { source, cache } = await make({
      doubleDelete: 500,
      loader: (key, { recentlyWritten }) => contexts.push(recentlyWritten) && source.loader(key),
    })
    await cache.invalidate(1)
    const hold = source.hold()
    const slow = cache.get(1)
    await hold.read
    source.set(1, 'new')
    setTimeout(hold.release, 520)
    expect([await slow, await cache.get(1), await cache.get(1)]).toEqual(['old', 'new', 'new'])
    expect(contexts).toEqual([true, false])
  })

  test('exclusive updates of a key run one at a time', async () => {
    const { source, cache } = await make()
    source.set(1, 0)
    const increment = async () => source.set(1, (await source.loader(1)) + 1)
    await Promise.all(range(10).map(() => cache.update(1, increment, { exclusive: true })))
    expect(await cache.get(1)).toBe(10)
  })

  test('a verified update repairs and reports what a lagging replica put in the cache', async () => {
    const loader = (_key, { recentlyWritten }) => (recentlyWritten ? 'new' : 'old')
    const { cache, tiercel } = await make({ loader, maxStaleness: 200, doubleDelete: 0 })
    const events = []
    tiercel.on('stale', (event) => events.push(event))
    await cache.update(1, () => {}, { verify: true })
    expect(events).toMatchObject([{ cache: 'rows', key: 1, foundBy: 'verify', repaired: true }])
    expect(await cache.getIfPresent(1)).toBeUndefined()
  })
})

test('without Redis, a set that the local tier has no room for says so', async () => {
  expect(await open({ redis: false }).cache('rows', { maxWeight: 1000 }).set(1, 'x'.repeat(2000))).toBe(
    'skipped',
  )
})

test('a set whose lease lapses while the event loop is blocked says that it stored nothing', async () => {
  const { relay, tiercel } = await fleet.relayed()
  const cache = tiercel.cache('rows', {})
  await cache.set(0, 'row')
  relay.commands.hold('replies')
  const setting = cache.set(1, 'a row that is too large to travel with its lease'.padEnd(70_000))
  await eventually(async () => expect(await fleet.client.exists(`${fleet.namespace}:rows:1`)).toBe(1))
  block(1100)
  await fleet.client.del(`${fleet.namespace}:rows:1`)
  relay.release()
  expect(await setting).toBe('skipped')
})

test('a writer that dies after its commit leaves nothing old', async () => {
  const source = table({ 1: 'old' })
  const [cache] = await fleet.caches(1, 'rows', { loader: source.loader, maxStaleness: 200 })
  await cache.get(1)
  const writer = child(
    `createTiercel({ ...input, redisTimeout: '5s' }).cache('rows', {}).update(1, () => new Promise(() => process.send('writing')))`,
    { redis: fleet.deployment.redis, namespace: fleet.namespace },
  )
  await writer.message()
  expect(await cache.get(1)).toBe('old')
  source.set(1, 'new')
  writer.process.kill('SIGKILL')
  await eventually(async () => expect(await cache.get(1)).toBe('new'), 1500)
})

test('a service that only writes obeys the doubleDelete of the readers', async () => {
  const [reader] = await fleet.caches(1, 'rows', {
    doubleDelete: '10s',
    loader: (_key, context) => context.recentlyWritten,
  })
  expect(await reader.get(2)).toBe(false)
  await (await fleet.instance()).cache('rows', {}).invalidate(1)
  const { value, remainingMs } = await reader.getEntry(1)
  expect(value).toBe(true)
  expect(remainingMs).toBeLessThanOrEqual(10_000)
})

describe('on PostgreSQL', () => {
  const servers = {}
  beforeAll(async () => {
    servers.primary = await startPostgres()
    await servers.primary.query('create table prices (id int primary key, price int)')
    await servers.primary.query('insert into prices select id, 1 from generate_series(1, 9) id')
    servers.replica = await servers.primary.startReplica({ delayMs: 300 })
  })
  afterAll(() => Promise.all(Object.values(servers).map((server) => server.kill())))

  function pool(server) {
    const connections = new pg.Pool({ connectionString: server.url })
    onTestFinished(() => connections.end())
    const loader = async (id) =>
      (await connections.query('select price from prices where id = $1', [id])).rows[0].price
    return { connections, loader }
  }

  test('invalidateAfter leaves the committed row, though others read during the transaction', async () => {
    const { connections, loader } = pool(servers.primary)
    const [a, b] = await fleet.caches(2, 'prices', { loader, tags: (_price, id) => [`row ${id}`] })
    await b.getMany([1, 2])
    await a.tiercel.invalidateAfter(async (changed) => {
      const client = await connections.connect()
      await client.query('begin; update prices set price = 2 where id in (1, 2)')
      await changed(a, 1)
      changed.tag('row 2')
      expect([await a.getMany([1, 2]), await b.getMany([1, 2])]).toEqual([
        [1, 1],
        [1, 1],
      ])
      await client.query('commit')
      client.release()
    })
    expect(await a.getMany([1, 2])).toEqual([2, 2])
    await eventually(async () => expect(await b.getMany([1, 2])).toEqual([2, 2]))
  })

  test.each([
    ['without the hold-off the old row stays', 3, 0, 1],
    ['by default it does not', 4, undefined, 2],
  ])('with a replica that lags by 300 ms, %s', async (_name, id, doubleDelete, expected) => {
    const [primary, replica] = [pool(servers.primary), pool(servers.replica)]
    const [cache] = await fleet.caches(1, 'prices', { loader: replica.loader, doubleDelete })
    await cache.get(id)
    await cache.update(id, () => primary.connections.query('update prices set price = 2 where id = $1', [id]))
    expect(await cache.get(id)).toBe(1)
    await eventually(async () => expect(await replica.loader(id)).toBe(2))
    await new Promise((resolve) => setTimeout(resolve, 800))
    expect(await cache.get(id)).toBe(expected)
  })
})
