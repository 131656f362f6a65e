import { startPostgres, startRedis } from '@tiercel/testbed'
import { OverloadError, RedisUnavailableError } from 'tiercel'
import { expect, onTestFinished, test, vi } from 'vitest'
import { child } from './support/child.js'
import { eventually, open, useFleet } from './support/fleet.js'
import { range, table } from './support/source.js'

const fleet = useFleet()

async function behind(writeBehind = {}, policy = {}, tiercel = undefined) {
  const source = table({ 1: 'old' })
  const writer = vi.fn(async (entries) => {
    if (entries.some(({ value }) => value === 'poison')) throw new Error('refused')
    for (const { key, value } of entries) source.set(key, value)
  })
  const full = { loader: source.loader, writer, writeBehind: { flushEvery: '1h', ...writeBehind }, ...policy }
  return { source, writer, cache: (tiercel ?? (await fleet.instance())).cache('likes', full) }
}

test('the writer gets keys as they were given, in bounded batches, with rising sequences', async () => {
  const { cache, writer } = await behind({ maxBatch: 10 })
  const keys = ['42', 2n ** 60n, ['a', 1, new Date(0)], { b: '7' }, ...range(26)]
  for (const _ of range(2)) {
    await Promise.all(keys.map((key) => cache.put(key, 1)))
    await cache.flush()
  }
  const batches = writer.mock.calls.map(([entries]) => entries)
  expect(Math.max(...batches.map(({ length }) => length))).toBe(10)
  expect(batches.flat().map(({ key }) => key)).toEqual(expect.arrayContaining(keys))
  const [first, second] = batches.flat().filter(({ key }) => key === '42')
  expect(second.sequence).toBeGreaterThan(first.sequence)
  expect(await fleet.client.keys(`${fleet.namespace}*:[ps]*`)).toEqual([])
})

test('a put during the flush of its key is not lost', async () => {
  const { cache, source, writer } = await behind()
  await cache.put(1, 'first')
  writer.mockImplementationOnce(() => cache.put(1, 'second'))
  await cache.flush()
  await cache.invalidate(1)
  expect(await cache.get(1)).toBe('second')
  await cache.flush()
  expect(source.rows.get('1')).toBe('second')
})

test('update flushes its key first', async () => {
  const { cache, source } = await behind()
  await cache.put(1, 'put')
  await cache.update(1, () => source.set(1, `${source.rows.get('1')}, updated`))
  await cache.flush()
  expect(await cache.get(1)).toBe('put, updated')
})

test('a write that keeps being refused is set aside, blocks no other, and can be retried', async () => {
  const { cache, source, writer } = await behind({ flushEvery: 10 })
  await Promise.all(range(100).map((key) => cache.put(key, key === 13 ? 'poison' : 'good')))
  await eventually(async () => expect(await cache.setAside()).toMatchObject([{ key: 13, value: 'poison' }]))
  expect([...source.rows.values()]).toEqual(range(99).map(() => 'good'))
  await expect(cache.flush()).rejects.toThrow(/still pending: refused/)
  await cache.clear()
  expect([await cache.get(13), cache.stats().writeBehind.setAside]).toEqual(['poison', 1])
  writer.mockImplementation(([{ key, value }]) => source.set(key, value))
  await cache.flush()
  expect([source.rows.get('13'), await cache.setAside()]).toEqual(['poison', []])
})

test('a source that is down is not met with a call for each write', async () => {
  const { cache, writer } = await behind()
  await Promise.all(range(400).map((key) => cache.put(key, 'poison')))
  await expect(cache.flush()).rejects.toThrow('refused')
  expect(writer).toHaveBeenCalledTimes(4)
  expect(cache.stats().writeBehind).toMatchObject({ pending: 400, setAside: 0 })
})

test('a full queue makes a put wait, and then refuses it', async () => {
  const { cache, writer, source } = await behind({ maxPending: 8 }, { loadTimeout: 1500 })
  await Promise.all(range(20).map((key) => cache.put(key, 'good')))
  await cache.flush()
  expect(source.rows.size).toBe(20)
  writer.mockRejectedValue(new Error('down'))
  const results = await Promise.allSettled(range(20).map((key) => cache.put(key, 'good')))
  expect(results.filter(({ reason }) => reason instanceof OverloadError)).toHaveLength(12)
})

