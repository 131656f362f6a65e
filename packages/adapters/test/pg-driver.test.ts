import { once } from 'node:events'
import { Readable } from 'node:stream'
import { pipeline } from 'node:stream/promises'
import { withCache } from '@tiercel/adapters/pg'
import { startRelay } from '@tiercel/testbed'
import pg, * as pgNamespace from 'pg'
import { from as copyFrom } from 'pg-copy-streams'
import Cursor from 'pg-cursor'
import { ClosedError } from 'tiercel'
import { describe, expect, onTestFinished, test } from 'vitest'
import { eventually, open } from '../../core/test/support/fleet.js'
import { range } from '../../core/test/support/source.js'
import { PRICE, price, useShop } from './pg/shop.js'

const shop = useShop()

const visible = ({ command, rowCount, oid, rows, fields }) => ({ command, rowCount, oid, rows, fields })
const outcome = (promise) => promise.then(visible, ({ message, code }) => ({ message, code }))

describe.each(['pool', 'client'])('through a %s', (kind) => {
  const service = async (options) => {
    const made = await shop.service(options)
    return { ...made, db: kind === 'pool' ? made.pool : await made.connect() }
  }

  test('a hit is what the driver gives, in each form of call, and is a copy of its own', async () => {
    const { db, hits } = await service()
    const text = `select id, name, '2020-01-02'::date as day, '\\x01'::bytea as bytes, '{"a":[1]}'::jsonb as doc, null as none, id
      from products where id = any($1) order by id`
    const loud = { getTypeParser: (oid) => (value) => `${oid}:${value}` }
    const forms = [{ text }, { text, rowMode: 'array' }, { text, types: loud }, { text, name: 'named' }]
    for (const form of [...forms, ...forms]) {
      const result = await db.query(form, [[1, 2]])
      expect(result).toBeInstanceOf(pg.Result)
      expect(visible(result)).toStrictEqual(visible(await shop.plain.query(form, [[1, 2]])))
      result.rows.pop()
      result.fields[0].name = 'changed'
    }
    const viaCallback = await new Promise((done) =>
      db.query(text, [[1, 2]], (_error, { rows }) => done(rows)),
    )
    expect([viaCallback.length, hits()]).toEqual([2, 8])
  })

  test("a write's result and each error are the driver's own, and nothing fails twice", async () => {
    const { db } = await service()
    await shop.plain.query(
      'create table twins (like products including all); insert into twins select * from products',
    )
    const statements = [
      [`update TABLE set price = price + 1 where name = $1`, ['kettle']],
      [`update TABLE set price = price + 1 where name = $1 returning price`, ['kettle']],
      [`update TABLE set price = 1 / 0 where name = $1`, ['kettle']],
      [`delete from TABLE where name = $1`, ['none']],
      [`insert into TABLE (price) values ($1) -- a comment`, [5]],
      [`select 1 / (price - 20) from TABLE where id = $1`, [2]],
      [`select price from TABLE where id = $1`, 'no list'],
      [`select price from TABLE where id = $1`, [{ toPostgres: () => '1' }]],
      [`selec TABLE`],
      [''],
    ]
    const anonymous = (seen) => JSON.stringify(seen).replace(/"tableID":\d+/g, '')
    for (const [text, values] of statements) {
      const seen = await outcome(db.query(text.replace('TABLE', 'products'), values))
      expect(anonymous(seen), text).toEqual(
        anonymous(await outcome(shop.plain.query(text.replace('TABLE', 'twins'), values))),
      )
    }
    expect(await price(db)).toBe(12)
  })

  test('a result past maxBytes is not stored, and what is built from it still follows its rows', async () => {
    const { db, tiercel, driver, hits } = await service({ maxBytes: 50 })
    const pages = tiercel.cache('pages', { loader: () => price(db) })
    expect([await price(db), await pages.get(1), pages.peek(1), hits()]).toEqual([10, 10, 10, 0])
    await db.query('update products set price = 11 where id = 1')
    expect(await pages.get(1)).toBe(11)
    expect(driver.explain()[0].reason).toMatch(/maxBytes/)
  })

  test('a refresh reads committed rows, whatever the connection has gone on to do', async () => {
    const { db, pool, tiercel } = await service({
      tables: { products: { refreshAfterWrite: 1 } },
      pool: { max: 1 },
    })
    await price(db)
    await eventually(async () => expect((await price(db)) && tiercel.stats().refreshes).toBeGreaterThan(0))
    for (const _round of range(20)) {
      await Promise.all([
        price(db),
        db.query('begin'),
        db.query('update products set price = -1'),
        price(db),
        db.query('rollback'),
      ])
      expect(await price(pool)).toBe(10)
    }
  })
})

