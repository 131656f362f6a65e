// Updates a price through Drizzle, and is killed as the server reports the commit, before the driver hears of it.
import { withCache } from '@tiercel/adapters/pg'
import { eq } from 'drizzle-orm'
import { drizzle } from 'drizzle-orm/node-postgres'
import { integer, pgTable } from 'drizzle-orm/pg-core'
import pg from 'pg'
import { createTiercel } from 'tiercel'

const { redis, namespace, url, how, price } = JSON.parse(process.argv[2])
const tiercel = createTiercel({ redis, namespace, redisTimeout: '5s' })
await tiercel.ready()
const client = new (withCache(pg, tiercel, { tables: {} }).Client)(url)
await client.connect()

let hasUpdated = false
client.connection.prependListener('commandComplete', ({ text }) => (hasUpdated ||= text.startsWith('UPDATE')))
client.connection.prependListener('readyForQuery', ({ status }) => {
  if (hasUpdated && status === 'I') process.kill(process.pid, 'SIGKILL')
})

const products = pgTable('products', { id: integer(), price: integer() })
const ofAll = (db) => db.update(products).set({ price })
const byId = (db) => ofAll(db).where(eq(products.id, 1))
await { ofAll, byId, inTransaction: (db) => db.transaction(byId) }[how](drizzle(client))
process.exit()
