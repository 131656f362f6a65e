import { subscribe, unsubscribe } from 'node:diagnostics_channel'
import { setTimeout as sleep } from 'node:timers/promises'
import { describe, expect, onTestFinished, test } from 'vitest'
import { eventually, useFleet } from './support/fleet.js'
import { gate, manualClock, range, table } from './support/source.js'

const fleet = useFleet('standalone', { defaults: { doubleDelete: 0 } })

/** The requests that the test's instances send from now on, without their heartbeats and probes. */
function requests({ namespace } = fleet) {
  const sent = []
  const note = (trace) =>
    trace.namespace === namespace &&
    !/beat|info|time|attend|renew/.test(trace.operation) &&
    sent.push(trace.operation)
  subscribe('tracing:tiercel:redis:start', note)
  onTestFinished(() => unsubscribe('tracing:tiercel:redis:start', note))
  return sent
}

/** `a` is 6 ms from Redis and has had a miss, and `b` is near. */
async function farAndNear(policy, options) {
  const relay = await fleet.deployment.relay()
  onTestFinished(() => relay[Symbol.asyncDispose]())
  relay.delay(3)
  const a = (await fleet.instance({ redis: relay.redis, ...options })).cache('rows', policy)
  const [b] = await fleet.caches(1, 'rows', policy)
  await a.get('first')
  await a.get('first')
  return { relay, a, b }
}

describe('a miss, far from Redis', () => {
  test('waits for its claim alone, and the next read is a local hit', async () => {
    const source = table({ 1: 'row' })
    const { relay, a } = await farAndNear({ loader: source.loader })
    const sent = requests()
    const held = source.hold()
    const read = a.get(1)
    await held.read
    relay.commands.hold('replies')
    held.release()
    expect([await read, a.peek(1), sent]).toEqual(['row', 'row', ['claim', 'fill']])
    const next = a.getEntry(1)
    relay.release()
    expect([(await next).tier, a.stats().localHits, source.loads]).toEqual(['local', 2, 2])
  })

  /** `a` has loaded a row that `b` has replaced meanwhile, and has not heard of that. */
  async function overtaken() {
    const source = table({ 1: 'old' })
    const { relay, a, b } = await farAndNear({ loader: source.loader })
    const held = source.hold()
    const read = a.get(1)
    await held.read
    relay.subscriber.hold()
    source.set(1, 'new')
    await b.invalidate(1)
    held.release()
    return { a, read }
  }

  test('gives no later read a value that Redis refuses', async () => {
    const { a, read } = await overtaken()
    expect([await read, await a.get(1), a.stats().rejectedFills]).toEqual(['old', 'new', 1])
  })

  test('lets no loader peek at a value that Redis refuses', async () => {
    const source = table({ 1: { version: 1 } })
    const { relay, a } = await farAndNear({ loader: source.loader, version: (row) => row.version })
    const begun = gate()
    const filled = gate()
    const pages = a.tiercel.cache('pages', {
      async loader() {
        begun.open()
        await filled.opened
        return a.peek(1) ?? a.get(1)
      },
    })
    await a.invalidate(1, { version: 2 })
    const page = pages.get(1)
    await begun.opened
    await a.get(1)
    relay.commands.hold('replies')
    source.set(1, { version: 2 })
    filled.open()
    await sleep(1)
    relay.release()
    expect([await page, await pages.get(1)]).toEqual([{ version: 2 }, { version: 2 }])
  })

  test('keeps a later read waiting for one timeout, and no second', async () => {
    const source = table({ 1: 'row' })
    const policy = { loader: source.loader, maxStaleness: 250 }
    const { relay, a } = await farAndNear(policy, { redisTimeout: 400 })
    const held = source.hold()
    const read = a.get(1)
    await held.read
    relay.commands.hold('replies')
    held.release()
    await read
    const sent = requests()
    expect([await a.get(1), source.loads, sent]).toEqual(['row', 2, []])
  })

  test('answers a later read that began before its instance closed', async () => {
    const { a } = await farAndNear({ loader: table({ 1: 'row' }).loader })
    await a.get(1)
    const [value] = await Promise.all([a.get(1), a.tiercel.close()])
    expect(value).toBe('row')
  })

  test('gives a later read no refused value while its instance closes', async () => {
    const { a, read } = await overtaken()
    await read
    const [later] = await Promise.allSettled([a.get(1), a.tiercel.close()])
    expect(later).toMatchObject({ reason: { name: 'ClosedError' } })
  })

  test('is a plain read again once most are hits', async () => {
    const { a, b } = await farAndNear({ batchLoader: (ids) => new Map(ids.map((id) => [id, id])) })
    await b.getMany(range(301))
    await a.getMany(range(300))
    const sent = requests()
    expect([await a.get(300), sent]).toEqual([300, ['mget']])
  })
})

