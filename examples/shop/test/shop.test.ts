import { readFileSync } from 'node:fs'
import { setTimeout } from 'node:timers/promises'
import { startPrometheus } from '@tiercel/testbed'
import { afterAll, beforeAll, expect, onTestFinished, test, vi } from 'vitest'
import { startShop } from '../src/shop.js'

const shop = {}
beforeAll(async () => void Object.assign(shop, await startShop({ TIERCEL_SESSIONS_MODE: 'shadow' })))
afterAll(async () => expect(await shop.stop()).toEqual([0, 0, 0]))

async function call(url, method = 'GET', body = undefined, authorization = '') {
  const headers = { authorization, ...(body && { 'content-type': 'application/json' }) }
  const response = await fetch(url, { method, headers, body: JSON.stringify(body) })
  return response.ok ? response.json() : response.status
}
const onBoth = (path, ...rest) => Promise.all(shop.catalogues.map((url) => call(url + path, ...rest)))
const bothShow = (path, expected) =>
  vi.waitFor(async () => expect(await onBoth(path)).toMatchObject([expected, expected]), 10_000)

test('a price that the admin service or psql changes is seen by both catalogues', async () => {
  await bothShow('/health', { status: 'ok' })
  await bothShow('/products/1', { price: 11 })
  await call(`${shop.admin}/products/1/price`, 'PUT', { price: 5 })
  await bothShow('/products/1', { price: 5 })
  await shop.postgres.query('update products set price = 7 where id = 1')
  await bothShow('/products/1', { price: 7 })
  await vi.waitFor(
    async () => expect(await shop.postgres.query('select id from views')).toEqual([{ id: 1 }]),
    10_000,
  )
})

test('a new product replaces its cached absence, and joins the search pages', async () => {
  expect([await onBoth('/products/501'), await onBoth('/search?text=samovar')]).toEqual([
    [404, 404],
    [[], []],
  ])
  await call(`${shop.admin}/products`, 'POST', { name: 'Samovar', price: 90, units: 1 })
  await bothShow('/products/501', { name: 'Samovar' })
  await bothShow('/products/501/stock', { inStock: 1 })
  await bothShow('/search?text=samovar', [{ name: 'Samovar' }])
})

test('a search page ends when a product on it changes, and stays when another does', async () => {
  const path = '/search?text=no.%20499'
  const state = async (url) => (await fetch(url + path)).headers.get('x-cache')
  const bothHit = async () => expect(await Promise.all(shop.catalogues.map(state))).toEqual(['HIT', 'HIT'])
  // What is loaded just after the last test's write is held off for a second.
  await setTimeout(1500)
  await vi.waitFor(bothHit, 5000)
  await call(`${shop.admin}/products/3/price`, 'PUT', { price: 2 })
  await bothShow('/products/3', { price: 2 })
  await bothHit()
  await call(`${shop.admin}/products/499/price`, 'PUT', { price: 2 })
  await bothShow(path, [{ id: 499, price: 2 }])
})

test('a lookup by email follows its seller to a new address', async () => {
  await bothShow('/sellers/Ann@example.com', { name: 'Ann' })
  expect(await onBoth('/sellers/anna@example.com')).toEqual([404, 404])
  await call(`${shop.admin}/sellers/1`, 'PUT', { name: 'Anna', email: 'Anna@example.com' })
  await bothShow('/sellers/anna@example.com', { name: 'Anna' })
  await vi.waitFor(async () => expect(await onBoth('/sellers/Ann@example.com')).toEqual([404, 404]))
})

test('stock is never oversold or shown late, and a session ends everywhere', async () => {
  const { token } = await call(`${shop.admin}/sessions`, 'POST', { user: 'buyer' })
  const order = () => onBoth('/products/2/orders', 'POST', undefined, token)
  await bothShow('/products/2/stock', { inStock: 3 })
  const results = (await Promise.all([order(), order(), order()])).flat()
  expect(results.filter((result) => result === 409)).toHaveLength(3)
  expect(await onBoth('/products/2/stock')).toMatchObject([{ inStock: 0 }, { inStock: 0 }])
  await call(`${shop.admin}/sessions`, 'DELETE', undefined, token)
  await vi.waitFor(async () => expect(await order()).toEqual([401, 401]), 5000)
})

test('every query of the dashboard and the alerts finds data in a Prometheus that scrapes the shop', {
  timeout: 180_000,
}, async () => {
  const read = (name) =>
    readFileSync(new URL(`../../../packages/adapters/monitoring/${name}`, import.meta.url), 'utf8')
  const targets = [...shop.catalogues, shop.admin].map((url) => new URL(url).host)
  const prometheus = await startPrometheus({
    scrape_configs: [{ job_name: 'shop', scrape_interval: '1s', static_configs: [{ targets }] }],
  })
  onTestFinished(() => prometheus.kill())
  const { panels } = JSON.parse(read('dashboard.json'))
  const queries = panels.flatMap((panel) =>
    panel.targets.map(({ expr }) =>
      expr
        .replaceAll('$fleet', 'shop')
        .replaceAll('$__rate_interval', '1m')
        .replace(/ offset \w+/g, ''),
    ),
  )
  for (const query of [...queries, ...read('alerts.yml').match(/tiercel_\w+/g)]) {
    await vi.waitFor(async () => {
      // The panels of shadow mode show only caches that are being read in it.
      await onBoth('/products/1/orders', 'POST', undefined, 'no such session')
      expect(await prometheus.query(query), query).not.toEqual([])
    }, 30_000)
  }
})
