import { Cached, cacheToken, Invalidates, TIERCEL, TiercelModule } from '@tiercel/adapters/nestjs'
import fc from 'fast-check'
import { defineCache } from 'tiercel'
import { expect, onTestFinished, test } from 'vitest'
import { eventually, memoryLogger, useFleet } from '../../core/test/support/fleet.js'
import { gate } from '../../core/test/support/source.js'
import { decorated, start } from './nest/applications.js'

const fleet = useFleet()
const rows = defineCache('rows')

class Dto {
  id = 1
}

async function service(type, logger = memoryLogger()) {
  const options = { redis: fleet.deployment.redis, namespace: fleet.namespace, redisTimeout: '5s', logger }
  const app = await start({
    imports: [TiercelModule.forRoot(options), TiercelModule.forFeature([rows])],
    providers: [type],
  })
  await app.get(TIERCEL).ready()
  return [app.get(type), app.get(cacheToken(rows))]
}

/** A reader and a writer in applications that share only Redis. */
async function services({ cached = undefined, invalidates = undefined, row = 'old', save = undefined } = {}) {
  const source = { row }
  class Reader {
    async find() {
      return source.row
    }
  }
  class Writer {
    async save() {
      source.row = 'new'
      await save?.()
    }
  }
  const logger = memoryLogger()
  const [reader, cache] = await service(decorated(Reader, { find: Cached(rows, cached) }))
  const [writer, writersCache] = await service(
    decorated(Writer, { save: Invalidates(rows, invalidates) }),
    logger,
  )
  const warnings = () => logger.lines.filter((line) => line.includes('@Invalidates'))
  return { source, reader, writer, cache, writersCache, Writer, warnings }
}

test.each([
  ['find(id), save(id, dto)', [1], [1, new Dto()]],
  ['find(id), save(plain dto)', [1], [{ id: 1 }]],
  ['find(id), save(class dto)', [1], [new Dto()]],
  ['find(id), save(ids)', [1], [[1, 2]]],
  ['find(id), save()', [1], []],
  ['find(id), save(org, id)', [1], ['acme', 1]],
  ['find(text), save(org, text)', ['kettle'], ['acme', 'kettle']],
  ['find(id), save(org, dto)', [1], ['acme', new Dto()]],
  ['find(id), save(org, ids)', [1], ['acme', [1]]],
  ['find(id, undefined), save(id)', [1, undefined], [1]],
  ['find(id, locale), save(id)', [1, 'fr'], [1]],
  ['find(org, id), save(org, id, dto)', ['acme', 1], ['acme', 1, {}]],
  ['find(org, id), save(id)', ['acme', 1], [1]],
  ['find({ id }), save(id)', [{ id: 1 }], [1]],
  ['find(), save(id)', [], [1]],
  ['a key on the reader alone', [1], [1], { cached: { key: (id) => `row:${id}`, tags: () => ['mine'] } }],
  ['a key on the writer alone', [1, 'fr'], [new Dto()], { invalidates: { key: (dto) => dto.id } }],
  ['a row that was absent', ['acme', 1], ['acme', 1], { row: null }],
])('a write in another service reaches the entry: %s', async (_name, read, write, options = {}) => {
  const { reader, writer, cache } = await services(options)
  const before = await reader.find(...read)
  expect(before).not.toBe('new')
  await reader.find(...read)
  expect(cache.stats().loads).toBe(1)
  await writer.save(...write)
  await eventually(async () => expect(await reader.find(...read)).toBe('new'), 3000)
})

test.each([
  ['save(id, dto)', [2], [1, new Dto()], undefined],
  ['save(sku, price)', ['toaster'], ['kettle', 18], undefined],
  ['a given list', ['acme', 2], ['acme', 1], { key: (org, id) => [org, id] }],
])('a write whose key is clear leaves other entries: %s', async (_name, other, write, invalidates) => {
  const { reader, writer, writersCache, warnings } = await services({ invalidates })
  await reader.find(...other)
  await writer.save(...write)
  expect(await writersCache.getIfPresent(other.length === 1 ? other[0] : other)).toBe('old')
  expect(warnings()).toEqual([])
})

test('a clear is reported once, and later text never reaches Redis', async () => {
  const { writer, warnings } = await services()
  const monitor = await fleet.client.monitor()
  const sent = []
  monitor.on('monitor', (_time, args) => sent.push(...args))
  await writer.save(1, 'hunter2')
  await writer.save({ password: 'hunter2' })
  await fleet.client.echo('done')
  await eventually(() => expect(sent).toContain('done'))
  monitor.disconnect()
  expect(sent.join()).not.toContain('hunter2')
  expect(warnings()).toEqual([expect.stringMatching(/Writer.save clears the whole cache.*give it a key/)])
})

