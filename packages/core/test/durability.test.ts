import { AsyncLocalStorage } from 'node:async_hooks'
import { setTimeout as sleep } from 'node:timers/promises'
import { startRedis, startRelay, startReplicated, startSentinel } from '@tiercel/testbed'
import { WritesLostError } from 'tiercel'
import { describe, expect, test, vi } from 'vitest'
import { healthy, started } from './support/failover.js'
import { eventually, open, useFleet } from './support/fleet.js'
import { gate, range } from './support/source.js'

const fleet = useFleet()

async function instance(redis, options) {
  const tiercel = open({ redis, namespace: 'shop', redisTimeout: '1s', ...options })
  await tiercel.ready()
  return tiercel
}

/** A stock of kettles whose writer compares nothing, so that any old value would overwrite the source. */
function stockOn(tiercel, db, options) {
  const writer = (entries) => entries.map(({ value }) => Object.assign(db, { units: value }))
  return tiercel.counter('stock', { min: 0, flushEvery: '1h', loader: () => db.units, writer, ...options })
}

function draftsOn(tiercel, db, policy) {
  const writer = (entries) => entries.map(({ key, value }) => db.set(key, value))
  return tiercel.cache('drafts', {
    loader: (key) => db.get(key),
    writer,
    writeBehind: { flushEvery: '1h' },
    ...policy,
  })
}

const losses = ({ errors }) => errors.filter((error) => error instanceof WritesLostError)

/** A server tells its start only to the second. */
async function restart(redis, ...instances) {
  await redis.kill()
  await sleep(instances.length === 0 ? 1000 : 0)
  await redis.restart()
  for (const { lines } of instances)
    await eventually(() => expect(lines.join()).toMatch(/emptied|stayed warm/))
  await healthy(...instances)
}

/** An instance that ends without its last flush. */
async function doomed(redis) {
  const relay = await started(startRelay(redis))
  return Object.assign(await instance(relay.url), { die: relay.cut })
}

describe('a change in the source', () => {
  test('is kept, whether or not changes are pending, and a sold-out counter sees it', async () => {
    const db = { units: 2 }
    const stock = stockOn(await fleet.instance(), db)
    await stock.add(1, -1)
    // One eviction of the serial must not pass for an instance of release 0.1.0, which keeps no base.
    await fleet.client.del(`{${fleet.namespace}}:probe`)
    await eventually(async () => expect(await fleet.client.exists(`{${fleet.namespace}}:probe`)).toBe(1))
    db.units += 50
    await stock.flush()
    expect([db.units, await stock.get(1)]).toEqual([51, 51])
    await stock.add(1, -51)
    await stock.flush()
    db.units += 5
    await eventually(async () => expect(await stock.add(1, -1)).toEqual({ ok: true, value: 4 }))
  })

  test('between the read and the write is caught by a writer that compares', async () => {
    const db = { units: 100, restock: 50 }
    const stock = stockOn(await fleet.instance(), db, {
      writer([{ value, previous }]) {
        Object.assign(db, { units: db.units + db.restock, restock: 0 })
        if (db.units !== previous) throw new Error('changed')
        db.units = value
      },
    })
    await stock.add(1, -1)
    await expect(stock.flush()).rejects.toThrow('changed')
    await stock.flush()
    expect(db.units).toBe(149)
  })

  test('is not imagined after a write that landed and then failed, or that was overtaken by an add', async () => {
    const db = { units: 100 }
    const steps = [() => Promise.reject(new Error('no reply')), () => stock.add(1, -1)]
    const stock = stockOn(await fleet.instance(), db, {
      writer: ([{ value }]) => Object.assign(db, { units: value }) && steps.shift()?.(),
    })
    await stock.add(1, -10)
    await expect(stock.flush()).rejects.toThrow('no reply')
    db.units += 50
    await stock.add(1, -1)
    for (const _ of range(2)) await stock.flush()
    expect([db.units, await stock.get(1)]).toEqual([138, 138])
  })

  test('is not imagined from the reads of a batch that has timed out', async () => {
    const db = { units: 100 }
    const slow = gate()
    const steps = [undefined, slow.opened]
    const loader = async () => [db.units, await steps.shift()][0]
    const stock = stockOn(await fleet.instance(), db, { loader, loadTimeout: 200, expireAfterWrite: '1h' })
    await stock.add(1, -10)
    await expect(stock.flush()).rejects.toThrow(/loadTimeout/)
    await stock.flush()
    await stock.add(1, -1)
    slow.open()
    await stock.flush()
    expect(db.units).toBe(89)
  })

  async function stalledFlush() {
    const db = { units: 100 }
    const [called, released] = [gate(), gate()]
    const { relay, tiercel } = await fleet.relayed()
    const stalled = stockOn(tiercel, db, { writer: ([{ value }]) => called.open(value) ?? released.opened })
    await stalled.add(1, -10)
    stalled.flush().catch(() => {})
    const value = await called.opened
    relay.cut()
    released.open()
    await fleet.client.del(await fleet.client.keys(`${fleet.namespace}:#counter:*:lease`))
    return { db, land: () => Object.assign(db, { units: value }), tiercel: await fleet.instance() }
  }

  test("is not imagined when a stalled flusher's write lands during its successor's", async () => {
    const { db, land, tiercel } = await stalledFlush()
    const steps = [land]
    const stock = stockOn(tiercel, db, {
      writer([{ value, previous }]) {
        steps.shift()?.()
        if (db.units !== previous) throw new Error('changed')
        db.units = value
      },
    })
    await stock.add(1, -1)
    await expect(stock.flush()).rejects.toThrow('changed')
    await stock.flush()
    expect(db.units).toBe(89)
  })

  test("that hides whether a dead flusher's write has landed is reported", async () => {
    const { db, land, tiercel } = await stalledFlush()
    land().units += 50
    await stockOn(tiercel, db).flush()
    expect(tiercel.errors.map(({ message }) => message)).toEqual([
      expect.stringContaining('may have been counted twice'),
    ])
  })
})