describe('a set', () => {
  test('is one request, and is read by all', async () => {
    const { a, b } = await farAndNear({ version: (row) => row.version })
    await b.clear()
    const sent = requests()
    expect([await a.set(1, { version: 2 }), await a.set(1, { version: 1 }), sent.includes('fill')]).toEqual([
      'delivered',
      'skipped',
      false,
    ])
    expect(await b.getEntry(1)).toMatchObject({ value: { version: 2 }, tier: 'redis' })
  })

  test('outlasts a clear that its instance has not heard of', async () => {
    const { relay, a, b } = await farAndNear({})
    relay.subscriber.hold()
    await b.clear()
    await a.set(1, 'row')
    expect(await b.get(1)).toBe('row')
  })

  test.each([
    ['has timed out', () => {}],
    ['has lost its connection', (relay) => relay.commands.closeClients()],
  ])('that %s stores nothing when it lands after a later write', async (_how, fail) => {
    const { relay, a, b } = await farAndNear({}, { redisTimeout: 300 })
    await a.set(0, 'row')
    relay.commands.hold('requests')
    const setting = a.set(1, 'early')
    await relay.commands.held('early')
    fail(relay)
    expect(await setting).toBe('queued')
    await a.tiercel.close({ timeout: 0 })
    await b.set(1, 'later')
    relay.release()
    await eventually(() => expect(b.stats().invalidationsReceived).toBeGreaterThan(1))
    expect(await b.get(1)).not.toBe('early')
  })

  test("that has lost its connection does not overtake its instance's next write", async () => {
    const { relay, tiercel } = await fleet.relayed()
    const rows = tiercel.cache('rows')
    await rows.set(0, 'row')
    relay.commands.hold('requests', { from: 'early' })
    const setting = rows.set(1, 'early')
    await relay.commands.held('early')
    relay.commands.closeClients()
    await eventually(() => expect(tiercel.errors).not.toEqual([]))
    await rows.invalidate(1)
    relay.release()
    await sleep(10)
    expect(await rows.get(1)).toBeUndefined()
    await setting
  })

  test('stores nothing late when the clocks have drifted since they were compared', async () => {
    let drift = 0
    const clock = { now: () => performance.now() + drift }
    const { relay, a, b } = await farAndNear({}, { redisTimeout: 300, clock })
    await a.set(0, 'row')
    relay.commands.hold('requests')
    drift = 60_000
    const setting = a.set(1, 'early')
    await relay.commands.held('"keys":[1]')
    relay.commands.closeClients()
    expect(await setting).toBe('queued')
    await a.tiercel.close({ timeout: 0 })
    await b.set(1, 'later')
    relay.release()
    await eventually(() => expect(b.stats().invalidationsReceived).toBeGreaterThan(1))
    expect(await b.get(1)).not.toBe('early')
  })

  test('keeps no local copy of a value whose replacement it heard of before its reply', async () => {
    const { relay, a, b } = await farAndNear({})
    relay.commands.hold('replies')
    const setting = a.set(1, 'early')
    await eventually(async () => expect(await b.get(1)).toBe('early'))
    await b.set(1, 'later')
    await eventually(() => expect(a.stats().invalidationsReceived).toBe(1))
    relay.release()
    expect([await setting, await a.get(1)]).toEqual(['delivered', 'later'])
  })
})

test('requests that fail at once leave the event loop free to reconnect', async () => {
  const { relay, tiercel } = await fleet.relayed({ redisTimeout: 50 })
  const rows = tiercel.cache('rows')
  await rows.set(1, 'row')
  relay.cut()
  await eventually(async () => expect(await rows.invalidate(2)).toBe('queued'))
  await sleep(100)
  let longest = 0
  let run = 0
  const timer = setInterval(() => (run = 0), 1)
  for (let calls = 0; calls < 20_000; calls++) {
    await rows.getIfPresent(3)
    longest = Math.max(longest, ++run)
  }
  clearInterval(timer)
  expect(longest).toBeLessThan(5000)
})

