import { once } from 'node:events'
import { setTimeout as sleep } from 'node:timers/promises'
import { Redis } from 'ioredis'
import { afterAll, afterEach, beforeEach, expect, onTestFinished, test } from 'vitest'
import { type Relay, startRedis, startRelay } from '../src/index.js'

const redis = await startRedis()
let relay: Relay
afterAll(() => redis.stop())
beforeEach(async () => {
  await redis.client.flushall()
  relay = await startRelay(redis)
})
afterEach(() => relay.stop())

async function connect() {
  const client = new Redis(relay.url, { lazyConnect: true, retryStrategy: null }).on('error', () => {})
  onTestFinished(() => client.disconnect())
  await client.connect()
  return client
}

const settles = (promise: Promise<unknown>) => Promise.race([promise.then(() => true), sleep(100, false)])

test('a held reply arrives on release, after its request took effect', async () => {
  const client = await connect()
  relay.hold('replies')
  const reply = client.set('a', '1')
  await relay.held('OK')
  expect(await redis.client.get('a')).toBe('1')
  expect(await settles(reply)).toBe(false)
  relay.release()
  expect(await reply).toBe('OK')
})

test('a held request lands late, though its sender has gone', async () => {
  const client = await connect()
  relay.hold('requests', { from: 'late' })
  await client.set('early', '1')
  client.set('late', '1').catch(() => {})
  await relay.held()
  client.stream.destroy()
  expect(await redis.client.get('late')).toBe(null)
  relay.release()
  await expect.poll(() => redis.client.get('late')).toBe('1')
  await expect.poll(() => relay.connections()).toBe(0)
})

test('a delay keeps the order of replies when it is lifted', async () => {
  const client = await connect()
  const start = performance.now()
  relay.delay(100, 'requests')
  const first = client.incr('n')
  await sleep(20)
  relay.restore()
  expect(await Promise.all([first, client.incr('n')])).toEqual([1, 2])
  expect(performance.now() - start).toBeGreaterThan(95)
})

test('a cut closes connections and refuses new ones until it is restored', async () => {
  const client = await connect()
  relay.cut()
  await expect(client.ping()).rejects.toThrow()
  await expect(connect()).rejects.toThrow()
  relay.restore()
  expect(await (await connect()).ping()).toBe('PONG')
})

test('a silenced subscriber stays open and deaf while commands go on', async () => {
  const [subscriber, commands] = [await connect(), await connect()]
  await subscriber.subscribe('news')
  relay.subscriber.silence()
  const heard = once(subscriber, 'message')
  expect(await commands.publish('news', 'lost')).toBe(1)
  expect(await settles(heard)).toBe(false)
  relay.restore()
  await commands.publish('news', 'lost too')
  expect(await settles(heard)).toBe(false)
  expect(subscriber.status).toBe('ready')
})