test('a refresh does not wait for its connection behind a read that has joined it', async () => {
  const { connect } = await shop.service({
    tables: { products: { expireAfterWrite: 400, refreshAfterWrite: 1 } },
  })
  const client = await connect()
  await price(client)
  await client.query('select pg_sleep(0.01)')
  const [first, , second] = await Promise.all([
    price(client),
    client.query('select pg_sleep(0.5)'),
    price(client),
  ])
  expect([first, second]).toEqual([10, 10])
})

test("a hit takes no connection, and has the parsers of the pool's clients", async () => {
  const { pool } = await shop.service({ pool: { max: 1 } })
  pool.on('connect', (client) => client.setTypeParser(23, (text) => `int ${text}`))
  await price(pool)
  const only = await pool.connect()
  expect(await price(pool)).toBe('int 10')
  only.release()
})

test('a hit takes a connection while those of the pool disagree, and a SET need not be awaited', async () => {
  await shop.plain.query(
    `create schema if not exists other; create table if not exists other.products as select 1 id, 99 price`,
  )
  const { pool } = await shop.service({ pool: { max: 2 } })
  const [first, second] = [await pool.connect(), await pool.connect()]
  await price(first)
  void second.query('set search_path = other')
  expect(await price(second)).toBe(99)
  first.release()
  second.release()
  expect(await price(pool)).toBe(99)
})

test('a burst of one read is one query for the fleet', async () => {
  const services = [await shop.service({ pool: { max: 2 } }), await shop.service({ pool: { max: 2 } })]
  for (const { pool } of services) await price(pool, 0)
  const reads = services.flatMap(({ pool }) => range(100).map(() => price(pool)))
  expect(new Set(await Promise.all(reads))).toEqual(new Set([10]))
  // One more was the second service's first read.
  expect(services[0].hits() + services[1].hits()).toBe(199 + 1)
})

test('an exhausted pool does not wait for itself, and a burst is still only a few queries', async () => {
  const services = [await shop.service({ pool: { max: 2 } }), await shop.service({ pool: { max: 2 } })]
  const borrowing = async ({ pool }, id) => {
    const client = await pool.connect()
    return price(client, id).finally(() => client.release())
  }
  for (const { pool } of services) await price(pool, 0)
  const reads = services.flatMap((each) => range(50).flatMap(() => [price(each.pool), borrowing(each, 1)]))
  expect(new Set(await Promise.all(reads))).toEqual(new Set([10]))
  expect(services[0].hits() + services[1].hits()).toBeGreaterThan(190)
})

test('each loader gets its own dependencies, though they wait for one connection', async () => {
  const { pool, tiercel } = await shop.service({ pool: { max: 1 } })
  const pages = tiercel.cache('pages', { loader: (id) => price(pool, id) })
  expect(await pages.getMany([1, 2])).toEqual([10, 20])
  await pool.query('update products set price = 21 where id = 2')
  expect([pages.peek(1), await pages.get(2)]).toEqual([10, 21])
  expect((await pages.getEntry(1)).remainingMs).toBeGreaterThan(60_000)
})

test('a hook that chooses the tenant as a connection is lent runs for every read', async () => {
  await shop.plain.query(
    'create schema acme; create table acme.products as select 1 id, 1 price; create schema globex; create table globex.products as select 1 id, 2 price',
  )
  const { pool } = await shop.service()
  let present = ''
  pool.on('acquire', (client) => client.query(`set search_path = ${present}`))
  const prices = []
  for (present of ['acme', 'acme', 'globex']) prices.push(await price(pool))
  expect(prices).toEqual([1, 1, 2])
})

