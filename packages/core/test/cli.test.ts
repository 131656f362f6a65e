import { hash } from 'node:crypto'
import { once } from 'node:events'
import { mkdirSync, writeFileSync } from 'node:fs'
import { hostname } from 'node:os'
import { join } from 'node:path'
import { publishEviction, redisStream } from '@tiercel/invalidation/queue'
import { reservePort } from '@tiercel/testbed'
import { describe, expect, onTestFinished, test } from 'vitest'
import { call, commandFor, run } from './support/cli.js'
import { eventually, useFleet } from './support/fleet.js'

describe.each(['standalone', 'sentinel', 'cluster'])('on %s', (topology) => {
  const fleet = useFleet(topology)
  const { json, start } = commandFor(fleet, topology)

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

  test('caches lists them, mode reaches the fleet, and watch sees what is invalidated', async () => {
    const [a, b] = await fleet.caches(2, 'rows', { loader: () => 1 })
    const watch = start('watch', '--json')
    const departed = await fleet.instance()
    await departed.cache('gone:{%}', { loader: () => 1 }).get(1)
    await departed.close()
    expect(await json('mode', 'rows', 'bypass')).toMatchObject({ confirmed: 2, silent: 0 })
    expect([a.policy.mode, b.policy.mode]).toEqual(['bypass', 'bypass'])
    expect((await json('caches')).caches).toMatchObject([
      { name: 'gone:{%}', instances: [] },
      { name: 'rows', chosenMode: 'bypass', instances: [{ mode: 'bypass' }, { mode: 'bypass' }] },
    ])
    await watch.next(({ notice }) => notice === 'listening')
    await a.invalidate(7)
    expect(await watch.next(({ keys }) => keys)).toEqual({
      ...{ time: expect.any(String), sender: `${hostname()}:${process.pid}`, arrivalMs: expect.any(Number) },
      ...{ cache: 'rows', operation: 'invalidate', keys: [7] },
    })
    watch.child.kill('SIGINT')
    expect(await watch.exited).toEqual([0, null])
  })

  test('follow runs the feeds of a module until it is told to stop', async () => {
    const folder = join(import.meta.dirname, '../../../node_modules/.cache')
    mkdirSync(folder, { recursive: true })
    writeFileSync(
      join(folder, 'feeds.mjs'),
      `import { evictions, followQueue, redisStream } from '@tiercel/invalidation/queue'
      export default (tiercel) => followQueue(tiercel, { source: redisStream('events'), decode: evictions })`,
    )
    const follower = start('follow', join(folder, 'feeds.mjs'), '--json').child
    expect(JSON.parse((await once(follower.stderr, 'data'))[0])).toMatchObject({ feeds: ['stream:events'] })
    const [cache] = await fleet.caches(1, 'rows', { loader: () => 1, tags: () => ['all'] })
    await cache.get(1)
    await publishEviction(cache.tiercel, redisStream('events'), { tags: ['all'] })
    await eventually(() => expect(cache.peek(1)).toBeUndefined())
    follower.kill('SIGTERM')
    expect(await once(follower, 'exit')).toEqual([0, null])
  })
})