test('each tenant has its own counter, unless all are to share it', async () => {
  const tenant = new AsyncLocalStorage()
  const db = { acme: 100, globex: 5 }
  const tiercel = await fleet.instance({ defaults: { scope: () => tenant.getStore() } })
  const writer = (entries) => entries.map(({ scope, value }) => Object.assign(db, { [scope]: value }))
  const credits = tiercel.counter('credits', { min: 0, loader: (_key, { scope }) => db[scope], writer })
  await tenant.run('acme', () => credits.add('sms', -10, { id: 1 }))
  expect(await tenant.run('globex', () => credits.add('sms', -10, { id: 1 }))).toEqual({
    ok: false,
    value: 5,
  })
  await credits.flush()
  expect(db).toEqual({ acme: 90, globex: 5 })
  await expect(credits.get('sms')).rejects.toThrow('the scope is empty')
  expect(() => tiercel.counter('blind', { loader: () => 1, writer })).toThrow(
    /\(key, \{ scope \}\).*scope: false/,
  )
  expect(await tiercel.counter('shared', { scope: false, loader: () => 1, writer }).get('sms')).toBe(1)
})

test('bursts of adds and puts are all taken, on default settings', async () => {
  const db = { units: 15_000 }
  const tiercel = await fleet.instance({ redisTimeout: undefined })
  const stock = stockOn(tiercel, db)
  const results = await Promise.all(range(20_000).map((id) => stock.add(1, -1, { id })))
  expect(results.filter(({ ok }) => ok)).toHaveLength(15_000)
  const rows = new Map()
  const drafts = draftsOn(tiercel, rows)
  await Promise.all(range(5000).map((key) => drafts.put(key, key)))
  await drafts.flush()
  expect(rows.size).toBe(5000)
})

test('nothing that counts can be evicted under volatile-lru, and nothing of it is kept for ever', async () => {
  const tiercel = await fleet.instance()
  const stock = stockOn(tiercel, { units: 100 }, { rememberIdsFor: 500 })
  const evict = async () => {
    for (const key of await fleet.client.keys(`${fleet.namespace}:#*`))
      if ((await fleet.client.pttl(key)) > 0) await fleet.client.del(key)
  }
  await stock.add(1, -1, { id: 'order' })
  await tiercel.lock('invoices', async () => {
    await evict()
    expect(await stock.add(1, -1, { id: 'order' })).toEqual({ ok: true, value: 99 })
    await expect((await fleet.instance()).lock('invoices', () => {}, { waitTimeout: 0 })).rejects.toThrow(
      'still taken',
    )
  })
  await sleep(500)
  await stock.flush()
  await evict()
  const left = await fleet.client.keys(`${fleet.namespace}:#*`)
  expect(left.map((key) => key.split(':').at(-1)).sort()).toEqual(['last', 'ledger'])
})