describe('a Redis hit with tags or dependencies', () => {
  async function site() {
    const source = table({ 1: 'old', 2: 'other' })
    const { relay, tiercel } = await fleet.relayed()
    const [near, far] = [await fleet.instance(), tiercel].map((instance) => {
      const rows = instance.cache('rows', {
        loader: source.loader,
        tags: (_row, id) => [`row ${id}`],
        maxSize: 0,
      })
      return {
        instance,
        rows,
        flags: instance.cache('flags'),
        pages: instance.cache('pages', { loader: (id) => rows.get(id), maxSize: 0 }),
      }
    })
    await far.pages.get(0)
    await near.pages.get(0)
    /** Resolves once `far` has heard all that `near` has broadcast. */
    const heard = async () => {
      await near.flags.invalidate(0)
      await eventually(() =>
        expect(far.flags.stats().invalidationsReceived).toBe(near.flags.stats().invalidationsSent),
      )
    }
    await near.rows.invalidate(0)
    await heard()
    await far.pages.get(1)
    return { source, relay, near, far, heard }
  }

  test('is one request while other tags and rows are invalidated', async () => {
    const { near, far, heard } = await site()
    await Promise.all([near.rows.invalidate(2), near.instance.invalidateTag('row 2')])
    await heard()
    const sent = requests()
    expect([await far.rows.get(1), await far.pages.get(1), sent.length]).toEqual(['old', 'old', 2])
  })

  const WRITES = [
    ['row', ({ rows }) => rows.invalidate(1)],
    ['tag', ({ instance }) => instance.invalidateTag('row 1')],
    ['cache', ({ rows }) => rows.clear()],
  ]

  test.each(WRITES)("ends with its %s, by its own instance's write or another's", async (_what, write) => {
    const { source, relay, near, far, heard } = await site()
    source.set(1, 'theirs')
    await write(near)
    await heard()
    expect(await far.pages.get(1)).toBe('theirs')
    relay.subscriber.hold()
    source.set(1, 'ours')
    await write(far)
    expect(await far.pages.get(1)).toBe('ours')
  })

  test.each(WRITES)('asks Redis about its %s when the message was lost', async (_what, write) => {
    const { source, relay, near, far } = await site()
    relay.subscriber.cut()
    source.set(1, 'new')
    await write(near)
    relay.restore()
    await eventually(() => expect(far.instance.lines.join()).toContain('may have missed'))
    expect(await far.pages.get(1)).toBe('new')
  })

  test('ends with a row that a writer with another addressing wrote while it was first built', async () => {
    const source = table({ 1: 'old' })
    const { relay, tiercel: builder } = await fleet.relayed()
    const writer = await fleet.instance()
    const rows = writer.cache('rows', { loader: source.loader })
    await writer.cache('lists', { loader: (id) => rows.get(id), expireAfterWrite: 500 }).get(0)
    // By then, Redis has forgotten that anything is built from the rows.
    await sleep(1200)
    const hashed = builder.cache('rows', { loader: source.loader, hashKeys: true, maxStaleness: '1m' })
    await hashed.get(1)
    const built = table()
    const held = built.hold()
    const loader = async (id) => (await Promise.all([hashed.get(id), built.loader(id)]))[0]
    const page = builder.cache('pages', { loader }).get(1)
    await held.read
    relay.subscriber.hold()
    source.set(1, 'new')
    await rows.invalidate(1)
    held.release()
    await page
    expect(await writer.cache('pages', { loader: (id) => rows.get(id) }).get(1)).toBe('new')
  })

  test('is trusted locally no longer than the bus was heard', async () => {
    const source = table({ 1: 'old' })
    const clock = manualClock()
    const policy = { loader: source.loader, tags: () => ['all'], expireAfterWrite: '1h' }
    const [near] = await fleet.caches(1, 'rows', policy)
    const { relay, tiercel } = await fleet.relayed({ clock })
    const far = tiercel.cache('rows', policy)
    await far.get(0)
    await near.get(1)
    relay.subscriber.hold()
    source.set(1, 'new')
    await near.tiercel.invalidateTag('all')
    clock.advance(900)
    await far.getIfPresent(2)
    await far.get(1)
    clock.advance(200)
    expect(await far.get(1)).toBe('new')
  })

  test('asks Redis once the bus has been silent for maxStaleness', async () => {
    const { source, relay, near, far } = await site()
    relay.subscriber.silence()
    source.set(1, 'new')
    await near.rows.invalidate(1)
    await sleep(1050)
    expect(await far.pages.get(1)).toBe('new')
  })
})

