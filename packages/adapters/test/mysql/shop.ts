import { withCache as withMariadb } from '@tiercel/adapters/mariadb'
import { withCache as withMysql2 } from '@tiercel/adapters/mysql2'
import { type MysqlServer, mysqlFlavours, startMysql } from '@tiercel/testbed'
import mariadb from 'mariadb'
import mysql2 from 'mysql2/promise'
import { afterAll, beforeAll, onTestFinished } from 'vitest'

export const flavours = await mysqlFlavours()

/** Each driver, with what makes their calls alike. */
const drivers = {
  mysql2: {
    ...{
      module: mysql2,
      withCache: withMysql2,
      localFiles: { flags: ['LOCAL_FILES'] },
      rowsOf: ([rows]) => rows,
    },
    columnsOf: ([, fields]) =>
      fields.map((field) => [field.name, field.table, field.columnType, field.flags]),
  },
  mariadb: {
    ...{
      module: mariadb,
      withCache: withMariadb,
      localFiles: { permitLocalInfile: true },
      rowsOf: (rows) => rows,
    },
    columnsOf: ({ meta }) => meta.map((field) => [field.name(), field.table(), field.type, field.flags]),
  },
}

const SCHEMA = `
  create table products (id int primary key, price int);
  create table notes (id int primary key, text varchar(50));
  insert into products values (1, 10), (2, 20);
  insert into notes values (1, 'first')`
export const PRICE = 'select price from products where id = 1'

let databases = 0

/** A server for the `describe` block. `open` gives a test a database of its own, and a driver with a cache. */
export function useShop(fleet, flavour) {
  let server: MysqlServer
  beforeAll(async () => {
    server = await startMysql({ flavour })
  })
  afterAll(() => server?.[Symbol.asyncDispose]())

  return async function open(name, { schema = '', tables = ['products', 'notes'], policy = {} } = {}) {
    const { module, withCache, rowsOf, ...traits } = drivers[name]
    const { host, port, user, password } = server
    const database = `shop${++databases}`
    const address = { host, port, user, password, database, allowPublicKeyRetrieval: true }
    const admin = await mysql2.createConnection({ ...address, database: undefined, multipleStatements: true })
    await admin.query(`create database ${database}; use ${database}; ${SCHEMA}; ${schema}`)
    onTestFinished(async () => {
      await admin.query(`drop database ${database}`)
      await admin.end()
    })
    const policies = Object.fromEntries(tables.map((table) => [table, { doubleDelete: 0, ...policy }]))
    const instance = async (given = module) => {
      const tiercel = await fleet.instance()
      const driver = withCache(given, tiercel, { tables: policies })
      const ending = (made) => {
        onTestFinished(() => Promise.resolve(made.end()).catch(() => {}))
        return made
      }
      const hits = () => driver.explain().reduce((sum, report) => sum + report.hits, 0)
      return {
        ...{ tiercel, driver, hits },
        connect: async (more) => ending(await driver.createConnection({ ...address, ...more })),
        plain: async (more) => ending(await module.createConnection({ ...address, ...more })),
        pool: (more) => ending(driver.createPool({ ...address, connectionLimit: 2, ...more })),
        reasonOf: (part) => driver.explain().find(({ statement }) => statement.includes(part))?.reason,
        /** Whether running `sql` now is a hit. */
        async isHit(connection, sql = PRICE) {
          const before = hits()
          await connection.query(sql)
          return hits() > before
        },
      }
    }
    const rows = async (connection, sql, values) => rowsOf(await connection.query(sql, values))
    /** The first cell of a query's result. */
    const value = async (connection, sql = PRICE, values = undefined) =>
      Object.values((await rows(connection, sql, values))[0] ?? {})[0]
    return { ...(await instance()), instance, admin, address, database, rows, rowsOf, ...traits, value }
  }
}