describe('with replicas', () => {
  test('an add and a put wait for them, together', async () => {
    const redis = await started(startReplicated())
    const tiercel = await instance(redis.redis)
    const [stock, drafts] = [stockOn(tiercel, { units: 100 }), draftsOn(tiercel, new Map())]
    const likes = tiercel.counter('likes', { loader: () => 0, writer() {} })
    await Promise.all([stock.add(1, -1), drafts.put(1, 'first')])
    const catchUp = await redis.lag(await redis.primary())
    const settled = []
    const writes = [...range(50).map(() => stock.add(1, -1)), drafts.put(1, 'second')].map((write) =>
      write.finally(() => settled.push(write)),
    )
    expect([await likes.add(1, 1), await stock.get(1)]).toEqual([{ ok: true, value: 1 }, 49])
    await sleep(700)
    expect(settled).toEqual([])
    await catchUp()
    await Promise.all(writes)
    const stats = await (await redis.primary()).client.info('commandstats')
    expect(Number(/cmdstat_wait:calls=(\d+)/.exec(stats)[1])).toBeLessThan(15)
  })

  async function addReplica(primary) {
    const replica = await started(startRedis())
    await replica.client.replicaof(primary.host, primary.port)
    await primary.client.incr('replicas')
    const count = await primary.client.get('replicas')
    await eventually(async () => expect(await replica.client.get('replicas')).toBe(count))
    await eventually(async () =>
      expect(await primary.client.info('replication')).toMatch(`${replica.port},state=online`),
    )
    return replica
  }

  /** It has had one before, since its first would change its identity, which an instance looks into at once. */
  async function primaryWithReplicas(count) {
    const primary = await started(startRedis())
    const replica = await addReplica(primary)
    if (count === 0) await replica.kill()
    return primary
  }

  async function addStalledReplica(primary) {
    const { client } = await addReplica(primary)
    await client.call('CLIENT', 'PAUSE', 60_000, 'WRITE')
    return () => client.call('CLIENT', 'UNPAUSE')
  }

  test.each([
    ['first', 0],
    ['second', 1],
  ])('an add and a put wait for a %s replica that has only just joined', async (_, others) => {
    const primary = await primaryWithReplicas(others)
    const tiercel = await instance(primary.url)
    const [stock, drafts] = [stockOn(tiercel, { units: 100 }), draftsOn(tiercel, new Map())]
    await Promise.all([stock.add(1, -1), drafts.put(1, 'first')])
    const catchUp = await addStalledReplica(primary)
    const writes = [stock.add(1, -1), drafts.put(1, 'second')]
    expect(await Promise.race([...writes, sleep(700, 'waiting')])).toBe('waiting')
    await catchUp()
    await Promise.all(writes)
  })

  test('a flush waits for a replica that has only just joined', async () => {
    const primary = await primaryWithReplicas(0)
    const db = { units: 100 }
    const likes = stockOn(await instance(primary.url), db, { min: undefined })
    await likes.add(1, 1)
    const catchUp = await addStalledReplica(primary)
    await likes.add(1, 1)
    const flushing = likes.flush()
    await sleep(700)
    expect(db.units).toBe(100)
    await catchUp()
    await flushing
    expect(db.units).toBe(102)
  })

  test('a sale through a forced Sentinel failover and a lagging crash sells exactly its stock', {
    timeout: 90_000,
  }, async () => {
    const sentinel = await started(startSentinel())
    const db = { units: 400 }
    const instances = [await instance(sentinel.redis), await instance(sentinel.redis)]
    const stocks = instances.map((tiercel) => stockOn(tiercel, db, { flushEvery: 100 }))
    let [sold, orders, isOver] = [0, 0, false]
    const buyers = stocks.map(async (stock) => {
      for (let id = orders++; ; await sleep(isOver ? 0 : 100)) {
        const result = await stock.add(1, -1, { id }).catch(() => undefined)
        if (result?.ok === false) return
        if (result?.ok) [sold, id] = [sold + 1, orders++]
      }
    })
    await sentinel.failover('forced')
    await sentinel.settled()
    await healthy(...instances)
    await sentinel.lag(await sentinel.primary())
    await sleep(300)
    await sentinel.replacePrimary(await sentinel.primary(), 'crash')
    isOver = true
    await Promise.all(buyers)
    for (const stock of stocks) await stock.flush()
    expect([sold, db.units, instances.flatMap(losses)]).toEqual([400, 0, []])
  })

  test('a write that did not wait and is lost is reported', async () => {
    const redis = await started(startReplicated())
    const tiercel = await instance(redis.redis)
    const likes = stockOn(tiercel, { units: 0 }, { min: undefined })
    await likes.add(1, 1)
    await redis.lag(await redis.primary())
    await likes.add(1, 1)
    await redis.failover('crash')
    await eventually(() => expect(losses(tiercel)).toHaveLength(1))
    expect(await likes.get(1)).toBe(1)
  })
})

