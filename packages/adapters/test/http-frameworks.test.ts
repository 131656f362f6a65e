import { spawnSync } from 'node:child_process'
import { once } from 'node:events'
import { connect } from 'node:http2'
import { join } from 'node:path'
import { PassThrough } from 'node:stream'
import { text } from 'node:stream/consumers'
import { gunzipSync } from 'node:zlib'
import fastifyCompress from '@fastify/compress'
import fastifyCookie from '@fastify/cookie'
import { Controller, Get, Header, Redirect, Res, UseGuards, Version, VersioningType } from '@nestjs/common'
import { responseCache as forExpress } from '@tiercel/adapters/express'
import { responseCache as forFastify } from '@tiercel/adapters/fastify'
import { Cached, CachedResponse, TIERCEL, TiercelModule } from '@tiercel/adapters/nestjs'
import compression from 'compression'
import express from 'express'
import session from 'express-session'
import fc from 'fast-check'
import Fastify from 'fastify'
import { finalize, map } from 'rxjs'
import { defineCache } from 'tiercel'
import { describe, expect, onTestFinished, test } from 'vitest'
import { eventually, open, useFleet } from '../../core/test/support/fleet.js'
import { gate } from '../../core/test/support/source.js'
import { listen, nestApp } from './http/servers.js'
import { decorated } from './nest/applications.js'

const fleet = useFleet()
const pages = (policy) => open({ redis: false }).cache('pages', policy)
const LARGE = 'tea '.repeat(1000)
const GZIP = { 'accept-encoding': 'gzip' }
const tiers = async (get, ...args) => [(await get(...args)).tier, (await get(...args)).tier]
const CACHED = ['source', 'local']
const PASSED = ['source', 'source']

async function expectBothEncodings(get) {
  for (const _pass of [1, 2]) {
    const [zipped, plain] = [await get('/page', GZIP), await get()]
    expect([String(gunzipSync(zipped.bytes)), plain.text]).toEqual([LARGE, LARGE])
    expect([zipped.headers['content-encoding'], plain.headers['content-encoding']]).toEqual([
      'gzip',
      undefined,
    ])
  }
}

test('bad arguments are refused at once', () => {
  expect(() => forExpress({ expireAfterWrite: '1h' })).toThrow(/takes a cache, as in/)
  expect(() => forFastify(pages(), { ttl: 5 })).toThrow(/"pages": responseCache: unknown option "ttl"/)
  expect(() => forExpress(pages(), { maxBytes: Number.NaN })).toThrow(/maxBytes must be a positive number/)
  expect(() => CachedResponse({ scope: 'user' })).toThrow(/@CachedResponse: scope must be a function/)
  expect(() => CachedResponse(undefined)).toThrow(/circular import/)
})

test('each way of adding the cache compiles, and leaves a route its types', { timeout: 60_000 }, () => {
  const flags =
    '--ignoreConfig --strict --skipLibCheck --module nodenext --target es2022 --types node --noEmit'
  const file = join(import.meta.dirname, 'http/types.ts')
  const args = ['tsc', ...flags.split(' '), '--experimentalDecorators', '--noUncheckedIndexedAccess', file]
  const { stdout, status } = spawnSync('npx', args, { encoding: 'utf8' })
  expect({ stdout, status }).toEqual({ stdout: '', status: 0 })
})

