import { mysqlFlavours, startRedis } from '@tiercel/testbed'
import { afterAll, expect, test } from 'vitest'
import { startServer } from './databases.js'
import { run } from './run.js'

// MariaDB, where there is one, makes its tables several times faster.
const flavour = (await mysqlFlavours()).at(-1)
const [redis, postgres, mysql] = await Promise.all([
  startRedis(),
  startServer('pg'),
  startServer('mysql2', flavour),
])
afterAll(() => Promise.all([redis, postgres, mysql].map((server) => server.stop())))

test.each([
  { driver: 'pg', server: postgres, length: 3, seed: 1, share: 1, hits: 5000 },
  { driver: 'mysql2', server: mysql, length: 3, seed: 0, share: 0.5, hits: 1500 },
  { driver: 'mariadb', server: mysql, length: 7, seed: 7, share: 0.5, hits: 1500 },
])(
  'through $driver, the cache answers as the database does',
  { timeout: 180_000 },
  async ({ driver, server, length, seed, share, hits }) => {
    const database = server.through(driver)
    const { withCache } = await import(`../../dist/${driver}/index.js`)
    const rounds = Object.keys(database.scenes).length * share
    const totals = await run(
      { database, redis: redis.url, withCache, name: driver },
      { seed, length, isDone: (done) => done.rounds >= rounds },
    )
    if (totals.failure !== undefined) expect.fail(totals.failure)
    expect(totals.hits).toBeGreaterThan(hits)
  },
)
