// Each driver, loaded in the given way, answers a repeated read from the cache, and a read after a write from the database.
import assert from 'node:assert/strict'
import { createRequire } from 'node:module'

const [how, addresses] = process.argv.slice(2)
const { postgres, mysql } = JSON.parse(addresses)
const load = how === 'require' ? createRequire(import.meta.url) : (name) => import(name)
const { createTiercel } = await load('tiercel')

const DRIVERS = [
  ['pg', 'pg', (driver) => new driver.Pool({ connectionString: postgres }), ({ rows }) => rows],
  ['mysql2', 'mysql2', (driver) => driver.createPool(mysql).promise(), ([rows]) => rows],
  ['mysql2/promise', 'mysql2', (driver) => driver.createPool(mysql), ([rows]) => rows],
  ['mariadb', 'mariadb', (driver) => driver.createPool(mysql), (rows) => rows],
]

for (const [name, subpath, connect, rowsOf] of DRIVERS) {
  const tiercel = createTiercel({ redis: false })
  const { withCache } = await load(`@tiercel/adapters/${subpath}`)
  const driver = withCache(await load(name), tiercel, { tables: { products: { doubleDelete: 0 } } })
  const pool = connect(driver)
  const price = async () => rowsOf(await pool.query('select price from products where id = 1'))[0].price
  await pool.query('create table products (id int primary key, price int)')
  await pool.query('insert into products values (1, 10)')
  assert.deepEqual([await price(), await price()], [10, 10], name)
  assert.equal(driver.explain().find(({ kind }) => kind === 'read')?.hits, 1, name)
  await pool.query('update products set price = 11')
  assert.equal(await price(), 11, name)
  await pool.query('drop table products')
  await pool.end()
  await tiercel.close()
}
