// Compiled as ESM and as CommonJS, and never run.
import { PrismaMariaDb } from '@prisma/adapter-mariadb'
import { PrismaPg } from '@prisma/adapter-pg'
import * as forMariadb from '@tiercel/adapters/mariadb'
import * as forMysql2 from '@tiercel/adapters/mysql2'
import * as forPg from '@tiercel/adapters/pg'
import { drizzle as drizzleOnMysql } from 'drizzle-orm/mysql2'
import { drizzle } from 'drizzle-orm/node-postgres'
import knex, { type Knex } from 'knex'
import { Kysely, MysqlDialect, PostgresDialect } from 'kysely'
import * as mariadb from 'mariadb'
import mysql2 from 'mysql2'
import mysql2Promise from 'mysql2/promise'
import pg, * as pgNamespace from 'pg'
import { Sequelize } from 'sequelize'
import { createTiercel } from 'tiercel'
import { DataSource } from 'typeorm'
import { PrismaClient } from './generated/index.js'

const tiercel = createTiercel({ redis: false })
const options: forPg.QueryCacheOptions = { tables: { products: { expireAfterWrite: '10m' }, categories: {} } }

for (const driver of [
  forPg.withCache(pg, tiercel, options),
  forPg.withCache(pgNamespace, tiercel, options),
]) {
  const pool: pg.Pool = new driver.Pool()
  const prisma = new PrismaClient({ adapter: new PrismaPg(pool) }).$extends(driver.prisma)
  prisma.product.findUnique({ where: { id: 1 } }) satisfies Promise<{ price: number } | null>
  drizzle(pool)
  new DataSource({ type: 'postgres', driver })
  new Kysely({ dialect: new PostgresDialect({ pool }) })
  knex({ client: 'pg', connectionPool: pool })
  new Sequelize({ dialect: 'postgres', dialectModule: driver })
  driver.explain()[0]?.hits satisfies number | undefined
  driver.clear() satisfies Promise<unknown>
}

const driver = forMysql2.withCache(mysql2, tiercel, options)
const pool = driver.createPool({})
drizzleOnMysql(pool)
drizzleOnMysql(forMysql2.withCache(mysql2Promise, tiercel, options).createPool({}))
new DataSource({ type: 'mysql', driver })
new Kysely({ dialect: new MysqlDialect({ pool }) })
// Knex's types refuse the bare driver's pool too.
knex({ client: 'mysql2', connectionPool: pool as Knex.ConnectionPool })
new Sequelize({ dialect: 'mysql', dialectModule: driver })
new PrismaMariaDb(forMariadb.withCache(mariadb, tiercel, options).createPool({}))

// @ts-expect-error: a pool is not the module
forPg.withCache(new pg.Pool(), tiercel, options)
// @ts-expect-error: a table's policy has no loader
forPg.withCache(pg, tiercel, { tables: { products: { loader: () => 1 } } })