test('with Redis away, reads and writes fail rather than use the older row', async () => {
  const { relay, tiercel } = await fleet.relayed()
  const { cache } = await behind({}, { maxSize: 0 }, tiercel)
  await cache.put(1, 'new')
  relay.cut()
  await expect(cache.get(1)).rejects.toThrow(RedisUnavailableError)
  await expect(cache.put(1, 'newer')).rejects.toThrow(RedisUnavailableError)
})

test('a put that timed out cannot land on top of a later one', async () => {
  const { relay, tiercel } = await fleet.relayed({ redisTimeout: 300 })
  const [late, other] = [await behind({}, {}, tiercel), await behind()]
  await late.cache.put(1, 'first')
  relay.commands.hold('requests', { from: 'given up' })
  await expect(late.cache.put(1, 'given up')).rejects.toThrow(RedisUnavailableError)
  await other.cache.put(1, 'later')
  relay.release()
  await eventually(() => expect(tiercel.health()).toMatchObject({ status: 'ok', outbox: { size: 0 } }))
  expect(await other.cache.get(1)).toBe('later')
})

test('an allkeys policy is refused', async () => {
  const redis = await startRedis({ args: ['--maxmemory-policy', 'allkeys-lru'] })
  onTestFinished(() => redis.kill())
  const { cache } = await behind({}, {}, await fleet.instance({ redis: redis.url }))
  await expect(cache.put(1, 'new')).rejects.toThrow(/under allkeys-lru.*noeviction/)
})

test('close flushes, and without Redis a put writes through', async () => {
  const tiercel = await fleet.instance()
  const [shared, solo] = [await behind({}, {}, tiercel), await behind({}, {}, open({ redis: false }))]
  for (const { cache } of [shared, solo]) await cache.put(1, 'new')
  await tiercel.close()
  expect([shared.source.rows.get('1'), solo.source.rows.get('1')]).toEqual(['new', 'new'])
})

test('close waits for a flush that is under way', async () => {
  const { cache, writer, source } = await behind({ flushEvery: 10 })
  const closing = new Promise((resolve) => {
    writer.mockImplementationOnce(async ([{ key, value }]) => {
      resolve(cache.tiercel.close())
      await new Promise((wake) => setTimeout(wake, 100))
      source.set(key, value)
    })
  })
  await cache.put(1, 'new')
  await closing
  expect([source.rows.get('1'), await fleet.client.keys(`${fleet.namespace}*:pending`)]).toEqual(['new', []])
})

test('a write stored in format 1 is flushed, and one of an unknown format is kept', async () => {
  const prefix = `${fleet.namespace}:#behind:{likes/2}`
  const stored = Buffer.from('014318de76816d8000730092c0a66b6574746c65', 'hex')
  await fleet.client.hset(
    `${prefix}:pending`,
    '1',
    stored,
    'later',
    Buffer.concat([Buffer.of(2), stored.subarray(1)]),
  )
  for (const id of ['1', 'later']) await fleet.client.xadd(`${prefix}:stream`, '*', 'id', id)
  const { cache, writer } = await behind()
  await expect(cache.flush()).rejects.toThrow(/format 2/)
  expect(writer.mock.calls).toEqual([[[{ key: '1', value: 'kettle', sequence: 1_750_000_000_000_000 }]]])
  expect(await fleet.client.hkeys(`${prefix}:pending`)).toEqual(['later'])
})

test('100,000 puts reach PostgreSQL, though workers are killed and it is stopped', {
  timeout: 300_000,
}, async () => {
  const postgres = await startPostgres({ args: ['-c', 'log_statement=none'] })
  onTestFinished(() => postgres.kill())
  await postgres.query(
    'create table likes (id int primary key, n int, sequence bigint); create table statements (n int)',
  )
  const input = { redis: fleet.deployment.redis, namespace: fleet.namespace, url: postgres.url }
  const worker = () =>
    child(
      `import pg from 'pg'
      const pool = new pg.Pool({ connectionString: input.url }).on('error', () => {})
      const sql = \`with counted as (insert into statements values (1))
        insert into likes select * from unnest($1::int[], $2::int[], $3::bigint[])
        on conflict (id) do update set n = excluded.n, sequence = excluded.sequence where likes.sequence < excluded.sequence\`
      const writer = async (entries) => {
        process.send('writing')
        await pool.query(sql, ['key', 'value', 'sequence'].map((field) => entries.map((entry) => entry[field])))
      }
      const logger = { info() {}, warn() {}, error() {} }
      createTiercel({ redis: input.redis, namespace: input.namespace, logger }).cache('likes', { writer, writeBehind: { flushEvery: 200 } })`,
      input,
    )
  const killInFlush = async (victim) => {
    await victim.message()
    victim.process.kill('SIGKILL')
  }
  const { cache } = await behind()
  const faults = [killInFlush(worker())]
  for (const round of range(100)) {
    await Promise.all(range(1000).map((key) => cache.put(key, round)))
    if (round === 30) faults.push(killInFlush(worker()))
    if (round === 60) await postgres.stop()
    if (round === 60) worker()
    if (round === 90) await postgres.restart()
  }
  await Promise.all(faults)
  await eventually(
    async () =>
      expect(await postgres.query('select n, count(*)::int from likes group by n')).toEqual([
        { n: 99, count: 1000 },
      ]),
    60_000,
  )
  expect((await postgres.query('select 1 from statements')).length).toBeLessThan(100_000 / 20)
})

