import { bloomFilter } from 'tiercel'
import { describe, expect, test } from 'vitest'
import { failoverStage, healthy, outcomes } from './support/failover.js'
import { eventually } from './support/fleet.js'
import { gate, manualClock, range } from './support/source.js'

/** A reader, and a writer that is a member of the roll, while the replica has stopped following. */
async function lagging(options) {
  const stage = await failoverStage()
  const [reader, writer] = [await stage.instance(options), await stage.instance(options)]
  await stage.warm(reader)
  expect(await writer.rows.invalidate('other')).toBe('delivered')
  await stage.lag()
  return { stage, reader, writer, source: stage.source }
}

/** The same, after a crash that has lost the invalidation of key 1. Neither instance has reached the new primary. */
async function crashed(options) {
  const parts = await lagging(options)
  parts.source.set(1, 'new')
  expect(await parts.writer.rows.invalidate(1)).toBe('delivered')
  await parts.stage.crash(parts.reader, parts.writer)
  return parts
}

describe('what a failover has lost is sent again, and the rest stays warm', () => {
  test.each([
    ['an invalidation', ({ rows }) => rows.invalidate(1)],
    ['an update', ({ rows }) => rows.update(1, () => {})],
    ['a set', ({ rows }) => rows.set(1, 'new')],
    ['a refresh', ({ rows }) => rows.refresh(1)],
    ['a tag', (writer) => writer.invalidateTag('1')],
  ])('%s', async (_name, write) => {
    const { stage, reader, writer, source } = await lagging({
      policy: { tags: (_row, key) => [String(key)] },
    })
    source.set(1, 'new')
    await write(writer)
    await stage.crash(reader, writer)
    await stage.arrive(reader, writer)
    expect([await reader.rows.get(1), await writer.rows.get(1)]).toEqual(['new', 'new'])
    expect(await stage.isWarm(reader)).toBe(true)
    expect(outcomes(writer)).toEqual([
      expect.stringMatching(/stayed warm, and [1-3] changes were sent again/),
    ])
  })

  test('a clear, which leaves other caches alone', async () => {
    const { stage, reader, writer, source } = await lagging()
    source.set(1, 'new')
    await writer.rows.clear()
    await stage.crash(reader, writer)
    await stage.arrive(reader, writer)
    expect([await reader.rows.get(1), outcomes(reader)]).toEqual([
      'new',
      [expect.stringContaining('stayed warm')],
    ])
  })

  test('a marker, whose writer then dies after its commit', async () => {
    const { stage, reader, writer, source } = await lagging()
    const marked = gate()
    void writer.rows.update(1, () => marked.open(source.set(1, 'new')) ?? gate().opened)
    await marked.opened
    await stage.crash(reader, writer)
    await stage.arrive(reader, writer)
    writer.relay.cut()
    expect([await reader.rows.get(1), await stage.isWarm(reader)]).toEqual(['new', true])
  })

  test("a version's floor", async () => {
    const { stage, reader, writer, source } = await lagging({
      policy: { version: (row) => (row === 'old' ? 1 : 2) },
    })
    await writer.rows.invalidate(1, { version: 2 })
    await stage.crash(reader, writer)
    await stage.arrive(reader, writer)
    await reader.rows.get(1)
    source.set(1, 'new')
    expect(await reader.rows.get(1)).toBe('new')
  })

  test('the removal of a lease, so that its load cannot fill the new primary', async () => {
    const stage = await failoverStage()
    const { source } = stage
    const [reader, writer] = [await stage.instance(), await stage.instance()]
    await writer.rows.invalidate('other')
    const hold = source.hold()
    const slow = reader.rows.get(1)
    await hold.read
    await stage.lag()
    reader.relay.subscriber.hold()
    source.set(1, 'new')
    await writer.rows.invalidate(1)
    await stage.crash(reader, writer)
    await stage.arrive(reader, writer)
    hold.release()
    expect([await slow, await writer.rows.get(1)]).toEqual(['old', 'new'])
  })

  test('the changes of an instance whose very join was lost', async () => {
    const stage = await failoverStage()
    const [reader, writer] = [await stage.instance(), await stage.instance()]
    await stage.warm(reader)
    await stage.detach()
    stage.source.set(1, 'new')
    await writer.rows.invalidate(1)
    await stage.crash(reader, writer)
    await stage.arrive(reader, writer)
    expect([await reader.rows.get(1), await stage.isWarm(reader)]).toEqual(['new', true])
  })

  test('what a deposed primary has confirmed after the call had ended', async () => {
    const stage = await failoverStage()
    const [reader, writer] = [await stage.instance(), await stage.instance()]
    await stage.warm(reader)
    await stage.detach()
    await stage.depose()
    await stage.arrive(reader)
    stage.source.set(1, 'new')
    expect(await writer.rows.invalidate(1)).toBe('delivered')
    await stage.arrive(writer)
    expect([await writer.rows.get(1), await reader.rows.get(1)]).toEqual(['new', 'new'])
    expect(await stage.isWarm(reader)).toBe(true)
  })

  test('twice, if a second failover loses the re-sends', async () => {
    const stage = await failoverStage()
    const [reader, writer, slow] = [await stage.instance(), await stage.instance(), await stage.instance()]
    await stage.warm(reader)
    for (const { rows } of [writer, slow]) await rows.invalidate('other')
    await stage.lag()
    stage.source.set(1, 'new')
    await writer.rows.invalidate(1)
    await stage.crash(reader, writer, slow)
    await stage.lag()
    writer.follow()
    await eventually(async () => expect(await stage.primary.client.exists('shop:rows:1')).toBe(0))
    await stage.crash(writer)
    await stage.arrive(reader, writer, slow)
    expect([await reader.rows.get(1), await stage.isWarm(reader)]).toEqual(['new', true])
  })
})

