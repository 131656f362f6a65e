import { randomUUID } from 'node:crypto'
import { withCache } from '@tiercel/adapters/pg'
import { type PostgresServer, startPostgres } from '@tiercel/testbed'
import pg from 'pg'
import { createTiercel } from 'tiercel'
import { afterAll, beforeAll, expect, onTestFinished } from 'vitest'

const call = (statement) => (typeof statement === 'string' ? [statement] : statement)

/** Gives `open`, which makes a database from `schema`, and a client that caches `tables` of it. */
export function useDatabases() {
  let server: PostgresServer
  beforeAll(async () => {
    server = await startPostgres()
  }, 120_000)
  afterAll(() => server?.[Symbol.asyncDispose]())

  return async function open(schema, tables, settings = {}) {
    const database = `d${randomUUID().slice(0, 8)}`
    await server.query(`create database ${database}`)
    const connection = { host: server.host, port: server.port, user: 'postgres', database }
    const plain = new pg.Client(connection)
    await plain.connect()
    await plain.query(schema)
    const tiercel = createTiercel({ redis: false, defaults: { doubleDelete: 0 } })
    const driver = withCache(pg, tiercel, { tables: Object.fromEntries(tables.map((table) => [table, {}])) })
    const client = new driver.Client({ ...connection, ...settings })
    await client.connect()
    onTestFinished(() => Promise.all([client.end(), plain.end()]).then(() => tiercel.close()))
    const hits = () => driver.explain().reduce((sum, report) => sum + report.hits, 0)
    const run = (statement) => client.query(...call(statement))
    const isHit = async (read) => {
      const before = hits()
      await run(read)
      return hits() > before
    }
    const warm = async (read) => {
      await run(read)
      expect(await isHit(read), `${read} is cached`).toBe(true)
    }
    const truth = async (read) => (await plain.query(...call(read))).rows
    return {
      ...{ plain, tiercel, driver, client, run, isHit, warm },
      /** The write changes what the read gives, and the cache follows. */
      async changes(read, write) {
        await warm(read)
        const before = await truth(read)
        await run(write)
        const after = await truth(read)
        expect(after, `${write} changes ${read}`).not.toEqual(before)
        expect.soft((await run(read)).rows, `${read} after ${write}`).toEqual(after)
      },
      async spares(read, ...writes) {
        for (const write of writes) {
          await warm(read)
          await run(write)
          expect.soft(await isHit(read), `${write} spares ${read}`).toBe(true)
        }
        expect((await run(read)).rows).toEqual(await truth(read))
      },
      async refuses(...reads) {
        for (const read of reads) {
          await run(read)
          expect.soft(await isHit(read), `${read} is not cached`).toBe(false)
        }
      },
    }
  }
}
