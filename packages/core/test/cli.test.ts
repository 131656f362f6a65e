import { execFile, spawn } from 'node:child_process'
import { once } from 'node:events'
import { mkdirSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { publishEviction, redisStream } from '@tiercel/invalidation/queue'
import { reservePort } from '@tiercel/testbed'
import { describe, expect, onTestFinished, test } from 'vitest'
import { eventually, useFleet } from './support/fleet.js'

const BIN = join(import.meta.dirname, '../bin/tiercel.js')

function run(...args) {
  return new Promise((resolve) => {
    const done = (error, stdout, stderr) => resolve({ status: error?.code ?? 0, stdout, stderr })
    execFile(process.execPath, [BIN, ...args], { env: { ...process.env, REDIS_URL: '' } }, done)
  })
}

describe.each(['standalone', 'sentinel', 'cluster'])('on %s', (topology) => {
  const fleet = useFleet(topology)
  const flags = () => {
    const { nodes, sentinels } = fleet.deployment
    const where = {
      standalone: [nodes[0].url],
      cluster: [nodes[0].url, '--cluster'],
      sentinel: [sentinels?.[0].url, '--sentinel', 'main'],
    }
    return ['--namespace', fleet.namespace, '--json', '--redis', ...where[topology]]
  }
  const json = async (...args) => JSON.parse((await run(...args, ...flags())).stdout)

  test('inspect shows a namespace and a key, and invalidate reaches the fleet', async () => {
    const [cache] = await fleet.caches(1, 'rows', {
      loader: () => ({ big: 2n ** 60n }),
      tags: (_row, key) => [`tag ${key}`],
    })
    await cache.getMany([1, 2, ['a', 3], 4])
    expect(await json('inspect')).toMatchObject({ status: 'ok', instances: 1 })
    expect(await json('inspect', 'rows', '1')).toMatchObject({
      state: 'fresh',
      tags: ['tag 1'],
      value: { big: '1152921504606846976' },
    })
    expect(await json('invalidate', 'rows', '1', '["a",3]', '--json-key')).toEqual({ delivery: 'delivered' })
    await json('invalidate', '--tag', 'tag 2')
    await eventually(() =>
      expect([1, 2, ['a', 3], 4].map((key) => cache.peek(key) !== undefined)).toEqual([
        false,
        false,
        false,
        true,
      ]),
    )
    expect([await json('inspect', 'rows', '1'), await json('inspect', 'rows', '2')]).toMatchObject([
      { state: 'absent' },
      { state: 'invalidated' },
    ])
    await json('invalidate', 'rows', '--all')
    await eventually(() => expect(cache.peek(4)).toBeUndefined())
  })

  test('invalidate finds a key however the application addresses it, or refuses', async () => {
    const tiercel = await fleet.instance()
    const open = (name, policy) => tiercel.cache(name, { loader: () => 'row', ...policy })
    const hashed = open('hashed', { hashKeys: true })
    const scoped = open('scoped', { scope: () => 'acme' })
    const keyed = open('keyed', { key: (key) => key.toLowerCase() })
    for (const cache of [hashed, scoped, keyed]) await cache.getMany(['A', 'B'])
    expect(await json('inspect', 'hashed', 'A')).toMatchObject({ state: 'fresh' })
    expect(await run('invalidate', 'scoped', 'A', ...flags())).toMatchObject({
      status: 2,
      stderr: expect.stringContaining('--scope'),
    })
    await json('invalidate', 'hashed', 'A')
    await json('invalidate', 'scoped', 'A', '--scope', 'acme')
    expect(await json('invalidate', 'keyed', 'A')).toMatchObject({ note: expect.stringContaining('cleared') })
    await eventually(() =>
      expect([hashed, scoped, keyed].flatMap((cache) => [cache.peek('A'), cache.peek('B')])).toEqual([
        undefined,
        'row',
        undefined,
        'row',
        undefined,
        undefined,
      ]),
    )
  })

  test('follow runs the feeds of a module until it is told to stop', async () => {
    const folder = join(import.meta.dirname, '../../../node_modules/.cache')
    mkdirSync(folder, { recursive: true })
    writeFileSync(
      join(folder, 'feeds.mjs'),
      `import { evictions, followQueue, redisStream } from '@tiercel/invalidation/queue'
      export default (tiercel) => followQueue(tiercel, { source: redisStream('events'), decode: evictions })`,
    )
    const follower = spawn(process.execPath, [BIN, 'follow', join(folder, 'feeds.mjs'), ...flags()])
    onTestFinished(() => void follower.kill('SIGKILL'))
    expect(JSON.parse((await once(follower.stderr, 'data'))[0])).toMatchObject({ feeds: ['stream:events'] })
    const [cache] = await fleet.caches(1, 'rows', { loader: () => 1, tags: () => ['all'] })
    await cache.get(1)
    await publishEviction(cache.tiercel, redisStream('events'), { tags: ['all'] })
    await eventually(() => expect(cache.peek(1)).toBeUndefined())
    follower.kill('SIGTERM')
    expect(await once(follower, 'exit')).toEqual([0, null])
  })
})

test.each([
  [['--help'], 0, /inspect/],
  [['flush'], 2, /no command "flush"/],
  [['inspect'], 2, /--redis/],
  [['inspect', '--verbose'], 2, /--verbose/],
  [['invalidate', 'rows'], 2, /a cache and --all/],
])('tiercel %j ends with status %d', async (args, expected, message) => {
  const { status, stdout, stderr } = await run(...args)
  expect([status, stdout + stderr]).toEqual([expected, expect.stringMatching(message)])
})

test('a Redis that is away is status 1, and its password is not shown', async () => {
  const { status, stderr } = await run(
    'inspect',
    '--redis',
    `redis://:hunter2@127.0.0.1:${await reservePort()}`,
    '--namespace=shop',
  )
  expect([status, /cannot be reached/.test(stderr), stderr.includes('hunter2')]).toEqual([1, true, false])
})
