import { followPostgres } from '@tiercel/invalidation/postgres'
import { expect, test } from 'vitest'
import { price, useShop } from './pg/shop.js'

const shop = useShop()
const schema = async () => (await shop.plain.query('select current_schema as name')).rows[0].name
const soon = (read) => expect.poll(read, { timeout: 8000 })

test("other programs' writes invalidate by key, through views, and after TRUNCATE; a new table is not cached", async () => {
  await shop.plain.query(
    'create table stock (id int primary key); create view stocked as select count(*)::int from stock',
  )
  const { tiercel, driver, pool, hits } = await shop.service({ tables: { products: {}, stocked: {} } })
  const feed = await followPostgres(tiercel, await driver.feed(shop.server.url))
  const first = async (sql) => Object.values((await pool.query(sql)).rows[0])[0]
  const isHit = async (read) => {
    const before = hits()
    await read()
    return hits() > before
  }
  const reads = [
    () => price(pool, 1),
    () => price(pool, 2),
    () => first('select sum(price)::int from products'),
    () => first('select * from stocked'),
  ]
  for (const read of reads) await soon(() => isHit(read)).toBe(true)
  await shop.plain.query('update products set price = 11 where id = 1; insert into stock values (1)')
  await soon(() => Promise.all([reads[0](), reads[2](), reads[3]()])).toEqual([11, 31, 1])
  expect(await isHit(reads[1])).toBe(true)

  await shop.plain.query('truncate products')
  await soon(reads[1]).toBe(undefined)

  await pool.query('create schema later; create table later.products (id int primary key)')
  await pool.query('select * from later.products')
  expect(await isHit(() => pool.query('select * from later.products'))).toBe(false)
  expect(JSON.stringify(driver.explain())).toContain("later.products is newer than the feed's rules")
  await feed.remove()
}, 30_000)

test('it refuses a missing table and a materialised view', async () => {
  await shop.plain.query('create materialized view sums as select 1')
  const feedOf = async (table) =>
    (await shop.service({ tables: { [table]: {} } })).driver.feed(shop.server.url)
  await expect(feedOf('absent')).rejects.toThrow('has no absent; run the migrations')
  await expect(feedOf(`${await schema()}.sums`)).rejects.toThrow('is a materialised view')
})
