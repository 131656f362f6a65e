// Each subpath loads beside a release that it does not support, and refuses it with the remedy.
import assert from 'node:assert/strict'
import { createRequire } from 'node:module'
import { createTiercel } from 'tiercel'

const require = createRequire(import.meta.url)
const tiercel = createTiercel({ redis: false })
// The refusal comes before any connection, so the address is only one that the check owns.
const feed = { connection: process.env.REDIS_URL, tables: { users: { cache: tiercel.cache('users') } } }

for (const load of [(name) => import(name), require]) {
  const { followPostgres } = await load('@tiercel/invalidation/postgres')
  await assert.rejects(followPostgres(tiercel, feed), {
    name: 'FeedSetupError',
    message: /install pg-logical-replication 2\.7 or later.*install pg 8\.11 or later/s,
  })
  const { followMysql } = await load('@tiercel/invalidation/mysql')
  await assert.rejects(followMysql(tiercel, feed), {
    name: 'FeedSetupError',
    message: /install @vlasky\/zongji 0\.9 or later/,
  })
  for (const name of ['pg', 'mysql2', 'mariadb']) {
    const [driver, { withCache }] = [await load(name), await load(`@tiercel/adapters/${name}`)]
    assert.throws(() => withCache(driver, tiercel, { tables: {} }), new RegExp(`install ${name} \\d`))
  }
}