describe('when Redis', () => {
  test('is flushed, the loss is reported once, and sequences go on rising from a clock that was ahead', async () => {
    const redis = await started(startRedis())
    const tiercel = await instance(redis.url)
    const sequences = []
    const drafts = draftsOn(tiercel, new Map(), { writer: ([{ sequence }]) => sequences.push(sequence) })
    await drafts.put(1, 'first')
    await redis.client.set((await redis.client.keys('*:last'))[0], (Date.now() + 3_600_000) * 1000)
    await drafts.put(1, 'flushed')
    await drafts.flush()
    await drafts.put(1, 'lost')
    await redis.client.flushall()
    await expect(drafts.flush()).rejects.toThrow(WritesLostError)
    await drafts.put(1, 'later')
    await drafts.flush()
    expect([losses(tiercel).length, sequences[1] > sequences[0]]).toEqual([1, true])
  })

  test('is flushed with nothing pending, no loss is reported', async () => {
    const redis = await started(startRedis())
    const tiercel = await instance(redis.url)
    const drafts = draftsOn(tiercel, new Map())
    await drafts.put(1, 'flushed')
    await drafts.flush()
    await redis.client.flushall()
    await drafts.flush()
    expect(losses(tiercel)).toEqual([])
  })

  /** Leaves a snapshot with 90 units and draft `old` pending, and 10 units and `new` in the source. */
  async function overtakeSnapshot(redis, tiercel) {
    const [db, rows] = [{ units: 100 }, new Map()]
    const [stock, drafts] = [stockOn(tiercel, db), draftsOn(tiercel, rows)]
    await Promise.all([stock.add(1, -10), drafts.put(1, 'old')])
    await redis.client.save()
    await Promise.all([stock.add(1, -80), drafts.put(1, 'new')])
    await Promise.all([stock.flush(), drafts.flush()])
    return { db, rows, stock, drafts }
  }

  test('restarts from a snapshot, its old writes are neither used nor flushed', async () => {
    const redis = await started(startRedis())
    const tiercel = await instance(redis.url)
    const { db, rows, stock, drafts } = await overtakeSnapshot(redis, tiercel)
    await restart(redis, tiercel)
    expect([await stock.add(1, -11), await drafts.get(1)]).toEqual([{ ok: false, value: 10 }, 'new'])
    await Promise.all([stock.flush(), drafts.flush()])
    expect([db.units, rows.get(1), await drafts.setAside(), losses(tiercel)]).toEqual([10, 'new', [], []])
  })

  test('restarts from a snapshot that lacks only the flush, nothing is applied twice', async () => {
    const redis = await started(startRedis())
    const tiercel = await instance(redis.url)
    const [db, rows] = [{ units: 100 }, new Map()]
    const [stock, drafts] = [stockOn(tiercel, db), draftsOn(tiercel, rows)]
    await Promise.all([stock.add(1, -10), drafts.put(1, 'old')])
    await redis.client.save()
    await Promise.all([stock.flush(), drafts.update(1, () => rows.set(1, 'new'))])
    // Back to what the snapshot takes for unchanged.
    db.units += 10
    await restart(redis, tiercel)
    await Promise.all([stock.flush(), drafts.flush()])
    expect([db.units, rows.get(1), losses(tiercel)]).toEqual([100, 'new', []])
  })

  test('restarts from a snapshot, a service that has only read neither vouches for it nor reports a loss', async () => {
    const redis = await started(startRedis())
    const rows = new Map()
    const [editor, reader] = [await instance(redis.url), await instance(redis.url)]
    const drafts = draftsOn(editor, rows)
    await drafts.put(1, 'old')
    await drafts.invalidate(1)
    const read = reader.cache('drafts', { loader: (key) => rows.get(key) })
    expect(await read.get(1)).toBe('old')
    await redis.client.save()
    await drafts.put(1, 'new')
    await editor.close()
    await sleep(1000)
    await restart(redis, reader)
    expect([await read.get(1), losses(reader).map(({ message }) => message)]).toEqual([
      'new',
      [expect.stringContaining('back in time')],
    ])
  })

  test('restarts from a snapshot and no instance is left that knows, they are reported and kept apart', async () => {
    const redis = await started(startRedis())
    const first = await doomed(redis)
    const { db, rows } = await overtakeSnapshot(redis, first)
    first.die()
    await restart(redis)
    const tiercel = await instance(redis.url)
    const [stock, drafts] = [stockOn(tiercel, db), draftsOn(tiercel, rows)]
    expect(await drafts.get(1)).toBe('new')
    for (const each of [stock, drafts]) await expect(each.flush()).rejects.toThrow('gone back in time')
    expect([db.units, rows.get(1)]).toEqual([10, 'new'])
    expect(await drafts.setAside()).toEqual([
      { key: 1, value: 'old', sequence: expect.any(Number), isDoubtful: true },
    ])
    await drafts.put(1, 'again')
    expect(await drafts.setAside()).toEqual([])
  })

  test('restarts with all that it had, pending writes are flushed and a restock is kept', async () => {
    const redis = await started(startRedis())
    const tiercel = await instance(redis.url)
    const [db, rows] = [{ units: 100 }, new Map()]
    const [stock, drafts] = [stockOn(tiercel, db), draftsOn(tiercel, rows)]
    await Promise.all([stock.add(1, -10), drafts.put(1, 'pending')])
    await redis.client.save()
    db.units += 50
    await restart(redis, tiercel)
    await Promise.all([stock.flush(), drafts.flush()])
    expect([db.units, rows.get(1), losses(tiercel)]).toEqual([140, 'pending', []])
  })

  test('restarts from an AOF, pending writes are flushed though no instance is left', async () => {
    const redis = await started(startRedis({ args: ['--appendonly', 'yes'] }))
    const rows = new Map()
    const first = await doomed(redis)
    await draftsOn(first, rows).put(1, 'pending')
    first.die()
    await restart(redis)
    await draftsOn(await instance(redis.url), rows).flush()
    expect(rows.get(1)).toBe('pending')
  })

  test('restarts, a lock stays with its holder, and later ones have higher tokens', async () => {
    const redis = await started(startRedis())
    const [a, b] = [await instance(redis.url), await instance(redis.url)]
    const [held, released] = [gate(), gate()]
    const first = a.lock('invoices', (context) => held.open(context) ?? released.opened, { lease: 3000 })
    const { signal, token } = await held.opened
    await restart(redis, b)
    await expect(b.lock('invoices', () => {}, { waitTimeout: 0, lease: 3000 })).rejects.toThrow('still taken')
    await sleep(5200)
    await expect(b.lock('invoices', () => {}, { waitTimeout: 0, lease: 3000 })).rejects.toThrow('still taken')
    expect(signal.aborted).toBe(false)
    released.open()
    await first
    expect(await b.lock('invoices', (context) => context.token, { lease: 3000 })).toBeGreaterThan(token)
  })

  test('restarts, nobody else gets a lock for a while, though its holder is still away', async () => {
    const redis = await started(startRedis())
    const [a, b] = [await doomed(redis), await instance(redis.url)]
    const held = gate()
    void a.lock('invoices', () => held.open() ?? gate().opened, { lease: 20_000 })
    await held.opened
    a.die()
    await restart(redis, b)
    await expect(b.lock('invoices', () => {}, { waitTimeout: 0, lease: 20_000 })).rejects.toThrow(
      'still taken',
    )
  })

  test('may evict any key, a lock is refused', async () => {
    const redis = await started(
      startRedis({ args: ['--maxmemory', '50mb', '--maxmemory-policy', 'allkeys-lfu'] }),
    )
    await expect((await instance(redis.url)).lock('invoices', () => {})).rejects.toThrow(
      /under allkeys-lfu.*may evict a lock.*noeviction/,
    )
  })
})

