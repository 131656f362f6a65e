import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { existsSync } from 'node:fs'
import { createServer } from 'node:net'
import { setTimeout as sleep } from 'node:timers/promises'
import { expect, test } from 'vitest'
import { startRedis } from '../src/index.js'

test('a restart keeps the port and what was saved', async () => {
  await using redis = await startRedis()
  await redis.client.set('saved', '1')
  await redis.client.save()
  await redis.client.set('unsaved', '1')
  await redis.kill()
  await redis.restart()
  expect(await redis.client.mget('saved', 'unsaved')).toEqual(['1', null])
  await redis.restart()
  expect(await redis.client.ping()).toBe('PONG')
})

test('a paused server answers only once it is resumed', async () => {
  await using redis = await startRedis()
  await redis.pause()
  const pong = redis.client.ping()
  expect(await Promise.race([pong, sleep(100, 'silent')])).toBe('silent')
  await redis.resume()
  expect(await pong).toBe('PONG')
})

test('the client follows TLS and a password', async () => {
  await using redis = await startRedis({ tls: true, args: ['--requirepass', 'secret'] })
  expect(redis.url).toMatch(/^rediss:/)
  expect(await redis.client.ping()).toBe('PONG')
})

test('a server that cannot start shows its log', async () => {
  await expect(startRedis({ args: ['--no-such-setting', '1'] })).rejects.toThrow(/Bad directive|Unresolved/)
})

test('a server and its folder do not outlive a killed test process', async () => {
  const script = `
    const { port, folder, pause } = await (await import('@tiercel/testbed')).startRedis()
    await pause()
    console.log(JSON.stringify({ port, folder }))`
  const child = spawn(process.execPath, ['--input-type=module', '-e', script], { cwd: import.meta.dirname })
  const { port, folder } = JSON.parse(String(await once(child.stdout, 'data')))
  child.kill('SIGKILL')

  await expect.poll(() => existsSync(folder), { timeout: 20_000 }).toBe(false)
  const successor = createServer().listen(port, '127.0.0.1')
  await once(successor, 'listening')
  successor.close()
})
