import { createCache } from '@tiercel/adapters/cache-manager'
import { Cached, cacheToken, TIERCEL, TiercelModule } from '@tiercel/adapters/nestjs'
import { defineCache } from 'tiercel'
import { expect, test } from 'vitest'
import { eventually, useFleet } from '../../core/test/support/fleet.js'
import { decorated, start } from './nest/applications.js'

const fleet = useFleet()
const methods = { inner: defineCache('inner'), outer: defineCache('outer') }

/** An application with each way to cache `load`, and to invalidate what it cached. */
async function application() {
  class Service {
    inner(_id, load) {
      return load()
    }
    outer(_id, load) {
      return load()
    }
  }
  const key = (id) => id
  decorated(Service, { inner: Cached(methods.inner, { key }), outer: Cached(methods.outer, { key }) })
  const options = { redis: fleet.deployment.redis, namespace: fleet.namespace, redisTimeout: '5s' }
  const app = await start({
    imports: [TiercelModule.forRoot(options), TiercelModule.forFeature(Object.values(methods))],
    providers: [Service],
  })
  const tiercel = app.get(TIERCEL)
  await tiercel.ready()
  const [manager, cache] = [createCache({ tiercel }), tiercel.cache('plain')]
  return {
    '@Cached': {
      read: (level, load) => app.get(Service)[level](level, load),
      drop: (id) => app.get(cacheToken(methods.inner)).invalidate(id),
    },
    wrap: { read: manager.wrap, drop: manager.del },
    get: { read: (level, loader) => cache.get(level, { loader }), drop: (id) => cache.invalidate(id) },
  }
}

test.each([
  ['@Cached', '@Cached'],
  ['@Cached', 'wrap'],
  ['@Cached', 'get'],
  ['wrap', '@Cached'],
  ['wrap', 'wrap'],
  ['wrap', 'get'],
  ['get', '@Cached'],
  ['get', 'wrap'],
])('an entry of %s follows one of %s that it read, on every instance', async (outer, inner) => {
  const [a, b] = await Promise.all([application(), application()])
  let [price, builds] = [10, 0]
  const page = (app) =>
    app[outer].read('outer', async () => ({
      build: ++builds,
      price: await app[inner].read('inner', async () => price),
    }))
  await page(a)
  await a[inner].drop('another')
  expect([await page(a), await page(b)]).toEqual(Array(2).fill({ build: 1, price: 10 }))
  price = 12
  await a[inner].drop('inner')
  expect(await page(a)).toMatchObject({ price: 12 })
  await eventually(async () => expect(await page(b)).toMatchObject({ price: 12 }))
})