test.each([
  [[1], 1],
  [[1, undefined], 1],
  [
    ['acme', 1, undefined],
    ['acme', 1],
  ],
  [[{ id: 1 }], { id: 1 }],
  [[], []],
])('cache.invalidate reaches the entry of %j', async (args, key) => {
  const { source, reader, cache } = await services()
  await reader.find(...args)
  source.row = 'new'
  await cache.invalidate(key)
  expect(await reader.find(...args)).toBe('new')
})

test('calls share an entry only if they differ by trailing undefineds', async () => {
  const describe = (args) => fc.stringify(args.slice(0, args.findLastIndex((arg) => arg !== undefined) + 1))
  class Echo {
    async find(...args) {
      return describe(args)
    }
  }
  const [echo] = await service(decorated(Echo, { find: Cached(rows) }))
  const calls = fc.array(fc.constantFrom(undefined, null, true, 0, 'a', '', [], {}), { maxLength: 3 })
  await fc.assert(
    fc.asyncProperty(calls, async (args) => (await echo.find(...args)) === describe(args)),
    { seed: 11, numRuns: 500 },
  )
})

test('a writer that was built with new still invalidates the running applications', async () => {
  const { reader, Writer } = await services()
  await reader.find(1)
  await new Writer().save(1)
  expect(await reader.find(1)).toBe('new')
})

test('a row that is read before an outer transaction commits does not stay', async () => {
  let committed = 10
  let pending = committed
  const Transactional = (_target, _name, descriptor) => {
    const method = descriptor.value
    descriptor.value = async function (id, price) {
      await method.call(this, id, price)
      expect(await this.find(id)).toBe(10)
      committed = pending
    }
  }
  class Prices {
    async find() {
      return committed
    }
    async change(_id, price) {
      pending = price
    }
  }
  const [prices] = await service(
    decorated(Prices, { find: Cached(rows), change: [Transactional, Invalidates(rows)] }),
  )
  await prices.change(1, 20)
  await eventually(async () => expect(await prices.find(1)).toBe(20), 3000)
})

test.each([
  ['its tags', { tags: () => ['mine'] }, { tags: () => ['mine'] }, [1]],
  ['the whole cache', undefined, { all: true }, [1]],
  ['keys that it cannot name', undefined, undefined, [1, 'fr']],
])('a write that has not ended has already invalidated %s', async (_name, cached, invalidates, read) => {
  const held = gate()
  const { reader, writer } = await services({ cached, invalidates, save: () => held.opened })
  await reader.find(...read)
  const saving = writer.save(1)
  await eventually(async () => expect(await reader.find(...read)).toBe('new'), 3000)
  held.open()
  await saving
})

test('in an outage, a strong cache of the fleet refuses only the writes that may concern it', async () => {
  const relay = await fleet.deployment.relay()
  onTestFinished(() => relay[Symbol.asyncDispose]())
  const stock = defineCache('stock', { consistency: 'strong' })
  const ran = []
  class Writer {
    async plain() {
      return ran.push('plain')
    }
    async tagged() {
      ran.push('tagged')
    }
    async strong() {
      ran.push('strong')
    }
  }
  decorated(Writer, {
    plain: Invalidates(rows),
    tagged: Invalidates(rows, { tags: () => ['a'] }),
    strong: Invalidates(stock),
  })
  const options = { redis: relay.redis, namespace: fleet.namespace, logger: memoryLogger() }
  const app = await start({
    imports: [TiercelModule.forRoot(options), TiercelModule.forFeature([rows, stock])],
    providers: [Writer],
  })
  const [tiercel, writer] = [app.get(TIERCEL), app.get(Writer)]
  onTestFinished(() => tiercel.close({ timeout: 0 }))
  await tiercel.ready()
  await app.get(cacheToken(stock)).get(1, { loader: () => 1 })
  await relay[Symbol.asyncDispose]()
  expect(await writer.plain(1)).toBe(1)
  await expect(writer.tagged(1)).rejects.toMatchObject({ name: 'RedisUnavailableError' })
  await expect(writer.strong(1)).rejects.toMatchObject({ name: 'RedisUnavailableError' })
  expect(ran).toEqual(['plain'])
})