test('the lock of a holder that has died is given a time to live by a later one', async () => {
  const { relay, tiercel } = await fleet.relayed()
  const [list, key] = [`{${fleet.namespace}}:locks`, `${fleet.namespace}:#lock:orphan`]
  void tiercel.lock('orphan', () => gate().opened, { lease: 100 })
  await eventually(async () => expect(await fleet.client.zcard(list)).toBe(1))
  relay.cut()
  await sleep(100)
  await fleet.client.zadd(list, 0, (await fleet.client.zrange(list, 0, 0))[0])
  expect(await fleet.client.pttl(key)).toBe(-1)
  await (await fleet.instance()).lock('other', () => {})
  await eventually(async () =>
    expect([(await fleet.client.pttl(key)) > 0, await fleet.client.exists(list)]).toEqual([true, 0]),
  )
})

test("write-through puts are numbered in their order, whatever an instance's clock says", async () => {
  const sequences = []
  const [ahead, behind] = await fleet.caches(2, 'rows', {
    writer: ([{ sequence }]) => sequences.push(sequence),
  })
  const now = vi.spyOn(Date, 'now').mockReturnValue(4e12)
  await ahead.put(1, 'first')
  now.mockRestore()
  await behind.put(1, 'second')
  await ahead.put(1, 'third')
  expect([sequences.toSorted(), new Set(sequences).size, sequences[2] < 4e15]).toEqual([sequences, 3, true])
})