describe('during a roll call', () => {
  test('a second failover during a call starts it afresh, and whoever had answered answers again', async () => {
    const stage = await failoverStage()
    const [writer, slow] = [await stage.instance(), await stage.instance()]
    await stage.warm(writer)
    for (const { rows } of [writer, slow]) await rows.invalidate('other')
    await stage.lag()
    await stage.crash(writer, slow)
    writer.follow()
    await eventually(() => expect(writer.health().cause).toMatch(/waits for the other instances/))
    await stage.lag()
    await stage.crash(writer)
    await stage.arrive(writer, slow)
    expect(await stage.isWarm(writer)).toBe(true)
  })

  test('nothing is read from Redis, even by an instance that has just started', async () => {
    const { stage, reader, writer } = await crashed({ redisTimeout: 100 })
    reader.follow()
    await stage.called()
    const newborn = await stage.instance({ isReady: false, redisTimeout: 100 })
    expect([await reader.rows.get(1), await newborn.rows.get(1)]).toEqual(['new', 'new'])
    expect(newborn.health().cause).toMatch(/waits for the other instances/)
    await stage.arrive(writer)
    await healthy(newborn)
    expect(await stage.isWarm(newborn)).toBe(true)
  })

  test('a write is queued, and nobody joins', async () => {
    const { stage, reader, writer } = await crashed({ redisTimeout: 100 })
    reader.follow()
    await stage.called()
    const joins = await stage.primary.client.hget('{shop}:roll', 'joins')
    expect(await reader.rows.invalidate(2)).toBe('queued')
    expect(await stage.primary.client.hget('{shop}:roll', 'joins')).toBe(joins)
    await stage.arrive(writer)
    await healthy(reader)
  })

  test('a member has not answered until its re-sends have landed', async () => {
    const { stage, reader, writer } = await crashed()
    await stage.primary.client.acl('SETUSER', 'default', 'resetkeys', '~{shop}:*')
    for (const { follow } of [reader, writer]) follow()
    await eventually(() => expect(outcomes(reader)).toEqual([expect.stringContaining('did not answer')]))
  })

  test('a member that closes cannot leave', async () => {
    const { stage, reader, writer } = await crashed({ redisTimeout: 200 })
    writer.follow()
    writer.relay.commands.hold('requests', { from: 'shop:rows:1' })
    await writer.relay.held('shop:rows:1')
    await writer.close({ timeout: 0 })
    await stage.arrive(reader)
    expect([await reader.rows.get(1), await stage.isWarm(reader)]).toEqual(['new', false])
  })
})