test('values count as they were at the call, and a pool of one keeps the order of its statements until it ends', async () => {
  const { pool } = await shop.service({ pool: { max: 1 } })
  await price(pool, 0)
  const values = [1]
  const calls = [
    pool.query(PRICE, values),
    pool.query('delete from products where id = 2'),
    pool.query(PRICE, [2]),
  ]
  values[0] = 2
  const [first, , last] = await Promise.all([...calls, pool.end()])
  expect([first.rows, last.rows]).toEqual([[{ price: 10 }], []])
})

test("neither another's slow query nor another's dead connection holds a statement past its own timeout", async () => {
  const relay = await startRelay(shop.server)
  onTestFinished(() => relay.stop())
  const { connect, pool } = await shop.service()
  const [dead, timed] = [
    await connect({ connectionString: relay.url }),
    await connect({ statement_timeout: 200 }),
  ]
  dead.on('error', () => {})
  await Promise.all([price(dead, 0), price(timed, 0)])
  relay.hold()
  void price(dead).catch(() => {})
  await relay.held(PRICE)
  expect(await price(timed)).toBe(10)
  relay.release()
  await price(dead)
  // After DDL, the next statement looks at the catalogue for all.
  await pool.query('create table fresh ()')
  relay.hold()
  void price(dead).catch(() => {})
  await relay.held()
  expect(await price(timed, 2)).toBe(20)
  relay.cut()
})

test('a setting that the server reloads does not reach the results of other sessions', async () => {
  const { connect } = await shop.service()
  const [drifting, fixed] = [await connect(), await connect()]
  await shop.plain.query("alter table products add at timestamptz default '2020-01-01 00:00Z'")
  const zone = (await fixed.query('show timezone')).rows[0].TimeZone
  await fixed.query(`set timezone = '${zone}'`)
  const raw = { getTypeParser: () => String }
  const at = async (client, id) =>
    (await client.query({ text: 'select at from products where id = $1', types: raw }, [id])).rows[0].at
  await eventually(async () => expect(await at(drifting, 2)).toBe(await at(fixed, 2)))
  const reload = (change) =>
    shop.plain.query(`alter system ${change}`).then(() => shop.plain.query('select pg_reload_conf()'))
  await reload("set timezone = 'Asia/Tokyo'")
  await eventually(async () =>
    expect((await shop.plain.query('show timezone')).rows[0].TimeZone).toBe('Asia/Tokyo'),
  )
  const seen = [await at(drifting, 1), await at(fixed, 1)]
  await reload('reset timezone')
  expect(seen).toEqual(['2020-01-01 09:00:00+09', await at(fixed, 2)])
})

test('a write of many rows counts them all, and ends their results', async () => {
  await shop.plain.query("insert into products select n, 1, 'jug' from generate_series(3, 2000) n")
  const { pool } = await shop.service()
  await price(pool, 2000)
  expect(await pool.query("update products set price = 2 where name = 'jug'")).toMatchObject({
    rowCount: 1998,
    rows: [],
  })
  expect(await price(pool, 2000)).toBe(2)
  expect(
    (await pool.query("update products set price = 3 where name = 'jug' returning name")).rows,
  ).toHaveLength(1998)
})

test('a statement before a login that fails is rejected, and a pipeline is finished before its end', async () => {
  const { driver, connect } = await shop.service()
  const refused = new driver.Client({ connectionString: `${shop.server.url}_missing` })
  const outcomes = await Promise.allSettled([refused.connect(), refused.query('select 1'), price(refused)])
  expect(outcomes.map(({ status }) => status)).toEqual(Array(3).fill('rejected'))
  const client = await connect({ pipeline: true })
  await Promise.all([client.query('update products set price = 11'), client.end()])
  expect(await price(shop.plain)).toBe(11)
})