describe('Express', () => {
  test.each([
    ['before', 1],
    ['after', 2],
  ])('compression may be mounted %s the cache', async (side, runs) => {
    const cache = pages()
    const chain = side === 'before' ? [compression(), forExpress(cache)] : [forExpress(cache), compression()]
    await expectBothEncodings(
      await listen(express().use(chain, (_request, response) => response.send(LARGE))),
    )
    expect(cache.stats().loads).toBe(runs)
  })

  test.each(['before', 'after'])('a session that begins %s the cache is not shared', async (side) => {
    const chain = [session({ secret: 's', resave: false, saveUninitialized: false }), forExpress(pages())]
    const get = await listen(
      express().use(side === 'before' ? chain : chain.reverse(), (request, response) => {
        if (request.path === '/page') request.session.seen = true
        response.send(request.path === '/page' ? request.sessionID : 'plain')
      }),
    )
    const [first, second] = [await get(), await get()]
    expect(second.text).not.toBe(first.text)
    expect(second.headers['set-cookie'][0]).toContain(second.text)
    expect(await tiers(get, '/plain')).toEqual(CACHED)
  })

  test('any bytes, written in any pieces, come back from Redis as they were', async () => {
    const caches = await fleet.caches(2, 'pages')
    let [pieces, count] = [[], 0]
    const handler = (_request, response) => {
      response.writeHead(200, 'Fine', ['link', '<a>', 'link', '<b>'])
      for (const piece of pieces.slice(0, -1)) response.write(...piece)
      response.end(...(pieces.at(-1) ?? []))
    }
    const [a, b] = await Promise.all(caches.map((cache) => listen(express().use(forExpress(cache), handler))))
    const piece = fc.oneof(
      fc.tuple(fc.uint8Array()),
      fc.tuple(
        fc.oneof(fc.string({ unit: 'binary' }), fc.constant('\ufeff\ud800')),
        fc.constantFrom('utf8', 'latin1', 'utf16le'),
      ),
    )
    await fc.assert(
      fc.asyncProperty(fc.array(piece, { maxLength: 3 }), async (given) => {
        pieces = given
        const bytes = Buffer.concat(given.map((each) => Buffer.from(...each)))
        const path = `/${++count}`
        const expected = { bytes, headers: { link: '<a>, <b>' } }
        expect([await a(path), await b(path)]).toMatchObject([expected, { ...expected, tier: 'redis' }])
      }),
      { seed: 16, numRuns: 40 },
    )
  })

  test.each(['text/event-stream', 'application/x-ndjson'])(
    'an endless %s is not held back or waited for',
    async (type) => {
      const cache = pages()
      const held = gate()
      let runs = 0
      const get = await listen(
        express().use(forExpress(cache), async (_request, response) => {
          await held.opened
          response.type(type).write(`${++runs}`)
        }),
      )
      const streams = [get.open(), get.open()]
      await eventually(() => expect(cache.stats().coalesced).toBe(1))
      held.open()
      const firsts = await Promise.all(
        streams.map(async (stream) =>
          String(
            await once(
              (await stream).on('error', () => {}),
              'data',
            ),
          ),
        ),
      )
      expect(firsts.sort()).toEqual(['1', '2'])
    },
  )

  test('a body that breaks off, or grows past maxBytes, is not stored', async () => {
    let runs = 0
    const get = await listen(
      express().use(forExpress(pages(), { maxBytes: 10 }), (request, response) => {
        response.write('half ', () => {
          if (++runs === 1) response.destroy()
          else response.end(request.path === '/long' ? 'and a lot more' : 'half')
        })
      }),
    )
    await expect(get()).rejects.toThrow()
    expect(await get()).toMatchObject({ text: 'half half', tier: 'source' })
    expect(await tiers(get, '/long')).toEqual(PASSED)
  })

  test('a body is stored once it has its stated length, though its client leaves before it is ended', async () => {
    const handler = (_request, response) => response.set('content-length', '4').write('full')
    expect(await tiers(await listen(express().use(forExpress(pages()), handler)))).toEqual(CACHED)
  })

  test('a file is stored if it has a life, and its ranges and 304s still work', async () => {
    const file = join(import.meta.dirname, '../LICENSE')
    const get = await listen(
      express().use(forExpress(pages()), ({ query }, response) =>
        response.sendFile(file, { maxAge: query.life }),
      ),
    )
    const { text: whole, headers } = await get('/?life=1h')
    expect(await get('/?life=1h')).toMatchObject({
      text: whole,
      tier: 'local',
      headers: { etag: headers.etag },
    })
    expect(await get('/?life=1h', { range: 'bytes=0-2' })).toMatchObject({
      status: 206,
      text: whole.slice(0, 3),
    })
    expect(await get('/', { 'if-none-match': headers.etag })).toMatchObject({ status: 304, text: '' })
    expect(await get('/')).toMatchObject({ text: whole, tier: 'source' })
  })

  test('mount paths and rewritten URLs keep responses apart, and a key joins them', async () => {
    const cache = pages()
    const say = (request, response) => response.send(request.baseUrl + request.url)
    const router = express
      .Router()
      .get('/all', forExpress(cache, { key: ({ baseUrl, path }) => baseUrl + path }), say)
      .use(forExpress(cache), say)
    const rewrite = (request, _response, next) => {
      request.url = request.headers.rewrite ?? request.url
      next()
    }
    const get = await listen(express().use(rewrite).use(['/a', '/b'], router))
    const answers = [await get('/a/x'), await get('/b/x'), await get('/a/x', { rewrite: '/a/y' })]
    expect(answers.map((answer) => answer.text)).toEqual(['/a/x', '/b/x', '/a/y'])
    await get('/a/all?from=mail')
    expect([(await get('/a/all?from=ad')).tier, (await get('/b/all')).text]).toEqual(['local', '/b/all'])
  })

  test.each([
    [200, 32],
    [404, 40],
  ])('a route whose every URL is private, with status %i, makes %i loads of 40', async (status, loads) => {
    const cache = pages()
    const get = await listen(
      express().use(forExpress(cache), ({ path }, response) =>
        (path === '/page' ? response : response.status(status).set('cache-control', 'private')).send('x'),
      ),
    )
    await get()
    for (let id = 0; id < 40; id++) await get(`/${id}`)
    expect([cache.stats().loads - 1, (await get()).tier]).toEqual([loads, 'local'])
  })

  test('of two caches on one route, the nearer decides', async () => {
    const cache = pages()
    const say = (request, response) => response.send(request.headers.tenant)
    const get = await listen(
      express()
        .use(forExpress(cache))
        .get('/same', forExpress(cache), say)
        .get('/page', forExpress(cache, { scope: ({ headers }) => headers.tenant }), say),
    )
    expect(await tiers(get, '/same')).toEqual(CACHED)
    for (const tier of CACHED)
      for (const tenant of ['a', 'b'])
        expect(await get('/page', { tenant })).toMatchObject({ text: tenant, tier })
  })
})