describe.each(['standalone', 'cluster'])("a reader who waits for another's load, on %s", (topology) => {
  const own = useFleet(topology)

  test.each([
    ['its value', (held) => held.release(), 'redis'],
    ['its failure', (held) => held.fail(new Error('down')), 'source'],
  ])('is woken by %s, and does not poll', async (_what, end, tier) => {
    const source = table({ 1: 'row' })
    const [holder, waiter] = await own.caches(2, 'rows', { loader: source.loader })
    await waiter.getIfPresent(0)
    const held = source.hold()
    const loading = holder.get(1).catch(() => {})
    await held.read
    const sent = requests(own)
    const began = performance.now()
    const waiting = waiter.getEntry(1)
    await sleep(100)
    end(held)
    expect((await waiting).tier).toBe(tier)
    await loading
    // It also looks four times a second, in case the holder has died.
    const looks = Math.floor((performance.now() - began) / 250)
    const isHandedOver = tier === 'redis' && topology === 'standalone'
    expect(sent.filter((name) => name === 'claim').length).toBeLessThanOrEqual((isHandedOver ? 1 : 2) + looks)
    expect(sent.filter((name) => name === 'tell' || name === 'wake')).toHaveLength(2)
  })
})

describe('an entry that is handed over', () => {
  /** `far` is about to wait for a load of `near`'s. */
  async function waiting() {
    const source = table({ 1: 'old' })
    const policy = { loader: source.loader, maxStaleness: '1m' }
    const [near, far] = await Promise.all(
      range(2).map(async () => {
        const { relay, tiercel } = await fleet.relayed()
        return Object.assign(tiercel.cache('rows', policy), { relay })
      }),
    )
    const held = source.hold()
    const loading = near.get(1)
    await held.read
    const sent = requests()
    const read = far.get(1)
    await eventually(() => expect(sent).toContain('tell'))
    await sleep(20)
    return { source, near, far, held, loading, read }
  }

  test('cannot be read by one who only listens to the channels', async () => {
    const listener = fleet.client.duplicate()
    onTestFinished(() => listener.disconnect())
    const heard = []
    listener.on('pmessage', (_pattern, channel, message) => heard.push(`${channel} ${message}`))
    await listener.psubscribe('*')
    const { held, read } = await waiting()
    const record = await fleet.client.getBuffer(`${fleet.namespace}:rows:1`)
    const sent = requests()
    held.release()
    expect([await read, sent]).toEqual(['old', ['fill', 'wake']])
    const wake = await eventually(() => JSON.parse(/\{"serial.*"entries".*/.exec(heard.join('\n'))[0]))
    expect(Buffer.from(wake.entries[0], 'base64').includes('old')).toBe(false)
    expect(heard.join()).not.toContain(record.toString('latin1', 5, 15))
  })

  test('is not one that Redis has refused', async () => {
    const { source, near, far, held, read } = await waiting()
    near.relay.subscriber.hold()
    source.set(1, 'new')
    await far.invalidate(1)
    held.release()
    expect(await read).toBe('new')
  })

  test('is not taken by a reader who waits for a later lease', async () => {
    const { source, near, far, held, loading } = await waiting()
    far.relay.subscriber.hold()
    held.release()
    await loading
    source.set(1, 'new')
    await far.invalidate(1)
    await eventually(() => expect(near.peek(1)).toBeUndefined())
    const second = source.hold()
    void near.get(1)
    await second.read
    const sent = requests()
    const read = far.get(1)
    await eventually(() => expect(sent).toContain('tell'))
    far.relay.release()
    await sleep(20)
    second.release()
    expect(await read).toBe('new')
  })
})