test('a statement that was named in a hit can be called by its name alone', async () => {
  const { pool, connect } = await shop.service()
  await price(pool)
  const client = await connect()
  await client.query({ name: 'price', text: PRICE, values: [1] })
  expect((await client.query({ name: 'price', values: [2] })).rows).toEqual([{ price: 20 }])
})

test('cursors, copies and binary results pass through, and those that write invalidate', async () => {
  const { pool, connect, hits } = await shop.service()
  const client = await connect()
  const count = async () => (await pool.query('select count(*)::int from products')).rows[0].count
  const drain = async (cursor) => (await cursor.read(10).finally(() => cursor.close())).length
  expect([await count(), await drain(client.query(new Cursor('select * from products')))]).toEqual([2, 2])
  await client.query(new Cursor('select * from products')).close()
  await pipeline(Readable.from(['3\t30\tjug\n']), client.query(copyFrom('copy products from stdin')))
  expect(await count()).toBe(3)
  await drain(client.query(new Cursor('delete from products where id = $1 returning id', [3])))
  expect(await count()).toBe(2)
  for (const _round of range(2)) await client.query({ text: PRICE, values: [1], binary: true })
  expect(hits()).toBe(0)
})

test('a write that outlasts query_timeout is rolled back, and so cannot commit after its invalidation', async () => {
  const { connect } = await shop.service()
  const [client, blocker] = [await connect(), await shop.plain.connect()]
  await price(client)
  await blocker.query('begin; select from products for update')
  const timed = (text) => client.query({ text, query_timeout: 100 })
  await expect(timed('update products set price = 11 where id = 1')).rejects.toThrow('Query read timeout')
  await expect(timed('update products set price = 21 where id = 2')).rejects.toThrow('Query read timeout')
  await blocker.query('rollback').finally(() => blocker.release())
  expect([await price(client, 2), await price(shop.plain)]).toEqual([20, 10])
})

test("a client that has ended gives the driver's error and invalidates nothing, and 'drain' waits for all", async () => {
  const { pool, connect, driver, tiercel, hits } = await shop.service()
  const client = await connect()
  const prices = []
  for (const id of [1, 2, 1]) price(client, id).then((value) => prices.push(value))
  await once(client, 'drain')
  expect(prices).toEqual([10, 20, 10])
  const unused = new driver.Client(shop.connection)
  for (const each of [client, unused]) {
    await each.end()
    await expect(each.query('delete from products')).rejects.toThrow('not queryable')
  }
  expect([await price(pool), hits(), tiercel.errors]).toEqual([10, 2, []])
})

test('reads and writes go on without Redis, and a write is refused once the instance is closed', async () => {
  const { relay, tiercel } = await shop.fleet.relayed({ redisTimeout: 200 })
  const [{ pool }, other] = [await shop.service({ tiercel }), await shop.service()]
  await price(other.pool)
  relay.cut()
  await pool.query('update products set price = 11 where id = 1')
  expect(await price(pool)).toBe(11)
  relay.restore()
  await eventually(async () => expect(await price(other.pool)).toBe(11))
  await tiercel.close()
  await expect(pool.query('update products set price = 12')).rejects.toThrow(ClosedError)
  expect(await price(pool)).toBe(11)
})

test("a join has the shortest life of its tables, and the instance's stats count only queries", async () => {
  await shop.plain.query('create table stock (id int primary key)')
  const tables = { products: { expireAfterWrite: '1h' }, stock: { expireAfterWrite: '1m' } }
  const { pool, tiercel } = await shop.service({ tables })
  const pages = tiercel.cache('pages', {
    expireAfterWrite: '2h',
    loader: async () => (await pool.query('select id from products join stock using (id)')).rows,
  })
  expect((await pages.getEntry(1)).remainingMs).toBeLessThanOrEqual(60_000)
  expect(tiercel.stats()).toMatchObject({ requests: 2 })
  expect(Object.keys(tiercel.stats().caches)).toEqual(['sql:products', 'sql:stock', 'pages'])
})