describe('with a fleet', () => {
  const fleet = useFleet()
  const { text, piped, json, start } = commandFor(fleet)
  const loader = () => 'row'

  test('invalidate finds a key however the application addresses it, or refuses', async () => {
    const tiercel = await fleet.instance()
    const open = (name, policy) => tiercel.cache(name, { loader: () => 'row', ...policy })
    const hashed = open('hashed', { hashKeys: true })
    const scoped = open('scoped', { scope: () => 'acme' })
    const keyed = open('keyed', { key: (key) => key.toLowerCase() })
    for (const cache of [hashed, scoped, keyed]) await cache.getMany(['A', 'B'])
    expect(await json('inspect', 'hashed', 'A')).toMatchObject({ state: 'fresh' })
    expect(await text('invalidate', 'scoped', 'A')).toMatchObject({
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

  test('every command refuses a misspelt cache, and leaves it unknown', async () => {
    const [cache] = await fleet.caches(1, 'products', { loader })
    cache.tiercel.cache('users', { loader })
    // An earlier release's command left this behind for any name.
    await fleet.client.zadd(`{${fleet.namespace}}:settings:prodcuts`, Date.now() + 60_000, 'wrote:none')
    const commands = [
      ['invalidate', '1'],
      ['invalidate', '--all'],
      ['inspect', '1'],
      ['mode', 'bypass'],
      ['advise'],
      ['watch'],
      ['top'],
    ]
    for (const result of await Promise.all(
      commands.map(([name, ...rest]) => text(name, 'prodcuts', ...rest)),
    )) {
      const stderr = expect.stringContaining('did you mean "products"?\nIts caches: "products", "users"\n')
      expect(result).toEqual({ status: 2, stdout: '', stderr })
    }
    expect((await text('invalidate', 'users', '1')).stdout).toBe('delivered\n')
    expect((await json('caches')).caches.map(({ name }) => name)).toEqual(['products', 'users'])
  })

  test('a misspelt namespace is refused, and one whose instances are all away is not', async () => {
    const tiercel = await fleet.instance({ namespace: 'checkout' })
    await tiercel.cache('rows', { loader }).get(1)
    await tiercel.close()
    const commands = [
      ['caches'],
      ['invalidate', '--tag', 'a'],
      ['invalidate', 'rows', '1'],
      ['advise'],
      ['watch'],
      ['top'],
    ]
    for (const result of await Promise.all(commands.map((args) => text(...args, '--namespace=chekout'))))
      expect(result).toMatchObject({ status: 2, stderr: expect.stringContaining('did you mean "checkout"?') })
    expect((await json('inspect', '--namespace=chekout')).note).toContain('did you mean "checkout"?')
    for (const args of commands.slice(1, 3))
      expect(await json(...args, '--namespace=checkout')).toEqual({ delivery: 'delivered' })
  })

  test('a cache of release 0.1.0, which records no settings, is known', async () => {
    await fleet.client.set(`{${fleet.namespace}}:tag:crows`, '1 0')
    expect((await json('caches')).caches).toEqual([{ name: 'rows', instances: [] }])
    expect(await json('invalidate', 'rows', '1')).toEqual({ delivery: 'delivered' })
  })

  test('inspect needs no permission for PUBSUB', async () => {
    await fleet.caches(2, 'rows', { loader })
    await fleet.client.acl('SETUSER', 'limited', 'on', '>pw', '~*', '&*', '+@all', '-pubsub')
    const url = fleet.deployment.nodes[0].url.replace('//', '//limited:pw@')
    expect(await json('inspect', '--redis', url)).toMatchObject({ status: 'ok', instances: 2 })
  })

  test('a mode holds for new instances, and can be handed back to the policy', async () => {
    const [first] = await fleet.caches(1, 'rows', { loader, mode: 'shadow' })
    await json('mode', 'rows', 'normal')
    const [second] = await fleet.caches(1, 'rows', { loader, mode: 'shadow' })
    expect([first.policy.mode, second.policy.mode]).toEqual(['normal', 'normal'])
    expect((await text('mode', 'rows', 'policy')).stdout).toBe(
      '"rows" is in the mode of its policy (shadow).\nConfirmed by 2 of 2 instances.\n',
    )
    expect([first.policy.mode, second.policy.mode]).toEqual(['shadow', 'shadow'])
  })

  test('an instance that has not heard of a mode is not counted', async () => {
    const { relay, tiercel } = await fleet.relayed()
    await tiercel.cache('rows', { loader }).get(1)
    await fleet.caches(1, 'rows', { loader })
    relay.commands.hold('replies')
    expect(await json('mode', 'rows', 'bypass')).toMatchObject({ chosenMode: 'bypass', confirmed: 1 })
    relay.restore()
  })

  test('inspect says what each tier holds, what the entry depends on, and what ended it', async () => {
    const [rows, others] = await fleet.caches(2, 'rows', { loader })
    const [pages] = [rows, others].map((inner) =>
      inner.tiercel.cache('pages', { loader: (key) => inner.get(key) }),
    )
    await pages.get(1)
    const held = await json('inspect', 'pages', '1')
    expect(held).toMatchObject({ state: 'fresh', value: 'row', dependsOn: [{ cache: 'rows', key: '1' }] })
    expect(held.instances.map(({ local }) => local.state).sort()).toEqual(['absent', 'fresh'])
    await others.invalidate(1)
    const { stdout } = await text('inspect', 'pages', '1')
    expect(stdout).toMatch(/^redis +invalidated/)
    expect(stdout).toMatch(new RegExp(`an invalidation of "rows" "1", \\d+m?s ago, on .+:${process.pid}`))
  })

  test('no key or value travels unless it is asked for, and under hashKeys only its hash', async () => {
    const tiercel = await fleet.instance()
    await tiercel
      .cache('rows', { loader: () => 'secret value', tags: () => ['secret tag'] })
      .getMany(['secret', 'asked'])
    // It has not been read, so Redis does not know that it hashes its keys.
    tiercel.cache('tokens', { loader, hashKeys: true })
    const monitor = await fleet.client.monitor()
    onTestFinished(() => monitor.disconnect())
    let traffic = ''
    monitor.on('monitor', (_time, args) => (traffic += `${args.join(' ')}\n`))
    const commands = [
      ...[['caches'], ['mode', 'rows', 'normal'], ['inspect']],
      ...[
        ['inspect', 'rows', 'other'],
        ['inspect', 'tokens', 'secret'],
        ['invalidate', 'tokens', 'secret'],
      ],
    ]
    for (const result of await Promise.all(commands.map((args) => text(...args))))
      expect(result).toMatchObject({ status: 0, stdout: expect.not.stringContaining('secret') })
    expect((await piped('top', '--once', '--interval=100ms')).stdout).toContain('tokens')
    await fleet.client.echo('the end')
    await eventually(() => expect(traffic).toContain('the end'))
    expect(traffic).toContain('"kind":"answer"')
    expect(traffic).toContain(hash('sha256', 'secret', 'base64url'))
    expect(traffic).not.toMatch(/secret|asked/)
  })

  test('watch shows each kind of invalidation, for the caches that were named', async () => {
    const tiercel = await fleet.instance()
    const rows = tiercel.cache('rows', { loader, scope: () => 'acme' })
    const other = tiercel.cache('other', { loader })
    const [data, plain] = [start('watch', 'rows', '--json'), start('watch', 'rows')]
    await eventually(() => expect([data.lines.length, plain.lines.length]).toEqual([1, 2]))
    expect(await json('inspect')).toMatchObject({ instances: 1 })
    await other.invalidate(1)
    await rows.invalidateMany(['a', '\x1b[2J\u202e'])
    await rows.update('b', () => {})
    await tiercel.invalidateTag(['sale', 'new'])
    await tiercel.invalidateTag('sale', { scope: 'acme' })
    await rows.clear()
    await data.next(({ operation }) => operation === 'clear')
    const keys = (operation, ...keys) => ({ cache: 'rows', operation, scope: 'acme', keys })
    expect(data.lines.slice(1).map((line) => JSON.parse(line))).toMatchObject([
      ...[keys('invalidate', 'a', '\x1b[2J\u202e'), keys('marker', 'b'), keys('update', 'b')],
      ...[
        { tags: ['sale', 'new'] },
        { tags: ['sale'], scope: 'acme' },
        { cache: 'rows', operation: 'clear' },
      ],
    ])
    await eventually(() =>
      expect(plain.lines[2]).toMatch(/ rows +invalidate +\[acme\] a, \\u001b\[2J\\u202e$/),
    )
    plain.child.stdout.destroy()
    await rows.clear()
    expect(await plain.exited).toEqual([0, null])
  })

  test('watch reconnects, and says whether it has missed anything', async () => {
    const [cache] = await fleet.caches(1, 'rows', { loader })
    await using relay = await fleet.deployment.relay()
    const watch = start('watch', '--json', '--redis', relay.redis)
    const notice = async () => (await watch.next((line) => line.notice)).notice
    expect(await notice()).toBe('listening')
    relay.reset()
    expect([await notice(), await notice()]).toEqual(['lost', 'listening'])
    relay.cut()
    await cache.invalidate(1)
    relay.restore()
    expect([await notice(), await notice(), await notice()]).toEqual(['lost', 'missed', 'listening'])
    await cache.invalidate(2)
    expect(await watch.next(({ keys }) => keys)).toMatchObject({ keys: [2] })
  })

  test('watch counts what a slow reader has no room for', async () => {
    const [cache] = await fleet.caches(1, 'rows', { loader })
    const watch = start('watch', '--json')
    await watch.next(({ notice }) => notice)
    watch.child.stdout.pause()
    for (let sent = 0; sent < 300; sent++) await cache.invalidate('k'.repeat(10_000))
    // It answers this only after it has heard all of those.
    await json('caches')
    watch.child.stdout.resume()
    const { skipped } = await watch.next(({ notice }) => notice === 'skipped')
    expect([skipped > 100, skipped + watch.lines.length - 2]).toEqual([true, 300])
  })

  test('top outlasts an outage, follows instances that come and go, and prints plain frames in a pipe', async () => {
    const [first] = await fleet.caches(1, 'rows\x1b', { loader })
    await using relay = await fleet.deployment.relay()
    const top = start('top', '--json', '--interval=100ms', '--redis', relay.redis)
    await top.next(({ instances }) => instances.length === 1)
    await first.tiercel.invalidateTag('sale')
    await top.next(({ tags }) => tags.invalidationsSent > 0)
    relay.cut()
    await top.next(({ error }) => error)
    relay.restore()
    await top.next(({ caches }) => caches.length === 1)
    const [second] = await fleet.caches(1, 'rows\x1b', { loader })
    await second.get(1)
    await top.next(({ caches: [cache] }) => cache.instances.length === 2 && cache.perSecond.misses > 0)
    await first.tiercel.close()
    await top.next(({ instances }) => instances.map(({ status }) => status).join() === 'gone,ok')
    top.child.stdout.destroy()
    expect(await top.exited).toEqual([0, null])
    const { stdout } = await piped('top', '--count=2', '--interval=100ms')
    expect([stdout.match(/^rows\\u001b +normal +1 +0 /gm).length, stdout.includes('\x1b')]).toEqual([
      2,
      false,
    ])
  })
})

test.each([
  [['--help'], 0, /inspect/],
  [['flush'], 2, /no command "flush"/],
  [['inspect', '--redis='], 2, /--redis/],
  [['inspect', '--verbose'], 2, /--verbose/],
  [['mode', 'rows', 'off'], 2, /bypass/],
  [['top', '--interval', '5'], 2, /--interval must be a duration/],
  [['caches', '--namespace=shop', '--redis=127.0.0.1:1'], 2, /^tiercel: --redis .* redis:\/\/HOST/],
  [['caches', '--namespace=shop', '--redis=x', '--cluster', '--sentinel=main'], 2, /not both/],
  [['follow', 'no-such-feeds.mjs'], 2, /there is no file no-such-feeds.mjs/],
  [['invalidate', 'rows', '--all', '--scope=acme'], 2, /--all clears every tenant/],
  [['invalidate', 'rows'], 2, /a cache and --all/],
])('tiercel %j ends with status %d', async (args, expected, message) => {
  const { status, stdout, stderr } = await call(...args)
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
