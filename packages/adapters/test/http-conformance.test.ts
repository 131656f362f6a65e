import { AsyncLocalStorage } from 'node:async_hooks'
import { responseContext } from '@tiercel/adapters/express'
import { describe, expect, test } from 'vitest'
import { eventually, open, useFleet } from '../../core/test/support/fleet.js'
import { gate, manualClock } from '../../core/test/support/source.js'
import { FRAMEWORKS } from './http/servers.js'

const fleet = useFleet()
const times = (count, make) => Promise.all(Array.from({ length: count }, (_, index) => make(index)))
const texts = (responses) => responses.map(({ text }) => text)

describe.each(FRAMEWORKS)('%s', (_name, serve) => {
  /** `handler` also gets the number of its run, which is its body if it gives none. */
  async function site(handler = () => {}, { policy, count = 1, instance, ...setup } = {}) {
    const made = { runs: 0 }
    const counted = async (request, response) => {
      const run = ++made.runs
      return (await handler(request, response, run)) ?? String(run)
    }
    const caches = instance
      ? [instance.cache('pages', policy)]
      : await fleet.caches(count, 'pages', { expireAfterWrite: '1h', ...policy })
    const [get, other] = await Promise.all(caches.map((cache) => serve(cache, counted, setup)))
    const waiting = (count) => eventually(() => expect(caches[0].stats().coalesced).toBe(count))
    return Object.assign(made, { get, other, caches, cache: caches[0], waiting })
  }

  /** An instance whose time a test moves. */
  function timed() {
    const clock = manualClock()
    return { clock, instance: open({ redis: false, clock, defaults: { jitter: 0 } }) }
  }

  test('a handler runs once for the fleet, and each answer names its tier', async () => {
    const held = gate()
    const app = await site(
      async (request, response) => {
        await held.opened
        response.header('link', ['<a>', '<b>'])
        return { path: request.originalUrl, name: 'Café' }
      },
      { count: 2 },
    )
    const burst = times(10, (index) => (index < 5 ? app.get : app.other)())
    await eventually(() => expect(app.caches.map((cache) => cache.stats().coalesced)).toEqual([4, 4]))
    held.open()
    expect(new Set(texts(await burst))).toEqual(new Set(['{"path":"/page","name":"Café"}']))
    expect(app.runs).toBe(1)

    const answers = [await app.get('/b'), await app.other('/b'), await app.other('/b')]
    expect(answers.map(({ headers }) => [headers['cache-status'], headers['x-cache'], headers.age])).toEqual([
      ['tiercel; fwd=miss; detail=source', 'MISS', undefined],
      ['tiercel; hit; detail=redis', 'HIT', '0'],
      ['tiercel; hit; detail=local', 'HIT', '0'],
    ])
    const lasting = ({ date, age, 'cache-status': _status, 'x-cache': _cache, ...rest }) => rest
    for (const { headers } of answers) expect(lasting(headers)).toEqual(lasting(answers[0].headers))
  })

  test('a response ends when something that it read does, and not before', async () => {
    const prices = new Map([[1, 10]])
    const instances = await times(2, () => fleet.instance())
    const products = instances.map((tiercel) => tiercel.cache('products', { loader: (id) => prices.get(id) }))
    const [a, b] = await times(2, (index) =>
      serve(instances[index].cache('pages'), async () => ({ price: await products[index].get(1) }), {}),
    )
    await a()
    await b()
    await products[0].invalidate(2)
    expect([(await a()).tier, (await b()).tier]).toEqual(['local', 'local'])
    await products[1].update(1, async () => prices.set(1, 12))
    expect((await b()).text).toBe('{"price":12}')
    await eventually(async () => expect((await a()).text).toBe('{"price":12}'))
  })

  test('a handler or an option tags a response', async () => {
    const app = await site((request) => responseContext(request).tag('list'), {
      options: { tags: () => ['all'] },
    })
    expect(texts([await app.get(), await app.get()])).toEqual(['1', '1'])
    await app.cache.tiercel.invalidateTag('list')
    expect((await app.get()).text).toBe('2')
    await app.cache.tiercel.invalidateTag('all')
    expect((await app.get()).text).toBe('3')
  })

  test('a client that has the response gets 304, and a 304 is never stored', async () => {
    const modified = 'Tue, 01 Sep 2026 10:00:00 GMT'
    const app = await site((_request, response) => response.header('last-modified', modified) && 'same')
    const { etag } = (await app.get('/first')).headers
    for (const [path, condition] of [
      ['/a', { 'if-none-match': `"other", ${etag}` }],
      ['/b', { 'if-modified-since': modified }],
    ]) {
      for (const tier of ['source', 'local']) {
        const answer = await app.get(path, condition)
        expect(answer).toMatchObject({ status: 304, text: '', tier, headers: { etag } })
        expect(answer.headers['content-type']).toBeUndefined()
      }
      const whole = await app.get(path, { 'if-none-match': '"other"', 'if-modified-since': modified })
      expect(whole).toMatchObject({ status: 200, text: 'same', tier: 'local' })
    }
  })

  test('HEAD is answered from what GET stored, and stores nothing', async () => {
    const app = await site(() => 'body')
    const head = () => app.get('/page', {}, { method: 'HEAD' })
    expect(await head()).toMatchObject({ status: 200, text: '', tier: 'source' })
    await app.get()
    const { text, headers } = await app.get()
    expect(text).toBe('body')
    expect(await head()).toMatchObject({
      text: '',
      tier: 'local',
      headers: { etag: headers.etag, 'content-length': '4' },
    })
  })

  test.each(['handler', 'before', 'late'])(
    'each variant of a Vary set by %s has its own response',
    async (by) => {
      const held = gate()
      const vary = (_request, response, next) => {
        response.header('vary', 'Accept-Language')
        next?.()
      }
      const app = await site(
        async (request, response) => {
          if (by === 'handler') vary(request, response)
          await held.opened
          return request.headers['accept-language'] ?? 'none'
        },
        { [by]: vary },
      )
      const languages = ['en', 'fr', 'none', 'en', 'fr', 'none']
      const all = () =>
        Promise.all(
          languages.map((each) => app.get('/page', each === 'none' ? {} : { 'accept-language': each })),
        )
      const first = all()
      await app.waiting(5)
      held.open()
      const [missed, hit] = [await first, await all()]
      expect([texts(missed), texts(hit), app.runs]).toEqual([languages, languages, 3])
      expect(hit[0].headers.vary).toBe('Accept-Language')
    },
  )

  test('the scheme, host, path and query are in the key', async () => {
    const app = await site(undefined, { trustProxy: true })
    const long = `/page?q=${'x'.repeat(16_000)}`
    const requests = [
      ['/page', { host: 'a.test' }],
      ['/page', { host: 'b.test' }],
      ['/page', { host: 'a.test:81' }],
      ['/page?q=1', { host: 'a.test' }],
      ['/x/page', { host: 'a.test' }],
      ['/page', { host: 'a.test/x' }],
      ['/page', { host: 'a.test', 'x-forwarded-proto': 'https' }],
      ['/page', { host: 'a.test', 'x-forwarded-prefix': '/shop' }],
      ['/page', { host: 'pod-1', 'x-forwarded-host': 'a.test' }],
      ['/page', { host: 'pod-1', 'x-forwarded-host': 'b.test' }],
      [`${long}1`],
      [`${long}2`],
    ]
    for (const _pass of [1, 2])
      for (const [index, request] of requests.entries())
        expect((await app.get(...request)).text).toBe(`${index + 1}`)
    expect((await app.get('/page', { host: 'pod-2', 'x-forwarded-host': 'a.test' })).text).toBe('9')
  })

  test('a forwarded host that is not trusted reaches no other host’s response', async () => {
    const app = await site((request) => request.hostname)
    const from = async (host) => (await app.get('/page', { host, 'x-forwarded-host': 'a.test' })).text
    expect([await from('b.test'), await from('a.test')]).toEqual(['b.test', 'a.test'])
  })

  test('a request with credentials, or of another kind, neither reads nor fills the cache', async () => {
    const before = (request, _response, next) => {
      request.user = request.headers['x-signed-in']
      next()
    }
    const app = await site(undefined, { before })
    const requests = [
      ...['authorization', 'cookie', 'x-api-key', 'x-signed-in', 'range', 'if-match'].map((name) => [
        { [name]: 'a=1' },
      ]),
      [{ 'content-length': 1 }, { body: 'x' }],
      [{}, { method: 'POST' }],
    ]
    for (const _pass of [1, 2]) {
      for (const request of requests) expect((await app.get('/page', ...request)).text).toBe(`${app.runs}`)
      expect((await app.get()).text).toBe(`${requests.length + 1}`)
    }
    expect(app.runs).toBe(2 * requests.length + 1)
  })

  test.each(['policy', 'options'])(
    'under the scope of its %s, each user has responses of their own',
    async (by) => {
      const user = new AsyncLocalStorage()
      const app = await site(undefined, {
        before: (request, _response, next) => user.run(request.headers.authorization, next),
        [by]: { scope: by === 'policy' ? () => user.getStore() : (request) => request.headers.authorization },
      })
      const as = async (headers) => (await app.get('/page', headers)).text
      const [ann, bob, unknown] = [{ authorization: 'ann' }, { authorization: 'bob' }, { cookie: 'a=1' }]
      expect([await as(ann), await as(bob), await as(ann), await as(bob)]).toEqual(['1', '2', '1', '2'])
      expect([await as(unknown), await as(unknown), await as({})]).toEqual(['3', '4', '5'])
    },
  )

  const header = (name, value) => (_request, response) => void response.header(name, value)
  test.each([
    ['Set-Cookie', header('set-cookie', 'id=1')],
    ['a late Set-Cookie', undefined, { late: header('set-cookie', 'id=1') }],
    ['private', header('cache-control', 'max-age=60, Private')],
    ['a late no-store', undefined, { late: header('cache-control', 'no-store') }],
    ['Vary: *', header('vary', 'accept, *')],
    ['status 404', (_request, response) => void response.status(404)],
    ['status 503', (_request, response) => void response.status(503)],
    ['skipCache', (request) => responseContext(request).skipCache()],
    ['too many bytes', (_request, _response, run) => `${run}éé`, { options: { maxBytes: 4 } }],
  ])(
    'a response with %s goes to nobody else, and those who waited run together',
    async (_why, mark, setup) => {
      const [first, rest] = [gate(), gate()]
      const app = await site(async (request, response, run) => {
        await (run === 1 ? first : rest).opened
        return mark?.(request, response, run)
      }, setup)
      const answers = times(4, () => app.get())
      await app.waiting(3)
      first.open()
      await eventually(() => expect(app.runs).toBe(4))
      rest.open()
      expect(new Set(texts(await answers)).size).toBe(4)
      expect([(await app.get()).tier, app.runs, app.cache.tiercel.errors]).toEqual(['source', 5, []])
    },
  )

  test('a route that is never shared stops waiting, and is cached again once it can be', async () => {
    let [isPrivate, held] = [true, undefined]
    const app = await site(async (_request, response) => {
      if (isPrivate) response.header('cache-control', 'no-store')
      await held?.opened
    })
    for (let run = 0; run < 3; run++) await app.get()
    held = gate()
    const together = times(20, () => app.get())
    await eventually(() => expect(app.runs).toBe(23))
    held.open()
    await together
    expect(app.cache.stats().loads).toBe(3)
    isPrivate = false
    expect(texts([await app.get(), await app.get(), await app.get()])).toEqual(['24', '25', '25'])
  })

  test('an error goes to the framework, and is not stored', async () => {
    const app = await site((_request, _response, run) =>
      run === 1 ? Promise.reject(new Error('no')) : undefined,
    )
    expect((await app.get()).status).toBe(500)
    expect(texts([await app.get(), await app.get()])).toEqual(['2', '2'])
  })

  test('only a permanent redirect is stored', async () => {
    const app = await site((request, response) => {
      response.status(Number(request.originalUrl.slice(1))).header('location', '/there')
    })
    for (const [status, tier] of [
      [301, 'local'],
      [302, 'source'],
      [204, 'local'],
    ]) {
      await app.get(`/${status}`)
      expect(await app.get(`/${status}`)).toMatchObject({ status, tier, headers: { location: '/there' } })
    }
  })

  test('headers that belong to one request are not replayed', async () => {
    const app = await site(
      (_request, response) => {
        response.header('x-kept', 'yes').header('x-request-id', 'own').header('connection', 'close, x-hop')
        response
          .header('x-hop', '1')
          .header('link', [response.getHeader('link'), '<all>'])
          .removeHeader('x-frame-options')
      },
      {
        before(request, response, next) {
          const { who } = request.headers
          if (who === 'ann') response.header('access-control-allow-origin', 'ann')
          response.header('x-early', who).header('link', `<${who}>`).header('x-frame-options', 'DENY')
          next()
        },
        late: (request, response) => request.headers.who === 'ann' && response.header('x-late', 'ann'),
      },
    )
    await app.get('/page', { who: 'ann' })
    const { headers, tier } = await app.get('/page', { who: 'bob' })
    expect([tier, headers]).toMatchObject([
      'local',
      { 'x-kept': 'yes', 'x-early': 'bob', link: '<bob>, <all>' },
    ])
    for (const name of ['access-control-allow-origin', 'x-late', 'x-request-id', 'x-hop', 'x-frame-options'])
      expect(headers).not.toHaveProperty(name)
  })

  test('a page that holds its request’s CSP nonce is not stored', async () => {
    let count = 0
    const before = (request, response, next) => {
      request.nonce = `r4nd+0m${++count}==`
      response.header('content-security-policy', `script-src 'nonce-${request.nonce}'`)
      next()
    }
    const app = await site(
      ({ originalUrl, nonce }) => (originalUrl === '/page' ? `<script nonce="${nonce}">` : 'x'),
      { before },
    )
    await Promise.all([app.get(), app.get('/plain')])
    expect([(await app.get()).tier, (await app.get('/plain')).tier]).toEqual(['source', 'local'])
  })

  test('when the client whose handler runs leaves, one of the others takes over', async () => {
    const held = gate()
    const app = await site(async (_request, _response, run) =>
      run === 1 ? held.opened.then(() => 'cut short') : undefined,
    )
    const leaving = new AbortController()
    const left = app.get('/page', {}, { signal: leaving.signal }).catch(() => 'left')
    await eventually(() => expect(app.runs).toBe(1))
    const others = times(3, () => app.get())
    await app.waiting(3)
    leaving.abort()
    expect([await left, ...texts(await others)]).toEqual(['left', '2', '2', '2'])
    held.open()
    expect((await app.get()).text).toBe('2')
  })

  test('a load that is shed is a 503, and one that times out fails nobody', async () => {
    const held = gate()
    const policy = { maxConcurrentLoads: 1, maxQueuedLoads: 0, loadTimeout: 150 }
    const app = await site((_request, _response, run) => (run === 1 ? held.opened : undefined), { policy })
    const slow = app.get()
    await eventually(() => expect(app.runs).toBe(1))
    const [waited, shed] = await Promise.all([app.get(), app.get('/other')])
    held.open()
    expect([shed.status, waited.status, (await slow).text]).toEqual([503, 200, '1'])
  })

  test.each([{}, { staleIfError: '1h' }])(
    'a response’s own max-age bounds its life, under %j',
    async (policy) => {
      const { clock, instance } = timed()
      const app = await site(
        (request, response) => void response.header('cache-control', request.headers.control),
        { instance, policy },
      )
      for (const [control, isCached] of [
        ['max-age=10', true],
        ['max-age=0, s-maxage=10', true],
        ['max-age=0', false],
        ['no-cache', false],
      ]) {
        const get = () => app.get(`/${encodeURIComponent(control)}`, { control, 'cache-control': 'no-cache' })
        await get()
        clock.advance(9000)
        expect((await get()).headers.age, control).toBe(isCached ? '9' : undefined)
        clock.advance(1000)
        expect([(await get()).tier, (await get()).tier]).toEqual(['source', isCached ? 'local' : 'source'])
      }
    },
  )

  test('with staleIfError, an expired response stands in for a failure', async () => {
    const { clock, instance } = timed()
    const app = await site(
      (_request, response, run) => {
        response.header(`x-run-${run}`, 'yes')
        return run === 1 ? { good: true } : Promise.reject(new Error('down'))
      },
      { instance, policy: { expireAfterWrite: '1m', staleIfError: '1m' } },
    )
    const good = await app.get()
    clock.advance(61_000)
    const stale = await app.get()
    expect(stale).toMatchObject({
      status: 200,
      text: good.text,
      tier: 'stale',
      headers: { etag: good.headers.etag },
    })
    expect(stale.headers).not.toHaveProperty('x-run-2')
    clock.advance(60_000)
    expect((await app.get()).status).toBe(500)
  })

  test('with refreshAfterWrite, one request runs the handler while the others get the old response', async () => {
    const { clock, instance } = timed()
    const held = gate()
    const app = await site(
      (_request, _response, run) =>
        run === 3 ? Promise.reject(new Error('down')) : run === 2 ? held.opened : undefined,
      { instance, policy: { refreshAfterWrite: '1m' } },
    )
    await app.get()
    clock.advance(61_000)
    const refreshing = app.get()
    await eventually(() => expect(app.runs).toBe(2))
    expect(texts(await times(3, () => app.get()))).toEqual(['1', '1', '1'])
    held.open()
    expect(texts([await refreshing, await app.get()])).toEqual(['2', '2'])
    clock.advance(61_000)
    expect([await app.get(), await app.get()]).toMatchObject([{ text: '2', tier: 'stale' }, { text: '4' }])
  })

  test('in shadow mode every request reaches the handler, and only a changed response is blamed', async () => {
    const greetings = { en: 'hello', fr: 'bonjour' }
    const greet = (request, response) => {
      response.header('vary', 'Accept-Language')
      return greetings[request.headers['accept-language']]
    }
    const app = await site(greet, { policy: { mode: 'shadow', maxStaleness: 200, doubleDelete: 0 } })
    const ask = async (language) => (await app.get('/page', { 'accept-language': language })).text
    for (const language of ['en', 'fr', 'en', 'fr', 'en'])
      expect(await ask(language)).toBe(greetings[language])
    greetings.fr = 'salut'
    expect([await ask('fr'), app.runs]).toEqual(['salut', 6])
    await eventually(() =>
      expect(app.cache.stats().shadow).toEqual({ requests: 6, wouldHit: 3, wouldBeStale: 1 }),
    )
  })

  test('a cache in bypass, or closed, leaves every request to the handler', async () => {
    const app = await site(undefined, { policy: { values: 'copied', fallback: () => 'not a response' } })
    expect(texts([await app.get(), await app.get()])).toEqual(['1', '1'])
    app.cache.setMode('bypass')
    expect(texts([await app.get(), await app.get()])).toEqual(['2', '3'])
    await app.cache.tiercel.close()
    expect((await app.get()).text).toBe('4')
  })

  test('a scope that is not text is an error, and is not taken for one user', async () => {
    const app = await site(undefined, { options: { scope: async () => 'ann' } })
    expect([(await app.get()).status, app.runs]).toEqual([500, 0])
  })
})