test('four processes racing 10,000 purchases sell exactly 100, with lost replies retried', {
  timeout: 180_000,
}, async () => {
  const relay = await fleet.deployment.relay()
  onTestFinished(() => relay.stop())
  const buyers = range(4).map((buyer) =>
    child(
      `const tiercel = createTiercel({ ...input, logger: { info() {}, warn() {}, error() {} } })
      const stock = tiercel.counter('stock', { min: 0, loader: () => 100, writer() {}, flushEvery: '1h' })
      const tally = { sold: 0, retried: 0 }
      const buy = (id) => stock.add('kettle', -1, { id }).catch(async () => {
        tally.retried++
        await new Promise((resolve) => setTimeout(resolve, 20))
        return buy(id)
      })
      await tiercel.ready()
      await stock.get('kettle')
      await new Promise((resolve) => process.once('message', resolve).send('ready'))
      for (let n = 0; n < 2500; n += 50) {
        for (const { ok } of await Promise.all(Array.from({ length: 50 }, (_, i) => buy('${buyer}/' + (n + i))))) tally.sold += ok
      }
      console.log(JSON.stringify(tally))
      process.exit()`,
      { redis: relay.redis, namespace: fleet.namespace },
    ),
  )
  await Promise.all(buyers.map((buyer) => buyer.message()))
  relay.commands.hold('replies')
  for (const buyer of buyers) buyer.process.send('go')
  await relay.commands.held('refused')
  relay.reset()
  relay.restore()
  const tallies = await Promise.all(buyers.map((buyer) => buyer.result()))
  expect(tallies.reduce((sum, { sold }) => sum + sold, 0)).toBe(100)
  expect(tallies.some(({ retried }) => retried > 0)).toBe(true)
})

test('a slow load cannot reset a counter that was changed, flushed and evicted meanwhile', async () => {
  const source = table({ kettle: 10 })
  const options = { loader: source.loader, writer: ([{ key, value }]) => source.set(key, value) }
  const [a, b] = [
    (await fleet.instance()).counter('stock', options),
    (await fleet.instance()).counter('stock', options),
  ]
  const hold = source.hold()
  const slow = a.add('kettle', -1)
  await hold.read
  await b.add('kettle', -5)
  await b.flush()
  await fleet.client.del(await fleet.client.keys(`${fleet.namespace}*:value:kettle`))
  hold.release()
  expect(await slow).toEqual({ ok: true, value: 4 })
})

test.each([
  ['with Redis', () => fleet.instance()],
  ['without Redis', () => open({ redis: false })],
])('%s, a counter checks its numbers and keeps its floor', async (_name, instance) => {
  const source = table({ digits: '7', big: Number.MAX_SAFE_INTEGER, half: 0.5 })
  const writer = (entries) => entries.map(({ key, value }) => source.set(key, value))
  const counter = (await instance()).counter('stock', { min: 0, loader: source.loader, writer })
  expect(await counter.getMany(['digits', 'none', 'big'])).toEqual([7, 0, Number.MAX_SAFE_INTEGER])
  const results = await Promise.all(
    [-5, -5, -5].map((delta, n) => counter.add('digits', delta, { id: n % 2 })),
  )
  expect(results).toEqual([
    { ok: true, value: 2 },
    { ok: false, value: 2 },
    { ok: true, value: 2 },
  ])
  await expect(counter.add('big', 1)).rejects.toThrow(RangeError)
  await expect(counter.add('digits', 0.5)).rejects.toThrow(/delta must be a whole number/)
  await expect(counter.get('half')).rejects.toThrow(/the result of loader/)
})
