import { AsyncLocalStorage } from 'node:async_hooks'
import { createRequire } from 'node:module'
import { inspect } from 'node:util'
import { CycleError } from 'tiercel'
import { describe, expect, onTestFinished, test } from 'vitest'
import { bothStores, eventually, open, useFleet } from './support/fleet.js'
import { site } from './support/site.js'
import { gate, manualClock, range, table } from './support/source.js'

// Under a hold-off, an old entry could end by itself.
const defaults = { doubleDelete: 0 }
const fleet = useFleet('standalone', { defaults })

const WRITES = {
  invalidate: ({ rows }) => rows.invalidate(1),
  update: ({ rows }) => rows.update(1, () => {}),
  set: ({ rows }) => rows.set(1, 'new'),
  refresh: ({ rows }) => rows.refresh(1),
  clear: ({ rows }) => rows.clear(),
  tag: ({ tiercel }) => tiercel.invalidateTag('row:1'),
}
const TAGGED = { rows: { tags: (_row, id) => [`row:${id}`] } }
const lifeOf = async (cache, key) => (await cache.getEntry(key)).remainingMs

describe.each(['standalone', 'cluster'])('in a fleet, on %s', (topology) => {
  const own = topology === 'standalone' ? fleet : useFleet(topology, { defaults })

  test.each(Object.keys(WRITES))(
    '%s of a row ends the pages above it everywhere, and no other',
    async (name) => {
      const { source, builds, on } = site()
      const [builder, writer] = [on(await own.instance(), TAGGED), on(await own.instance(), TAGGED)]
      const stranger = (await own.instance()).cache('pages', { expireAfterWrite: '1h' })
      await builder.pages.getMany(['1,2', '2'])
      expect(await stranger.getMany(['1,2', '2'])).toEqual(['<old><other>', '<other>'])
      expect([await writer.pages.get('1,2'), builds.loads]).toEqual(['<old><other>', 2])
      source.set(1, 'new')
      await WRITES[name](writer)
      expect(await writer.pages.getIfPresent('1,2')).toBeUndefined()
      await eventually(() =>
        expect([builder.pages.peek('1,2'), stranger.peek('1,2')]).toEqual([undefined, undefined]),
      )
      const newcomer = (await own.instance()).cache('pages', {})
      const untouched = name === 'clear' ? undefined : '<other>'
      expect(await newcomer.getMany(['1,2', '2'])).toEqual([undefined, untouched])
      expect([builder.pages.peek('2'), await builder.pages.get('1,2')]).toEqual([untouched, '<new><other>'])
    },
  )
})

test('a page outlives more writes of other rows than Redis remembers, in bounded room', async () => {
  const { builds, on } = site()
  const [{ pages }, { rows }] = [
    on(await fleet.instance(), { pages: { maxSize: 0 } }),
    on(await fleet.instance()),
  ]
  await pages.get('1,2')
  const keys = () => fleet.client.keys(`{${fleet.namespace}}:*`)
  const before = (await keys()).length
  await rows.invalidateMany(range(25_000).map((id) => id + 3))
  expect([await pages.get('1,2'), builds.loads]).toEqual(['<old><other>', 1])
  expect(await fleet.client.zcard(`{${fleet.namespace}}:recent`)).toBeLessThanOrEqual(20_001)
  expect((await keys()).length).toBeLessThanOrEqual(before + 1)
})

test('a writer that spells ids differently still ends the pages', async () => {
  const { on } = site()
  const { pages } = on(await fleet.instance())
  const stranger = (await fleet.instance()).cache('pages', {})
  const writer = (await fleet.instance()).cache('rows', { hashKeys: true })
  await pages.get('1')
  await stranger.get('1')
  await writer.invalidate(1)
  await eventually(async () => expect(await stranger.get('1')).toBeUndefined())
})

test('a page ends with any tag, where only other instances know the tags of its rows', async () => {
  const { on } = site()
  const tagged = on(await fleet.instance(), TAGGED)
  await tagged.rows.get(2)
  await on(await fleet.instance()).pages.get('1')
  await tagged.tiercel.invalidateTag('row:1')
  expect(await tagged.pages.getIfPresent('1')).toBeUndefined()
})

