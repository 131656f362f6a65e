import { AsyncLocalStorage } from 'node:async_hooks'
import { eq, sql } from 'drizzle-orm'
import { drizzle } from 'drizzle-orm/node-postgres'
import { alias, integer, pgTable, pgView, text } from 'drizzle-orm/pg-core'
import pg from 'pg'
import { beforeAll, describe, expect, test } from 'vitest'
import { eventually, useFleet } from '../../core/test/support/fleet.js'
import { useDatabase } from '../../invalidation/test/databases.js'
import { cached, cachingDriver, clientOf, createDatabase, poolOf, uniqueName } from './orms/postgres.js'

const fleet = useFleet()
const database = useDatabase('postgres')

describe('what Drizzle cannot tell a cache', () => {
  const counter = (name) => pgTable(name, { id: integer().primaryKey(), n: integer() })
  const [stock, audited, audits] = ['stock', 'audited', 'audits'].map(counter)
  const [orders, lines, visits, firstVisits] = ['orders', 'lines', 'visits', 'first_visits'].map(counter)
  const stockView = pgView('stock_view').as((query) => query.select().from(stock))
  const TABLES = ['stock', 'stock_view', 'audits', 'orders', 'lines', 'visits']
  let url = ''

  beforeAll(async () => {
    url = await createDatabase(
      database.server,
      `create table stock (id int primary key, n int, remark text); create view stock_view as select id, n from stock;
      create table audited (id int primary key, n int); create table audits (id int primary key, n int);
      create function audit() returns trigger language plpgsql as 'begin update audits set n = n + 1; return null; end';
      create trigger audit after update on audited for each row execute function audit();
      create function restock() returns void language sql as 'update stock set n = n + 1';
      create table orders (id int primary key, n int);
      create table lines (id int primary key, n int references orders on delete cascade);
      create table visits (id int, n int) partition by range (id);
      create table first_visits partition of visits for values from (0) to (10);
      create sequence invoices;
      insert into stock values (1, 0); insert into audited values (1, 0); insert into audits values (1, 0);
      insert into orders values (1, 0), (2, 0), (3, 0); insert into lines values (1, 1), (2, 2); insert into visits values (1, 0)`,
    )
  })

  async function open(connect = poolOf, options = { schema: { stock } }) {
    const driver = cachingDriver(await fleet.instance(), TABLES)
    return { driver, db: drizzle(await connect(driver, url), options) }
  }

  const every = (table) => (db) => db.select().from(table)
  const raise = (table) => (db) => db.update(table).set({ n: sql`n + 1` })
  const run = (statement) => (db) => db.execute(sql.raw(statement))
  const cancel = (id) => (db) => db.delete(orders).where(eq(orders.id, id))
  const through = (build) => (db) => {
    const part = db.$with('part').as(build(db))
    return db.with(part).select().from(part)
  }

  test.each([
    ['a view', every(stockView), raise(stock)],
    ['a table that a trigger writes', every(audits), raise(audited)],
    ['a table that a function writes', every(stock), run('select restock()')],
    ['a table that raw SQL writes', every(stock), run('update stock set n = n + 1')],
    [
      'a write under a comment',
      every(stock),
      run("-- it's raised\nupdate stock set n = n + 1, remark = 'raised'"),
    ],
    [
      'a comma join in a fragment',
      (db) => db.select({ most: sql`(select max(s.n) from lines l, stock s)` }).from(orders),
      raise(stock),
    ],
    ['a cascade', every(lines), cancel(1)],
    ['a cascade, when Drizzle has no schema', every(lines), cancel(2), {}],
    ['a table whose partition is written', every(visits), raise(firstVisits)],
    ['a common table expression', through(every(stock)), raise(stock)],
    ['a write in a common table expression', every(stock), through((db) => raise(stock)(db).returning())],
    [
      'a subquery in a condition',
      (db) => every(orders)(db).where(sql`(select n from ${stock}) % 2 = 1`),
      raise(stock),
    ],
    ['a write through an alias', every(stock), raise(alias(stock, 's'))],
    ['a prepared write', every(stock), (db) => raise(stock)(db).prepare(uniqueName()).execute()],
    [
      'a read during a nested transaction',
      every(stock),
      (db) =>
        db.transaction((tx) => tx.transaction((inner) => raise(stock)(inner).then(() => every(stock)(db)))),
    ],
    ['a relational query', (db) => db.query.stock.findMany(), raise(stock)],
    ['a count', (db) => db.$count(stock, sql`n % 2 = 1`), raise(stock)],
  ])('%s is cached, and then current', async (_name, read, write, options) => {
    const { driver, db } = await open(poolOf, options)
    const before = await cached(driver, () => read(db))
    await write(db)
    const current = await read(drizzle(poolOf(pg, url), { schema: { stock } }))
    expect(current).not.toEqual(before)
    expect(await read(db)).toEqual(current)
  })

  test('a prepared select has a result for each argument', async () => {
    const { driver, db } = await open()
    const byId = every(stock)(db)
      .where(eq(stock.id, sql.placeholder('id')))
      .prepare(uniqueName())
    expect(await cached(driver, () => byId.execute({ id: 1 }))).toHaveLength(1)
    expect(await byId.execute({ id: 2 })).toEqual([])
  })

  test.each(["nextval('invoices')", 'gen_random_uuid()'])('%s is new each time', async (call) => {
    const { db } = await open()
    const draw = () => db.select({ drawn: sql.raw(call) }).from(stock)
    expect(await draw()).not.toEqual(await draw())
  })

  test('a comparison with now() follows the clock', async () => {
    const { db } = await open()
    const end = new Date(Date.now() + 500)
    const live = () => every(stock)(db).where(sql`now() < ${end}`)
    await live()
    await eventually(async () => expect(await live()).toEqual([]), 3000)
  })

  async function inRawTransaction(db, work) {
    await run('begin')(db)
    await work(db).finally(() => run('rollback')(db))
  }

  test.each([
    ['a raw BEGIN', inRawTransaction],
    ['db.transaction', (db, work) => db.transaction(work)],
  ])('FOR UPDATE takes its lock after %s', async (_name, transaction) => {
    const { db } = await open(clientOf)
    const lock = (db) => every(stock)(db).for('update')
    await lock(db)
    await transaction(db, async (tx) => {
      await lock(tx)
      await expect(poolOf(pg, url).query('select from stock for update nowait')).rejects.toMatchObject({
        code: '55P03',
      })
    })
  })

  test('a row that a raw ROLLBACK undid is not cached', async () => {
    const { db } = await open(clientOf)
    await inRawTransaction(db, async () => {
      await db.update(stock).set({ n: -1 })
      expect(await every(stock)(db)).toEqual([{ id: 1, n: -1 }])
    })
    expect(await every(stock)(db)).toEqual(await every(stock)(drizzle(poolOf(pg, url))))
  })
})