describe('Redis is emptied, once, when', () => {
  async function expectEmptied(stage, reader, reason) {
    expect([await reader.rows.get(1), await stage.isWarm(reader)]).toEqual(['new', false])
    expect(outcomes(reader).at(-1)).toMatch(reason)
  }

  /** A writer has come and gone behind the replica's back. Only `witness` was listening. */
  async function witnessed() {
    const stage = await failoverStage()
    const [deaf, witness, writer] = [await stage.instance(), await stage.instance(), await stage.instance()]
    await stage.warm(deaf)
    await stage.detach()
    deaf.relay.cut()
    stage.source.set(1, 'new')
    await writer.rows.invalidate(1)
    await writer.close()
    return { stage, deaf, witness }
  }

  test('a member does not answer, and not again when it comes back', async () => {
    const { stage, reader, writer } = await crashed()
    await stage.arrive(reader)
    await expectEmptied(stage, reader, /emptied, because an instance that had written did not answer/)
    await stage.arrive(writer)
    expect([await writer.rows.get(1), await stage.isWarm(writer)]).toEqual(['new', true])
  })

  test('a witness has heard of a join that nobody claims', async () => {
    const stage = await failoverStage()
    const [reader, writer] = [await stage.instance(), await stage.instance()]
    await stage.warm(reader)
    await stage.detach()
    // So that only the bus can tell it.
    reader.relay.commands.hold()
    stage.source.set(1, 'new')
    await writer.rows.invalidate(1)
    await writer.close()
    await stage.crash(reader)
    await stage.arrive(reader)
    await expectEmptied(stage, reader, /did not answer/)
  })

  test('a witness that comes late has heard of one', async () => {
    const { stage, deaf, witness } = await witnessed()
    await stage.crash(witness)
    await stage.arrive(deaf)
    await stage.arrive(witness)
    await expectEmptied(stage, witness, /did not answer/)
  })

  test.each([
    ['has just started', (stage) => stage.instance()],
    [
      'has been out of touch for a minute',
      (stage, { reader, clock }) => clock.advance(61_000) && stage.arrive(reader).then(() => reader),
    ],
  ])('the only instance %s', async (_name, survivor) => {
    const stage = await failoverStage()
    const clock = manualClock()
    const [reader, writer] = [await stage.instance({ clock }), await stage.instance()]
    await stage.warm(writer)
    await stage.detach()
    reader.relay.cut()
    stage.source.set(1, 'new')
    await writer.rows.invalidate(1)
    await writer.close()
    await stage.crash()
    const { rows } = await survivor(stage, { reader, clock })
    expect(await rows.get(1)).toBe('new')
    expect(await stage.primary.client.hget('{shop}:roll', 'why')).toBe('unwitnessed')
  })

  test('a witness that comes two failovers late has heard of one', async () => {
    const { stage, deaf, witness } = await witnessed()
    for (const _ of range(2)) {
      await stage.crash(witness, deaf)
      await stage.arrive(deaf)
      await stage.lag()
    }
    await stage.arrive(witness)
    await expectEmptied(stage, witness, /did not answer/)
  })

  test('a deposed primary has taken a write since it was last emptied, whose writer has gone', async () => {
    const stage = await failoverStage()
    const [reader, listener, writer] = [
      await stage.instance(),
      await stage.instance(),
      await stage.instance(),
    ]
    await writer.rows.invalidate('other')
    await stage.detach()
    await stage.depose()
    await stage.arrive(reader)
    await stage.warm(reader)
    stage.source.set(1, 'new')
    await writer.rows.invalidate(1)
    await writer.close()
    await stage.arrive(listener)
    await expectEmptied(stage, listener, /went on taking writes/)
  })

  test('a log no longer reaches back', async () => {
    const { stage, reader, writer, source } = await lagging()
    source.set(1, 'new')
    await writer.rows.invalidate(1)
    await writer.rows.invalidateMany(range(30_000).map((key) => String(key).padEnd(150, '.')))
    await stage.crash(reader, writer)
    await stage.arrive(reader, writer)
    await expectEmptied(stage, reader, /more changes than an instance could send again/)
  })

  test('the new primary lacks the opening of an earlier call', async () => {
    const { stage, reader, writer } = await crashed()
    await stage.lag()
    await stage.arrive(reader)
    await stage.crash(reader)
    // The member of the old roll answers, but the reader knows that the roll had been given up.
    writer.follow()
    await stage.arrive(reader)
    await expectEmptied(stage, reader, /older than the previous failover/)
  })

  test('it has restarted from a snapshot, for which no join waits', async () => {
    const stage = await failoverStage()
    const [reader, writer] = [await stage.instance(), await stage.instance()]
    const { primary } = stage
    await stage.warm(reader)
    reader.relay.cut()
    await eventually(() => primary.client.save())
    stage.source.set(1, 'new')
    await writer.rows.invalidate(1)
    await writer.close()
    await primary.kill()
    // A server tells its start only to the second.
    await new Promise((resolve) => setTimeout(resolve, 1000))
    await primary.restart()
    await stage.arrive(reader)
    await expectEmptied(stage, reader, /restarted/)
  })

  test('it refuses WAIT', async () => {
    const { stage, reader, writer } = await crashed()
    await stage.primary.client.acl('SETUSER', 'default', '-wait')
    await stage.instance({ isReady: false })
    await eventually(async () => expect(await stage.primary.client.hget('{shop}:roll', 'why')).toBe('wait'))
    await stage.arrive(reader, writer)
    await expectEmptied(stage, reader, /allow \+wait/)
  })

  test('an instance of release 0.1.0 has written, which joins no roll', async () => {
    const stage = await failoverStage()
    const reader = await stage.instance({ policy: { maxSize: 100 } })
    await stage.warm(reader)
    await stage.lag()
    stage.source.set(1, 'new')
    const message = JSON.stringify({ format: 1, kind: 'keys', from: 'earlier', cache: 'rows', keys: [1] })
    await stage.primary.client
      .multi()
      .del('{shop}:probe', 'shop:rows:1')
      .publish('{shop}:0:events', message)
      .exec()
    await eventually(() => expect(reader.rows.peek(1)).toBeUndefined())
    expect(reader.rows.stats().size).toBe(20)
    await stage.crash(reader)
    await stage.arrive(reader)
    await expectEmptied(stage, reader, /release 0\.1\.0/)
  })
})

