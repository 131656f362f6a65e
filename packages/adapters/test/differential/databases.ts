import { Readable } from 'node:stream'
import { pipeline } from 'node:stream/promises'
import { type MysqlFlavour, startMysql, startPostgres } from '@tiercel/testbed'
import mariadb from 'mariadb'
import mysql2 from 'mysql2/promise'
import pg from 'pg'
import { from as copyFrom } from 'pg-copy-streams'
import Cursor from 'pg-cursor'
import type { Scene, Statement } from './model.js'
import { MYSQL_SCENES } from './mysql-scenes.js'
import { POSTGRES_SCENES } from './postgres-scenes.js'

export const DRIVERS = ['pg', 'mysql2', 'mariadb'] as const
export type DriverName = (typeof DRIVERS)[number]

export interface Result {
  /** All that a caller sees besides the rows. */
  readonly head: unknown
  readonly rows?: unknown[]
}

export interface Connection {
  query(statement: Statement): Promise<Result[]>
  end(): Promise<unknown>
}

/** A server, through one driver. */
export interface Database {
  readonly name: DriverName
  readonly module: object
  readonly scenes: Record<string, Scene>
  /** Leaves an empty database of this name. */
  empty(database: string): Promise<void>
  /** A pool if it is given a `size`. */
  connect(module, options: { database: string; size?: number; user?: string }): Promise<Connection>
}

export interface Server {
  through(driver: DriverName): Database
  stop(): Promise<unknown>
}

export function startServer(driver: DriverName, flavour?: MysqlFlavour): Promise<Server> {
  return driver === 'pg' ? postgres() : mysql(flavour)
}

async function postgres(): Promise<Server> {
  const settings = [
    'lock_timeout=2s',
    'deadlock_timeout=20ms',
    'max_prepared_transactions=9',
    'jit=off',
    'synchronous_commit=off',
  ]
  const server = await startPostgres({ args: settings.flatMap((setting) => ['-c', setting]) })
  await server.query('create role tenant; create role clerk')
  const made = new Set<string>()

  async function query(client, { sql, values, via }: Statement): Promise<Result[]> {
    if (via === 'copy') {
      const stream = client.query(copyFrom(sql))
      await pipeline(Readable.from(values as string[]), stream)
      return [{ head: stream.rowCount }]
    }
    // A plan has timings and sizes of its own.
    const shown = (rows: unknown[]) => (sql.startsWith('explain') ? [] : rows)
    if (via === 'cursor')
      return [{ head: via, rows: shown(await client.query(new Cursor(sql, values)).read(10_000)) }]
    return [await client.query({ text: sql, values, rowMode: 'array' })]
      .flat()
      .map(({ command, rowCount, fields, rows }) => ({
        head: [command, rowCount, fields.map(({ name }) => name)],
        rows: shown(rows),
      }))
  }

  const database: Database = {
    ...{ name: 'pg', module: pg, scenes: POSTGRES_SCENES },
    async connect({ Client, Pool }, { database, size }) {
      const options = { host: server.host, port: server.port, user: 'postgres', database }
      const client = size ? new Pool({ ...options, max: size, idleTimeoutMillis: 0 }) : new Client(options)
      client.on('error', () => {})
      if (!size) await client.connect()
      return { query: (statement) => query(client, statement), end: () => client.end() }
    },
    async empty(name) {
      if (!made.has(name)) await server.query(`create database ${name}`)
      made.add(name)
      const client = await database.connect(pg, { database: name })
      await client.query({ sql: `rollback prepared '${name}'` }).catch(() => {})
      await client.query({ sql: 'drop schema if exists public, other cascade; create schema public' })
      await client.end()
    },
  }
  return { through: () => database, stop: () => server.stop() }
}

async function mysql(flavour?: MysqlFlavour): Promise<Server> {
  const args = [
    '--lock-wait-timeout=2',
    '--innodb-lock-wait-timeout=2',
    '--skip-log-bin',
    '--innodb-file-per-table=0',
    '--innodb-flush-log-at-trx-commit=0',
  ]
  const server = await startMysql({ flavour, args })
  const { host, port, password } = server
  const common = {
    host,
    port,
    password,
    allowPublicKeyRetrieval: true,
    multipleStatements: true,
    rowsAsArray: true,
  }
  const admin = await mysql2.createConnection({ ...common, user: server.user })
  for (const [user, more] of Object.entries({ clerk: '', keeper: ', trigger' }))
    await admin.query(
      `create user ${user}@'${host}' identified by '${password}';
       grant select, insert, update, delete${more} on *.* to ${user}@'${host}'`,
    )

  const describe = (result, fields): Result =>
    Array.isArray(result)
      ? {
          head: fields.map((field) => (typeof field.name === 'function' ? field.name() : field.name)),
          rows: result,
        }
      : { head: [result.affectedRows, result.insertId] }
  /** Both drivers give a list for several results, and the result itself for one. */
  const results = {
    mysql2: ([result, fields]) =>
      fields?.some((each) => each === undefined || Array.isArray(each))
        ? result.map((each, index) => describe(each, fields[index]))
        : [describe(result, fields)],
    mariadb: (result) =>
      (Array.isArray(result) && !('meta' in result) ? result : [result]).map((each) =>
        describe(each, each.meta),
      ),
  }

  const through = (name: DriverName): Database => ({
    ...{ name, module: name === 'mysql2' ? mysql2 : mariadb, scenes: MYSQL_SCENES },
    async connect(module, { database, size, user = server.user }) {
      // A pool that reset its connections would hide what a session can do to the next borrower.
      const own = name === 'mariadb' && { noControlAfterUse: true }
      const options = { ...common, ...own, database, user }
      const client = await (size
        ? module.createPool({ ...options, connectionLimit: size })
        : module.createConnection(options))
      return {
        query: async ({ sql, values, via = 'query' }) => results[name](await client[via](sql, values)),
        end: () => client.end(),
      }
    },
    async empty(database) {
      for (const each of [database, `${database}_other`])
        await admin.query(`drop database if exists ${each}; create database ${each}`)
    },
  })
  return { through, stop: () => admin.end().then(() => server.stop()) }
}