describe('while a write is pending', () => {
  async function services(otherPolicy) {
    const rows = new Map([[1, 'v0']])
    const other = (await fleet.instance()).cache('drafts', {
      loader: (key) => rows.get(key),
      ...otherPolicy?.(rows),
    })
    await other.get(1)
    const { relay, tiercel } = await fleet.relayed()
    const editor = draftsOn(tiercel, rows, { schemaVersion: otherPolicy?.(rows).schemaVersion && 1 })
    await editor.put(1, 'v1')
    return { rows, editor, other, relay }
  }

  test('a service without writeBehind reads it', async () => {
    const { editor, other } = await services()
    await editor.invalidate(1)
    await eventually(() => expect(other.peek(1)).toBeUndefined())
    expect(await other.get(1)).toBe('v1')
  })

  test.each([
    ['update', (other, write) => other.update(1, write)],
    ['put', (other) => other.put(1, 'v2')],
    [
      'invalidateAfter',
      (other, write) => other.tiercel.invalidateAfter((changed) => changed(other, 1).then(write)),
    ],
  ])("such a service's %s is not reverted by it", async (_name, change) => {
    const { rows, editor, other } = await services((rows) => ({
      writer: ([{ value }]) => rows.set(1, value),
    }))
    await change(other, () => rows.set(1, 'v2'))
    await editor.flush()
    expect(rows.get(1)).toBe('v2')
  })

  test('set and a reservation store nothing', async () => {
    const { rows, editor, other } = await services()
    expect([await editor.set(1, 'v2'), await other.set(1, 'v2'), await editor.set(2, 'free')]).toEqual([
      'skipped',
      'skipped',
      'delivered',
    ])
    expect(await (await other.reserve(1)).fill('v0')).toBe(false)
    await editor.flush()
    expect([rows.get(1), await editor.get(1), await other.get(1)]).toEqual(['v1', 'v1', 'v1'])
  })

  test('another schemaVersion neither reads nor flushes it, and says so if nobody else does', async () => {
    const written = []
    const { rows, editor, other, relay } = await services((rows) => ({
      ...{ schemaVersion: 2, loadTimeout: 500, loader: (key) => ({ body: rows.get(key) }) },
      ...{
        writeBehind: { flushEvery: 20 },
        writer: (entries) => written.push(...entries.map(({ value }) => value)),
      },
    }))
    await eventually(() => expect(other.peek(1)).toBeUndefined())
    expect(await other.get(1)).toEqual({ body: 'v1' })
    await editor.put(1, 'stranded')
    relay.cut()
    await Promise.all(range(20).map((key) => other.put(key + 2, 'own')))
    await expect(other.flush()).rejects.toThrow('another schemaVersion')
    await expect(other.get(1)).rejects.toThrow('the schemaVersion that it was put with')
    expect([rows.get(1), written]).toEqual(['v1', range(20).map(() => 'own')])
  })
})