describe('Fastify', () => {
  test.each([
    ['route options', (_app, cached, own) => ({ ...cached, preValidation: own })],
    ['onRequest', (_app, cached, own) => ({ onRequest: cached, preHandler: own })],
    ['preHandler', (_app, cached, own) => ({ preHandler: [cached, own] })],
    ['addHook', (app, cached, own) => app.addHook('onRequest', cached) && { preHandler: own }],
    ['register', (app, cached, own) => app.register(cached) && { preHandler: own }],
  ])('as %s, it leaves every hook to run, and what hooks read is no dependency', async (_how, add) => {
    const cache = pages()
    const keys = cache.tiercel.cache('keys', { loader: (key) => key === 'good' })
    const guard = async (request, reply) => (await keys.get(request.headers.key)) || reply.code(403).send()
    const app = Fastify()
    app.get(
      '/page',
      add(app, forFastify(cache), guard),
      (_request, reply) => void setImmediate(() => reply.send({ a: 1 })),
    )
    const get = await listen(app)
    await get('/page', { key: 'good' })
    await keys.invalidate('good')
    expect(await get('/page', { key: 'good' })).toMatchObject({ text: '{"a":1}', tier: 'local' })
    expect([
      (await get('/page', { key: 'bad' })).status,
      (await get('/none', { key: 'good' })).status,
    ]).toEqual([403, 404])
  })

  test('a hit has been through the schema once, and through the onSend hooks once', async () => {
    const cache = pages()
    const schema = { response: { 200: { type: 'object', properties: { name: { type: 'string' } } } } }
    const app = Fastify()
      .addHook('onRequest', forFastify(cache))
      .addHook('onSend', async ({ headers }, _reply, payload) => `[${headers.n},${payload}]`)
      .get('/page', { schema }, async () => ({ name: 'Ann', password: 'x' }))
      .get('/own', forFastify(cache, { scope: ({ headers }) => headers.n }), async ({ headers }) => headers.n)
    for (const n of [1, 2]) {
      expect((await app.inject({ url: '/page', headers: { n } })).json()).toEqual([n, { name: 'Ann' }])
      expect((await app.inject({ url: '/own', headers: { n } })).json()).toEqual([n, n])
    }
    expect(cache.stats().loads).toBe(3)
  })

  test('it works under the plugins for compression and cookies', async () => {
    const app = await Fastify()
      .register(fastifyCompress)
      .register(fastifyCookie)
      .register(forFastify(pages()))
    app
      .get('/page', async () => LARGE)
      .get('/in', async (_request, reply) => reply.setCookie('id', '1') && 'in')
    const get = await listen(app)
    await expectBothEncodings(get)
    expect([(await get('/page', GZIP)).tier, await tiers(get, '/in')]).toEqual(['local', PASSED])
  })

  test('bytes are stored, and a stream or a hijacked reply is passed through', async () => {
    const bytes = Buffer.from([0xff, 0, 1])
    const app = Fastify()
      .addHook('preHandler', forFastify(pages()))
      .get('/bytes', async () => bytes)
      .get('/stream', async () => new PassThrough().end('flow'))
      .get('/raw', (_request, reply) => void reply.hijack().raw.writeHead(200, reply.getHeaders()).end('raw'))
    const get = await listen(app)
    expect([await tiers(get, '/bytes'), await tiers(get, '/stream'), await tiers(get, '/raw')]).toEqual([
      CACHED,
      PASSED,
      PASSED,
    ])
    expect([(await get('/bytes')).bytes, (await get('/stream')).text]).toEqual([bytes, 'flow'])
  })

  test('it serves HTTP/2', async () => {
    const app = Fastify({ http2: true }).get('/page', forFastify(pages()), async ({ hostname }) => hostname)
    const client = connect(await app.listen({ host: '127.0.0.1', port: 0 }))
    onTestFinished(() => client.destroy() ?? app.close())
    for (const expected of ['MISS', 'HIT'])
      for (const host of ['a.test', 'b.test']) {
        const stream = client.request({ ':path': '/page', ':authority': host })
        const [headers] = await once(stream, 'response')
        expect([headers['x-cache'], await text(stream)]).toEqual([expected, host])
      }
  })
})