describe('nobody waits for', () => {
  test('a writer that has closed, or a reader that is frozen', async () => {
    const stage = await failoverStage()
    const [reader, frozen, writer] = [await stage.instance(), await stage.instance(), await stage.instance()]
    await stage.warm(frozen)
    await writer.rows.invalidate(1)
    await writer.close()
    await stage.lag()
    await stage.crash(reader, frozen)
    await stage.arrive(reader)
    await stage.arrive(frozen)
    expect(await stage.isWarm(reader)).toBe(true)
  })

  test('a writer that died a few seconds earlier', async () => {
    const stage = await failoverStage()
    const [reader, writer] = [await stage.instance(), await stage.instance()]
    await stage.warm(reader)
    await writer.rows.invalidate(1)
    writer.relay.cut()
    const updatedAt = async () => Number(await stage.primary.client.hget('{shop}:roll', 'at'))
    const diedAt = await updatedAt()
    await eventually(async () => expect(await updatedAt()).toBeGreaterThan(diedAt + 3000))
    await stage.lag()
    await stage.crash(reader)
    await stage.arrive(reader)
    expect(await stage.isWarm(reader)).toBe(true)
  })
})

test("an instance's first write is not delivered until the replica has its join", async () => {
  const stage = await failoverStage()
  const writer = await stage.instance({ redisTimeout: 200 })
  const catchUp = await stage.lag()
  expect([await writer.rows.invalidate(1), await writer.invalidateTag('any')]).toEqual(['queued', 'queued'])
  expect(writer.health().outbox.size).toBe(1)
  const strong = writer.cache('strong', { consistency: 'strong', maxStaleness: 100 })
  await expect(strong.update(1, () => expect.unreachable())).rejects.toThrow(
    /was not started: a replica is stalled/,
  )
  await catchUp()
  await healthy(writer)
  await stage.lag()
  expect(await writer.rows.invalidate(1)).toBe('delivered')
})

test('a warm failover drops the local tier, which may have missed a broadcast', async () => {
  const { stage, reader, writer, source } = await lagging({ policy: { maxSize: 100, maxStaleness: '1h' } })
  reader.relay.subscriber.hold()
  source.set(1, 'new')
  await writer.rows.invalidate(1)
  await stage.crash(reader, writer)
  reader.follow()
  reader.relay.subscriber.hold()
  await stage.arrive(writer)
  await eventually(() => expect(outcomes(reader)).toHaveLength(1))
  expect([await reader.rows.get(1), await stage.isWarm(reader)]).toEqual(['new', true])
})

test('a strong write after a warm failover waits for a reader whose registration was lost', async () => {
  const stage = await failoverStage()
  const policy = { consistency: 'strong', maxSize: 100, maxStaleness: 2000 }
  const writer = await stage.instance({ policy })
  await writer.rows.update('other', () => {})
  await stage.lag()
  const reader = await stage.instance({ policy })
  await eventually(async () => expect((await reader.rows.getEntry(1)).tier).toBe('local'))
  await stage.crash(reader, writer)
  await stage.arrive(writer)
  await writer.rows.update(1, () => stage.source.set(1, 'new'))
  expect([await reader.rows.get(1), outcomes(writer)]).toEqual([
    'new',
    [expect.stringContaining('stayed warm')],
  ])
})

test('a filter that has lost an admission is built again', async () => {
  const stage = await failoverStage()
  const filter = bloomFilter({ capacity: 100, keys: () => stage.source.rows.keys() })
  const tiercel = await stage.instance({ policy: { filter } })
  await tiercel.rows.filter.rebuild()
  await stage.lag()
  stage.source.set(2, 'born')
  await tiercel.rows.filter.add(2)
  await stage.crash(tiercel)
  await stage.arrive(tiercel)
  expect(await tiercel.rows.get(2)).toBe('born')
})