describe('tenants', () => {
  const letters = pgTable('letters', { body: text() })
  const TABLES = ['letters']
  const read = async (db) => (await db.select().from(letters)).map(({ body }) => body)
  const holding = (table, body) => `create table ${table} as select '${body}' as body;`
  let [secured, schemas, north, south] = []

  beforeAll(async () => {
    const create = (statements) => createDatabase(database.server, statements)
    secured =
      await create(`create role clerk; ${holding('letters', 'north')} insert into letters values ('south');
      grant select on letters to clerk; alter table letters enable row level security;
      create policy own on letters using (body = current_setting('app.tenant'))`)
    schemas = await create(
      ['north', 'south'].map((name) => `create schema ${name}; ${holding(`${name}.letters`, name)}`).join(''),
    )
    ;[north, south] = [await create(holding('letters', 'north')), await create(holding('letters', 'south'))]
  })

  const open = async () => cachingDriver(await fleet.instance(), TABLES)

  test('row-level security that is set on the connection holds', async () => {
    const db = drizzle(await clientOf(await open(), secured))
    await db.execute(sql`set role clerk`)
    for (const tenant of ['north', 'south', 'north']) {
      await db.execute(sql`select set_config('app.tenant', ${tenant}, false)`)
      expect(await read(db)).toEqual([tenant])
    }
  })

  test('row-level security that is set in a transaction holds', async () => {
    const db = drizzle(poolOf(await open(), secured))
    expect(await read(db)).toEqual(['north', 'south'])
    for (const tenant of ['north', 'south']) {
      await db.transaction(async (tx) => {
        await tx.execute(sql.raw(`set local role clerk; set local app.tenant = ${tenant}`))
        expect(await read(tx)).toEqual([tenant])
      })
    }
  })

  test('each search path has its own results', async () => {
    const driver = await open()
    const db = drizzle(await clientOf(driver, schemas))
    for (const tenant of ['north', 'south', 'north']) {
      await db.execute(sql.raw(`set search_path = ${tenant}`))
      expect(await cached(driver, () => read(db))).toEqual([tenant])
    }
  })

  test.each([
    ['one driver', (first) => first],
    ['two services of one namespace', open],
  ])('each database has its own results, with %s', async (_name, second) => {
    const driver = await open()
    const db = drizzle(poolOf(driver, north))
    expect(await cached(driver, () => read(db))).toEqual(['north'])
    expect(await read(drizzle(poolOf(await second(driver), south)))).toEqual(['south'])
  })

  test("one user's write reaches another's read, where every cache has a scope", async () => {
    const user = new AsyncLocalStorage()
    const tiercel = await fleet.instance({ defaults: { scope: () => user.getStore() } })
    const driver = cachingDriver(tiercel, TABLES)
    const db = drizzle(poolOf(driver, await createDatabase(database.server, holding('letters', 'draft'))))
    await user.run('reader', () => cached(driver, () => read(db)))
    await user.run('writer', async () => await db.update(letters).set({ body: 'sent' }))
    expect(await user.run('reader', () => read(db))).toEqual(['sent'])
  })
})