describe.each(['Express', 'Fastify'])('Nest on %s', (platform) => {
  async function application(type, caches = []) {
    const imports = [TiercelModule.forRoot({ redis: false }), TiercelModule.forFeature(caches)]
    return nestApp(platform, { imports, controllers: [type] })
  }

  test('guards and the interceptors around it run for each request', async () => {
    const prices = defineCache('prices')
    let [price, ended] = [10, 0]
    class Shop {
      async page() {
        return [await this.price()]
      }
      async price() {
        return price
      }
    }
    const guard = { canActivate: (context) => context.getArgs()[0].headers.key === 'good' }
    decorated(Shop, {
      page: [Get('page'), UseGuards(guard), Header('x-kind', 'list'), CachedResponse()],
      price: Cached(prices),
    })
    Controller()(Shop)
    const app = await application(Shop, [prices])
    app.useGlobalInterceptors({
      intercept: (context, next) =>
        next.handle().pipe(
          map((data) => context.getArgs()[1].header('x-ended', ended) && { data, count: data.length }),
          finalize(() => ended++),
        ),
    })
    const get = await listen(app)
    const good = () => get('/page', { key: 'good' })
    for (const [index, tier] of CACHED.entries()) {
      const headers = { 'x-kind': 'list', 'x-ended': `${index}` }
      expect(await good()).toMatchObject({ status: 200, text: '{"data":[10],"count":1}', tier, headers })
    }
    expect([(await get()).status, ended]).toEqual([403, 2])
    price = 12
    await app.get(TIERCEL).extension.cache('prices').invalidate([])
    expect((await good()).text).toBe('{"data":[12],"count":1}')
  })

  test('on a controller it serves each route, whichever way that answers, unless the route has its own', async () => {
    class Shop {
      own(response) {
        response.send('own')
      }
      moved() {}
      user() {
        return 'user'
      }
      one() {
        return 'one'
      }
      two() {
        return 'two'
      }
    }
    Res()(Shop.prototype, 'own', 0)
    decorated(Shop, {
      own: Get('own'),
      moved: [Get('moved'), Redirect('/own', 301)],
      user: [Get('user'), CachedResponse({ scope: ({ headers }) => headers.cookie })],
      one: [Get('page'), Version('1')],
      two: [Get('page'), Version('2')],
    })
    const definition = defineCache('pages')
    Reflect.decorate([Controller(), CachedResponse(definition)], Shop)
    const app = await application(Shop, [definition])
    const get = await listen(app.enableVersioning({ type: VersioningType.HEADER, header: 'v' }))
    for (const tier of CACHED) {
      expect(await get('/own')).toMatchObject({ text: 'own', tier })
      expect(await get('/moved')).toMatchObject({ status: 301, tier, headers: { location: '/own' } })
      expect(await get('/user', { cookie: 'a=1' })).toMatchObject({ text: 'user', tier })
      expect([await get('/page', { v: 1 }), await get('/page', { v: 2 })]).toMatchObject([
        { text: 'one', tier },
        { text: 'two', tier },
      ])
    }
    expect(app.get(TIERCEL).stats().caches).toMatchObject({ pages: { loads: 4 }, responses: { loads: 1 } })
  })
})
