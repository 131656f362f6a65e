import * as forMysql from '@tiercel/adapters/mysql2'
import * as forPg from '@tiercel/adapters/pg'
import { startMysql, startPostgres } from '@tiercel/testbed'
import mysql from 'mysql2/promise'
import pg from 'pg'
import type { Tiercel } from 'tiercel'
import { range } from '../workload.js'
import { CATEGORIES, type Product, type Request, STATEMENTS } from './requests.js'

export const CONNECTIONS = 10

export interface Pool {
  /** Gives the rows. */
  run(request: Request): Promise<unknown>
  end(): Promise<unknown>
}

export interface Database extends AsyncDisposable {
  /** Without an instance, a pool of the bare driver. */
  open(tiercel?: Tiercel, policy?: forPg.TablePolicy): Pool
  /** With `hasTrigger`, a trigger sets `updated_at` at each update. */
  fill(products: readonly Product[], hasTrigger: boolean): Promise<unknown>
  /** The server's own counts so far. */
  count(): Promise<{ reads: number; statements: number }>
}

const tablesOf = (products: readonly Product[], time: string): string => `
  drop table if exists products; drop table if exists categories;
  create table categories (id int primary key);
  create table products (
    id int primary key, category_id int not null, price int not null, stock int not null default 1000000,
    description varchar(300) not null default '${'x'.repeat(300)}', updated_at ${time},
    foreign key (category_id) references categories (id));
  create index by_price on products (category_id, price, id);
  insert into categories values ${range(CATEGORIES).map((id) => `(${id})`)};
  insert into products (id, category_id, price) values ${products.map((product) => `(${product})`)};`

async function postgres(): Promise<Database> {
  const server = await startPostgres({ args: ['-c', 'shared_preload_libraries=pg_stat_statements'] })
  await server.query(`create extension pg_stat_statements;
    create function touch() returns trigger language plpgsql as 'begin new.updated_at = now(); return new; end'`)
  const trigger = 'create trigger touch before update on products for each row execute function touch();'
  const texts = new Map(
    Object.entries(STATEMENTS).map(([name, text]) => [
      name,
      text.split('?').reduce((head, tail, n) => `${head}$${n}${tail}`),
    ]),
  )
  return {
    open(tiercel, policy = {}) {
      const driver = tiercel ? forPg.withCache(pg, tiercel, { tables: { products: policy } }) : pg
      const pool = new driver.Pool({ connectionString: server.url, max: CONNECTIONS })
      return {
        run: async ([name, ...values]) => (await pool.query(texts.get(name) as string, values)).rows,
        end: () => pool.end(),
      }
    },
    fill: (products, hasTrigger) =>
      server.query(`${tablesOf(products, 'timestamptz')} ${hasTrigger ? trigger : ''} analyze`),
    async count() {
      const [counts] = await server.query(`select sum(calls) as statements,
        coalesce(sum(calls) filter (where query like 'select * from products %'), 0) as reads from pg_stat_statements`)
      return { reads: Number(counts?.reads), statements: Number(counts?.statements) }
    },
    [Symbol.asyncDispose]: () => server.kill(),
  }
}

async function mysqlServer(): Promise<Database> {
  const server = await startMysql({ args: ['--performance-schema=ON'] })
  const admin = await mysql.createConnection({ uri: server.url, multipleStatements: true })
  const trigger = 'create trigger touch before update on products for each row set new.updated_at = now(6)'
  return {
    open(tiercel, policy = {}) {
      const driver = tiercel ? forMysql.withCache(mysql, tiercel, { tables: { products: policy } }) : mysql
      const pool = driver.createPool({ uri: server.url, connectionLimit: CONNECTIONS })
      return {
        run: async ([name, ...values]) => (await pool.query(STATEMENTS[name], values))[0],
        end: () => pool.end(),
      }
    },
    fill: (products, hasTrigger) =>
      admin.query(tablesOf(products, 'datetime(6)') + (hasTrigger ? trigger : '')),
    async count() {
      const [[counts]] = await admin.query<mysql.RowDataPacket[]>(`select sum(count_star) as statements,
        sum(if(digest_text like 'SELECT * FROM _products_ %', count_star, 0)) as selects
        from performance_schema.events_statements_summary_by_digest`)
      return { reads: Number(counts?.selects), statements: Number(counts?.statements) }
    },
    [Symbol.asyncDispose]: () => admin.end().then(server.kill),
  }
}

export const DATABASES = { PostgreSQL: postgres, MySQL: mysqlServer }
