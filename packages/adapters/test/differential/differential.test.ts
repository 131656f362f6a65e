import { startRedis } from '@tiercel/testbed'
import { afterAll, expect, test } from 'vitest'
import { startServer } from './databases.js'
import { run } from './run.js'

const [redis, postgres, mysql] = await Promise.all([startRedis(), startServer('pg'), startServer('mysql2')])
afterAll(() => Promise.all([redis, postgres, mysql].map((server) => server.stop())))

test.concurrent.each([
  { driver: 'pg', server: postgres, length: 3, seed: 1, share: 1, hits: 10_000 },
  { driver: 'mysql2', server: mysql, length: 4, seed: 0, share: 0.5, hits: 3000 },
  { driver: 'mariadb', server: mysql, length: 4, seed: 6, share: 0.5, hits: 3000 },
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