test('a strong page over strong rows is never older than a finished update', async () => {
  const strong = { consistency: 'strong', maxStaleness: 300 }
  const policies = { rows: strong, cards: strong, pages: strong }
  const { source, on } = site({ 1: 0 })
  const { relay, tiercel } = await fleet.relayed()
  const [reader, writer] = [on(tiercel, policies), on(await fleet.instance(), policies)]
  relay.subscriber.delay(20, 'replies')
  for (let row = 1; row <= 4; row++) {
    await eventually(async () => expect(await reader.pages.getEntry('1')).toMatchObject({ tier: 'local' }))
    await writer.rows.update(1, async () => {
      await reader.pages.get('1')
      source.set(1, row)
      expect(await reader.pages.get('1')).toBe(`<${row}>`)
    })
    expect(await reader.pages.get('1')).toBe(`<${row}>`)
  }
})

test('an entry stands in for a failed load no longer than its inner values could', async () => {
  const clock = manualClock()
  const standing = { staleIfError: '1h' }
  const rows = { expireAfterWrite: '1m', jitter: 0, staleIfError: '1m' }
  const { pages } = site().on(open({ redis: false, clock }), { rows, cards: standing, pages: standing })
  await pages.get('1')
  const failing = { loader: () => Promise.reject(new Error('down')) }
  clock.advance(61_000)
  expect(await pages.getEntry('1', failing)).toMatchObject({ value: '<old>', tier: 'stale' })
  clock.advance(60_000)
  await expect(pages.get('1', failing)).rejects.toThrow('down')
})

test("a page keeps nothing of a lookup that came between a set's broadcast and its value", async () => {
  const { relay, tiercel } = await fleet.relayed()
  const reader = await fleet.instance()
  const [written, flags] = [tiercel, reader].map((each) => each.cache('flags', {}))
  const pages = reader.cache('pages', { loader: async () => `is ${await flags.get('sale')}` })
  await written.set('sale', 'off')
  await pages.get(1)
  relay.commands.hold('requests', { from: 'the new value' })
  // A small value would travel with the broadcast.
  const setting = written.set('sale', 'the new value'.padEnd(70_000))
  await relay.commands.held('the new value')
  await eventually(async () => expect(await pages.get(1)).toBe('is undefined'))
  relay.release()
  await setting
  expect((await pages.get(1)).trim()).toBe('is the new value')
})

test("an instance takes no other's page of a row that it is writing or bypassing", async () => {
  const { source, on } = site()
  const [writer, other] = [on(await fleet.instance()), on(await fleet.instance())]
  const ownPage = () => other.pages.get('1').then(() => source.set(1, 'own') ?? writer.pages.get('1'))
  expect(await writer.rows.update(1, ownPage)).toBe('<own>')
  source.set(1, 'old')
  await eventually(async () => expect(await other.pages.get('1')).toBe('<old>'))
  writer.rows.setMode('bypass')
  expect(await ownPage()).toBe('<own>')
})

test("batches on two instances that need each other's keys do not wait for each other", async () => {
  const [needs, both] = [{ 1: 4, 3: 2 }, gate()]
  const trees = [await fleet.instance(), await fleet.instance()].map((tiercel, index) => {
    const row = async (id) => [id, needs[id] ? 10 * (await trees[index].get(needs[id])) : id]
    return tiercel.cache('tree', {
      batchLoader: (ids) => both.opened.then(async () => new Map(await Promise.all(ids.map(row)))),
    })
  })
  const reads = Promise.all([trees[0].getMany([1, 2]), trees[1].getMany([3, 4])])
  await eventually(() => expect(trees.map((tree) => tree.stats().activeLoads)).toEqual([1, 1]))
  both.open()
  expect((await reads).flat()).toEqual([40, 2, 20, 4])
})

test('a chain of loaders without an end is refused', async () => {
  const loader = (n) => endless.get(n + 1)
  const endless = open({ redis: false }).cache('endless', { loader, dependencies: false })
  await expect(endless.get(0)).rejects.toThrow(/"endless": loaders may be nested 10000 deep/)
})