test('explain() gives the hits and reasons of each shape, with no value, and clear() ends everything', async () => {
  const { pool, driver } = await shop.service()
  for (const id of [1, 1, 2])
    await pool.query(`select price from products where id = ${id} and name <> 's3cret'`)
  await pool.query('select now(), $1::text from products', ['s3cret'])
  await pool.query(`do $$ begin perform 's3cret'; end $$`)
  await pool.query('s3cret nonsense').catch(() => {})
  expect(driver.explain()[0]).toEqual({
    statement: expect.stringMatching(/from products/i),
    kind: 'read',
    calls: 3,
    hits: 1,
  })
  expect(
    driver
      .explain()
      .map(({ reason }) => reason)
      .join(),
  ).toMatch(/now/)
  expect(
    JSON.stringify(driver.explain().filter(({ statement }) => !statement.includes('nonsense'))),
  ).not.toContain('s3cret')
  await price(pool)
  await shop.plain.query('update products set price = 11')
  expect([await price(pool), await driver.clear(), await price(pool)]).toEqual([10, 'delivered', 11])
})

test('a trigger that another program adds is noticed, though its writer has fallen idle', async () => {
  await shop.plain.query('create table log (id int)')
  const [writer, reader] = [await shop.service(), await shop.service()]
  await writer.pool.query('insert into log values (0)')
  await shop.plain.query(`
    create function raise() returns trigger language plpgsql as $$ begin update products set price = price + 1; return new; end $$;
    create trigger raise after insert on log for each row execute function raise()`)
  const pages = reader.tiercel.cache('pages', { loader: () => price(reader.pool) })
  expect(await pages.get(1)).toBe(10)
  await writer.pool.query('insert into log values (1)')
  await eventually(async () => expect(await pages.get(1)).toBe(11))
})

test('a schema that another program makes on the search path is noticed', async () => {
  const { connect } = await shop.service()
  const client = await connect({ options: shop.connection.options.replace('=', '=later,') })
  await price(client)
  await shop.plain.query('create schema later; create table later.products as select 1 id, 77 price')
  await eventually(async () => expect(await price(client)).toBe(77))
  await shop.plain.query('update later.products set price = 78')
  await client.query('update products set price = 79')
  expect(await price(client)).toBe(79)
  await (await connect()).query('update later.products set price = 80')
  expect(await price(client)).toBe(80)
})

test('it takes the module in either form of import, and says what is wrong with anything else', () => {
  const tiercel = open({ redis: false })
  const driver = withCache(pgNamespace, tiercel, { tables: {} })
  expect([new driver.Pool(), new driver.default.Pool()]).toEqual([
    expect.any(pg.Pool),
    expect.any(driver.Pool),
  ])
  expect([new driver.Client() instanceof pg.Client, driver.types]).toEqual([true, pg.types])
  for (const [args, message] of [
    [[new pg.Pool(), tiercel, { tables: {} }], /the pg module itself/],
    [[pg, { tables: {} }], /second argument is the instance/],
    [[pg, tiercel, { tables: ['products'] }], /tables must be an object of policies/],
    [[pg, tiercel, { tables: { products: true } }], /"products": its policy must be an object/],
    [[pg, tiercel, { tables: { products: { ttl: 5 } } }], /unknown option "ttl"/],
    [
      [pg, tiercel, { tables: { products: { expireAfterWrite: 'soon' } } }],
      /"sql:products": expireAfterWrite must be/,
    ],
  ])
    expect(() => withCache(...args)).toThrow(message)
})

test("a pool sends values as they were at the call, unless the application's hook replaces one", async () => {
  const { pool } = await shop.service()
  pool.on('acquire', (client) => {
    client.query = (config, ...rest) => {
      if (config.values?.[1] === 'nobody') config.values[1] = 'acme'
      return Object.getPrototypeOf(client).query.call(client, config, ...rest)
    }
  })
  for (const [given, tenant] of [
    ['globex', 'globex'],
    ['nobody', 'acme'],
  ]) {
    const bytes = Buffer.of(1)
    const result = pool.query('select $1::bytea as bytes, $2::text as tenant', [bytes, given])
    bytes[0] = 2
    expect((await result).rows).toEqual([{ bytes: Buffer.of(1), tenant }])
  }
})