describe.each(bothStores(fleet))('%s', (_name, make) => {
  const instance = (options) => make({ defaults, ...options })

  test.each(Object.keys(WRITES))('after %s of a row, its instance gives the new page', async (name) => {
    const { source, on } = site()
    const caches = on(await instance(), TAGGED)
    await caches.pages.get('1')
    source.set(1, 'new')
    await WRITES[name](caches)
    expect(await caches.pages.get('1')).toBe('<new>')
  })

  test.each([
    ['get', (rows) => rows.get(1)],
    ['getEntry', async (rows) => (await rows.getEntry(1)).value],
    ['getIfPresent', (rows) => rows.getIfPresent(1)],
    ['peek', (rows) => rows.peek(1)],
    ['a write function', (rows) => rows.update(9, () => rows.get(1))],
  ])('a read through %s is followed', async (_how, read) => {
    const tiercel = await instance()
    const rows = tiercel.cache('rows', { loader: () => 'old' })
    const pages = tiercel.cache('pages', { loader: () => read(rows) })
    await rows.get(1)
    expect([await pages.get(1), pages.peek(1)]).toEqual(['old', 'old'])
    await rows.invalidate(1)
    expect(await pages.getIfPresent(1)).toBeUndefined()
  })

  test('each entry of a batch follows what the batch read, and reads that share a load all follow it', async () => {
    const tiercel = await instance()
    const source = table({ 1: 'old', 2: 'old' })
    const inBatches = (load) => async (ids) =>
      new Map(await Promise.all(ids.map(async (id) => [id, await load(id)])))
    const rows = tiercel.cache('rows', { batchLoader: inBatches(source.loader) })
    const lists = tiercel.cache('lists', { batchLoader: inBatches((id) => rows.get(id)) })
    const pages = tiercel.cache('pages', { loader: () => lists.getMany([1, 2]) })
    await pages.getMany(['a', 'b'])
    source.set(2, 'new')
    await rows.invalidate(2)
    expect(await pages.getMany(['a', 'b'])).toEqual([
      ['old', 'new'],
      ['old', 'new'],
    ])
    expect(source.loads).toBe(3)
  })

  test('an entry ends no later than any value that it was built from', async () => {
    const { pages } = site().on(await instance(), { rows: { expireAfterWrite: '1m', jitter: 0 } })
    expect(await lifeOf(pages, '1')).toSatisfy((ms) => ms > 50_000 && ms <= 60_000)
  })

  test("an inner entry's hold-off cuts the page short too", async () => {
    const { on } = site()
    const { rows, pages } = on(await instance(), { rows: { doubleDelete: '5s' } })
    await rows.invalidate(1)
    expect(await lifeOf(pages, '1')).toBeLessThanOrEqual(5001)
    expect(await lifeOf(pages, '2')).toBeGreaterThan(60_000)
  })

  test.each([
    ['a fallback', { loader: () => Promise.reject(new Error('down')), fallback: () => 'old' }],
    ['skipCache()', { loader: (_id, { skipCache }) => skipCache() ?? 'old' }],
    ['a value with no life', { expireAfterWrite: () => 0 }],
  ])('what is built from %s is shared by those who wait, and not stored', async (_what, rows) => {
    const { builds, on } = site()
    const { pages, cards } = on(await instance(), { rows })
    expect(await Promise.all([pages.get('1'), pages.get('1')])).toEqual(['<old>', '<old>'])
    expect([builds.loads, await pages.getIfPresent('1'), await cards.getIfPresent(1)]).toEqual([
      1,
      undefined,
      undefined,
    ])
  })

  test('what is built from an expired stand-in is not stored', async () => {
    const { source, on } = site()
    const { rows, pages } = on(await instance(), { rows: { expireAfterWrite: 20, staleIfError: '1h' } })
    await rows.get(1)
    await eventually(() => expect(rows.peek(1)).toBeUndefined())
    const hold = source.hold()
    const page = pages.get('1')
    await hold.read.then(() => hold.fail(new Error('down')))
    expect([await page, await pages.getIfPresent('1')]).toEqual(['<old>', undefined])
  })

  test('an error that is caught is a dependency, with whatever caused it, and lives like "no such row"', async () => {
    const { source, on } = site({})
    const tiercel = await instance()
    const loader = async (id) => (await rows.get(id)).toUpperCase()
    const { rows, cards } = on(tiercel, { cards: { loader } })
    const pages = tiercel.cache('safe', { loader: (id) => cards.get(id).catch(() => 'sorry') })
    expect([await pages.get(1), pages.peek(1)]).toEqual(['sorry', 'sorry'])
    expect(await lifeOf(pages, 1)).toBeLessThanOrEqual(10_001)
    await cards.invalidate(1)
    expect([pages.peek(1), await pages.get(1)]).toEqual([undefined, 'sorry'])
    source.set(1, 'new')
    await rows.invalidate(1)
    expect(await pages.get(1)).toBe('NEW')
  })

  test("a caught error ends with its load's tags and hold-off, and no later read is given it", async () => {
    const tiercel = await instance()
    const source = table()
    const loader = async (id, { tag }) =>
      tag('users') ?? (await source.loader(id)) ?? Promise.reject(new Error('not found'))
    const users = tiercel.cache('users', { loader, doubleDelete: '2s' })
    const pages = tiercel.cache('pages', { loader: (id) => users.get(id).catch(() => 'sorry') })
    await users.invalidate(2)
    expect(await lifeOf(pages, 2)).toBeLessThanOrEqual(2001)
    await pages.get(1)
    const hold = source.hold()
    const earlier = users.get(3).catch(({ message }) => message)
    await hold.read
    for (const id of [1, 3]) source.set(id, 'new')
    await tiercel.invalidateTag('users')
    const later = users.get(3)
    hold.release()
    expect([await earlier, await later, await pages.get(1)]).toEqual(['not found', 'new', 'new'])
  })

  test('pages that look up one missing key at once are all stored', async () => {
    const tiercel = await instance()
    const flags = tiercel.cache('flags', {})
    const pages = tiercel.cache('pages', { loader: () => flags.getMany(['sale', 'sale']) })
    for (const _round of range(2)) await pages.getMany(range(20))
    expect(pages.stats().loads).toBe(20)
  })

  test('a page ends when a value in it is due for its refresh', async () => {
    const { pages } = site().on(await instance(), { rows: { refreshAfterWrite: '30s' } })
    expect(await lifeOf(pages, '1')).toSatisfy((ms) => ms > 20_000 && ms <= 30_001)
  })

  test('a page without a scope is never given to another tenant than the one whose rows it read', async () => {
    const tenant = new AsyncLocalStorage()
    onTestFinished(() => tenant.disable())
    const tiercel = await instance()
    const rows = tiercel.cache('rows', {
      scope: () => tenant.getStore(),
      loader: (_id, { scope }) => `${scope}'s`,
    })
    const cards = tiercel.cache('cards', { loader: () => rows.get(1) })
    const pages = tiercel.cache('pages', { loader: (key) => cards.get(key) })
    const inBoth = (read) => Promise.all(['acme', 'globex'].map((name) => tenant.run(name, read, name)))
    for (const _round of range(2))
      expect(await inBoth(() => pages.get('home'))).toEqual(["acme's", "globex's"])
    expect(tiercel.errors[0].message).toMatch(/"cards" has no scope.*"rows".*put the tenant in its key/)
    await inBoth((name) => pages.get([name, 'home']))
    await tenant.run('acme', () =>
      pages.get('report', { loader: () => tenant.run('globex', () => rows.get(1)) }),
    )
    expect([pages.peek(['acme', 'home']), pages.peek('report')]).toEqual(["acme's", "globex's"])
  })

  test('a read that the loader did not wait for counts as one that failed', async () => {
    const { source, on } = site()
    const { tiercel, rows } = on(await instance())
    const hold = source.hold()
    const pages = tiercel.cache('hasty', {
      loader: () => Promise.race([rows.get(1), hold.read.then(() => 'soon')]),
    })
    expect(await lifeOf(pages, 1)).toBeLessThanOrEqual(10_001)
    hold.release()
    await rows.invalidate(1)
    expect(await pages.get(1)).toBe('soon')
    expect(pages.stats().loads).toBe(2)
  })

  test('a counter, and a cache of another instance or copy of the package, bound the life', async () => {
    const tiercel = await instance()
    const stock = tiercel.counter('stock', { loader: () => 5, writer() {} })
    const copy = createRequire(import.meta.url)('tiercel').createTiercel({ redis: false })
    onTestFinished(() => copy.close())
    const others = [open({ redis: false }), copy].map((other) =>
      other.cache('rows', { loader: () => 1, maxStaleness: 400 }),
    )
    const pages = tiercel.cache('pages', {
      loader: (index) => [stock, ...others][index].get(1),
      maxStaleness: 5000,
    })
    const lives = await Promise.all([0, 1, 2].map((index) => lifeOf(pages, index)))
    expect(lives[0]).toSatisfy((ms) => ms > 401 && ms <= 5001)
    expect(Math.max(lives[1], lives[2])).toBeLessThanOrEqual(401)
  })

  test('with dependencies: false, an entry follows nothing, and is itself followed', async () => {
    const { on } = site()
    const { rows, cards, pages } = on(await instance(), { cards: { dependencies: false } })
    await pages.get('1')
    await rows.set(1, 'new')
    expect(await pages.get('1')).toBe('<old>')
    await cards.invalidate(1)
    expect(await pages.get('1')).toBe('<new>')
  })

  test('neither a warm-up nor a look at its own old value is a dependency', async () => {
    const tiercel = await instance()
    const rows = tiercel.cache('rows', { loader: () => 'row' })
    const loader = (key) =>
      rows.warm([1]).then(async () => (visits.peek(key) ?? (await visits.getIfPresent(key)) ?? 0) + 1)
    const visits = tiercel.cache('visits', { loader })
    expect([await visits.get(1), await visits.refresh(1)]).toEqual([1, 2])
    await rows.invalidate(1)
    expect(await visits.get(1)).toBe(2)
  })

  test('past the limit, an entry follows every key of the cache that it read most, and any tag', async () => {
    const tiercel = await instance()
    const batchLoader = (ids) => new Map(ids.map((id) => [id, id]))
    const rows = tiercel.cache('rows', { batchLoader, tags: (id) => [`row:${id}`] })
    const shops = tiercel.cache('shops', { loader: () => 'shop' })
    const loader = async () => (await shops.get(1)) && (await rows.getMany(range(2000))).length
    const totals = tiercel.cache('totals', { loader })
    const survives = async (write) => {
      await totals.get(1)
      await write()
      return (await totals.getIfPresent(1)) !== undefined
    }
    expect(await survives(() => shops.invalidate(2))).toBe(true)
    expect(await survives(() => rows.invalidate(1999))).toBe(false)
    expect(await survives(() => tiercel.invalidateTag('row:5'))).toBe(false)
    expect(await survives(() => shops.invalidate(1))).toBe(false)
  }, 30_000)

  test('a chain of hundreds of loaders is followed to its end', async () => {
    const tiercel = await instance()
    let base = 0
    const chain = tiercel.cache('chain', {
      loader: async (n) => (n === 0 ? base : (await chain.get(n - 1)) + 1),
    })
    expect(await chain.get(300)).toBe(300)
    await chain.update(0, () => base++)
    expect(await chain.get(300)).toBe(301)
  }, 30_000)

  test('a cycle is an error at once, with its path and without keys that may be secret', async () => {
    const tiercel = await instance()
    const users = tiercel.cache('users', { loader: () => teams.get('t0ken') })
    const teams = tiercel.cache('teams', { loader: () => users.get(7) })
    const error = await users.get(7).catch((thrown) => thrown)
    expect(error).toBeInstanceOf(CycleError)
    expect(error.message).toContain('"users" -> "teams" -> "users"')
    expect(error.path.map(({ key }) => key)).toEqual([7, 't0ken', 7])
    expect(inspect(error)).not.toContain('t0ken')
    users.setMode('bypass')
    teams.setMode('bypass')
    await expect(users.get(7)).rejects.toThrow(CycleError)
  })

  test('so is one that two reads enter from both ends, and a diamond is none', async () => {
    const tiercel = await instance()
    const both = gate()
    const edges = {
      a: ['b'],
      b: ['a'],
      top: ['left', 'right'],
      left: ['end'],
      right: ['end', 'left'],
      end: [],
    }
    const nodes = tiercel.cache('nodes', {
      loader: (key) => both.opened.then(() => nodes.getMany(edges[key])),
    })
    const reads = Promise.allSettled([nodes.get('a'), nodes.get('b')])
    await eventually(() => expect(nodes.stats().activeLoads).toBe(2))
    both.open()
    expect((await reads).map(({ reason }) => reason?.name)).toEqual(['CycleError', 'CycleError'])
    expect(await nodes.get('top')).toEqual([[[]], [[], [[]]]])
  })

  test('one key of a batch may need another, and a true cycle through batches is found', async () => {
    const tiercel = await instance()
    const parents = { 1: 2, 2: 3, 8: 9, 9: 8 }
    const path = async (id) => [id, parents[id] ? `${await tree.get(parents[id])}/${id}` : `${id}`]
    const tree = tiercel.cache('tree', {
      batchLoader: async (ids) => new Map(await Promise.all(ids.map(path))),
    })
    expect(await tree.getMany([1, 2, 3])).toEqual(['3/2/1', '3/2', '3'])
    expect(await lifeOf(tree, 1)).toBeGreaterThan(60_000)
    await expect(tree.getMany([8, 9])).rejects.toThrow(CycleError)
  })

  test('a page that a write function builds from uncommitted rows is given to nobody else', async () => {
    const { source, holdPage, on } = site()
    const { rows, pages } = on(await instance())
    const hold = holdPage()
    const other = hold.read.then(() => source.set(1, 'old') ?? pages.get('1'))
    void hold.read.then(hold.release)
    const own = await rows.update(1, () => source.set(1, 'uncommitted') ?? pages.get('1'))
    expect([own, await other, await pages.get('1')]).toEqual(['<uncommitted>', '<old>', '<old>'])
  })
})
