import { once } from 'node:events'
import { writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { Readable } from 'node:stream'
import { scratchFolder } from '@tiercel/testbed'
import mysql2 from 'mysql2'
import { expect, test } from 'vitest'
import { eventually } from '../../../core/test/support/fleet.js'
import { PRICE } from './shop.js'

const BUMP = 'update products set price = price + 1'

/** What must hold for each driver. */
export function driverTests(open) {
  test("a hit is the driver's own answer under any options, and each caller's own copy", async () => {
    const schema = `create table things (id bigint, d decimal(9, 2), at datetime(3), j json, b blob, t text, f bit(1), n int);
      insert into things values (9007199254740993, 1.5, '2020-01-02 03:04:05.678', '{"a":[1]}', x'00ff', 'é😀', 1, null),
        (1, 0, null, null, '', repeat('x', 300), 0, 2)`
    const shop = await open({ schema, tables: ['things'] })
    const sql = 'select * from things where id > ?'
    const typeCast = (field, next) => [field.type, next()]
    const variants = [
      {},
      { rowsAsArray: true },
      { nestTables: true },
      { nestTables: '_' },
      { typeCast },
      { dateStrings: true },
    ]
    for (const options of [
      {},
      { supportBigNumbers: true, bigNumberStrings: true, decimalNumbers: true },
      { compress: true },
    ]) {
      const [pool, cached, plain] = [
        shop.pool(options),
        await shop.connect(options),
        await shop.plain(options),
      ]
      for (const method of ['query', 'execute'])
        for (const variant of variants) {
          const expected = await plain[method]({ sql, ...variant }, [0])
          const first = shop.rowsOf(await cached[method]({ sql, ...variant }, [0]))
          first[0].b?.fill(7)
          first.pop()
          const before = shop.hits()
          for (const each of [cached, pool]) {
            const hit = await each[method]({ sql, ...variant }, [0])
            expect(shop.rowsOf(hit)).toStrictEqual(shop.rowsOf(expected))
            expect(shop.columnsOf(hit)).toEqual(shop.columnsOf(expected))
          }
          expect(shop.hits()).toBe(before + 2)
        }
    }
  })

  test('values of different types, and named ones, have their own entries', async () => {
    const shop = await open()
    const [cached, plain] = [await shop.connect(), await shop.plain()]
    const values = [1, '1', 1.5, null, 'null', true, Buffer.from('1'), new Date(0), new Date(1000)]
    for (const method of ['query', 'execute']) {
      const both = async (...args) =>
        expect(shop.rowsOf(await cached[method](...args))).toEqual(shop.rowsOf(await plain[method](...args)))
      for (const value of values) await both('select concat(?) as v from notes -- note', [value])
      for (const id of [1, 2, 1])
        await both({ sql: 'select price from products where id = :id', namedPlaceholders: true }, { id })
    }
    expect(shop.hits()).toBe(2)
  })

  test('a transaction reads the database, and invalidates on another instance when it commits', async () => {
    const shop = await open()
    const [writer, reader] = [await shop.pool().getConnection(), await (await shop.instance()).connect()]
    await writer.query(PRICE)
    writer.beginTransaction()
    writer.execute(BUMP)
    expect([await shop.value(writer), await shop.value(reader)]).toEqual([11, 10])
    await writer.commit()
    await eventually(async () => expect(await shop.value(reader)).toBe(11))
    await writer.release()
  })

  test('a deadlock ends the transaction: reads are cached again, and a write commits by itself', async () => {
    const shop = await open()
    const [victim, reader] = [await shop.connect(), await shop.connect()]
    await shop.admin.query(
      "begin; insert into notes values (2, ''), (3, ''), (4, ''); update products set price = 0 where id = 2",
    )
    await victim.query('begin')
    await victim.query(`${BUMP} where id = 1`)
    const crossing = shop.admin.query(`${BUMP} where id = 1; rollback`)
    await expect(victim.query(`${BUMP} where id = 2`)).rejects.toMatchObject({ errno: 1213 })
    await crossing
    expect([await shop.value(reader), await shop.isHit(victim)]).toEqual([10, true])
    await victim.query(BUMP)
    expect(await shop.value(reader)).toBe(11)
  })

  test('a prepared statement is cached, invalidates, and keeps its database after a USE', async () => {
    const [shop, elsewhere] = [await open(), await open({ schema: 'update products set price = 77' })]
    const [connection, other] = [await shop.connect(), await shop.connect({ database: elsewhere.database })]
    const [read, write] = [await connection.prepare(PRICE), await connection.prepare(BUMP)]
    const price = async () => shop.rowsOf(await read.execute([]))[0].price
    expect([await price(), await price(), shop.hits()]).toEqual([10, 10, 1])
    await write.execute([])
    expect(await price()).toBe(11)
    await connection.query(`use ${elsewhere.database}`)
    expect([await price(), await shop.value(connection)]).toEqual([11, 77])
    expect(shop.rowsOf(await other.execute(PRICE, []))).toEqual([{ price: 77 }])
  })

  test('a statement that was only a hit before a USE reads the new database', async () => {
    const [shop, elsewhere] = [await open(), await open({ schema: 'update products set price = 77' })]
    const [first, second] = [await shop.connect(), await shop.connect()]
    const price = async (connection) => shop.rowsOf(await connection.execute(PRICE, []))[0].price
    expect([await price(first), await price(second), shop.hits()]).toEqual([10, 10, 1])
    await second.query(`use ${elsewhere.database}`)
    expect([await price(second), await price(first)]).toEqual([77, 10])
  })

  test('a reset ends the transaction and the settings', async () => {
    const shop = await open()
    const connection = await shop.connect()
    for (const sql of ['set sql_select_limit = 0', 'begin', BUMP, PRICE]) await connection.query(sql)
    await connection.reset()
    expect([await shop.value(connection), await shop.isHit(connection)]).toEqual([10, true])
  })

  test('values are escaped for the mode that an unawaited SET brings', async () => {
    const shop = await open()
    const connection = await shop.connect()
    const text = "\\' or 1 -- "
    connection.query("set sql_mode = 'NO_BACKSLASH_ESCAPES'")
    expect(await shop.value(connection, 'select ? as v from notes', [text])).toBe(text)
  })

  test('a pool answers a hit while all its connections are lent, and a cluster caches too', async () => {
    const shop = await open()
    const pool = shop.pool()
    pool.removeAllListeners()
    const lent = [await pool.getConnection(), await pool.getConnection()]
    for (const connection of lent) await connection.execute(PRICE)
    await lent[0].query(PRICE)
    expect([await shop.value(pool), shop.rowsOf(await pool.execute(PRICE))]).toEqual([10, [{ price: 10 }]])
    for (const connection of lent) await connection.release()
    for (const method of ['query', 'execute'])
      for (const sql of ['select nope from products', 'select nope()'])
        await expect(pool[method](sql)).rejects.toThrow(/nope/)

    const cluster = shop.driver.createPoolCluster()
    cluster.add('primary', { ...shop.address, connectionLimit: 1 })
    const member = await cluster.getConnection()
    await member.query(BUMP)
    expect([await shop.value(pool), await shop.isHit(member)]).toEqual([11, true])
    await member.release()
    await cluster.end()
  })

  test('a pool whose lending is hooked takes a connection for a hit too', async () => {
    const shop = await open()
    const pool = shop.pool()
    const lent = [await pool.getConnection(), await pool.getConnection()]
    for (const connection of lent) await connection.query(PRICE)
    for (const connection of lent) await connection.release()
    let loans = 0
    pool.on('acquire', () => loans++)
    expect([await shop.isHit(pool), loans]).toEqual([true, 1])
  })

  test('a query is a dependency of its own loader, though it waited for a connection', async () => {
    const shop = await open()
    const pool = shop.pool({ connectionLimit: 1 })
    const pages = shop.tiercel.cache('pages', { doubleDelete: 0 })
    const queries = { note: 'select text from notes', price: PRICE }
    const read = () =>
      Promise.all(
        Object.keys(queries).map((key) => pages.get(key, { loader: () => shop.value(pool, queries[key]) })),
      )
    expect(await read()).toEqual(['first', 10])
    await pool.query(BUMP)
    expect(await read()).toEqual(['first', 11])
  })

  test('LOAD DATA and a huge insert invalidate', async () => {
    const shop = await open()
    await shop.admin.query('set global local_infile = 1')
    const infileStreamFactory = () => Readable.from([Buffer.from('3\t30\n')])
    const connection = await shop.connect({
      ...shop.localFiles,
      infileStreamFactory,
    })
    const count = async () => Number(await shop.value(connection, 'select count(*) from products'))
    expect(await count()).toBe(2)
    await connection.query("load data local infile 'rows' into table products (id, price)")
    expect(await count()).toBe(3)
    await connection.query(
      `insert into products values ${Array.from({ length: 10_000 }, (_, at) => `(${at + 4}, 0)`)}`,
    )
    expect(await count()).toBe(10_003)
  })

  test('statements fail, and do not hang, once the connection is killed', async () => {
    const shop = await open()
    const connection = await shop.connect()
    connection.on('error', () => {})
    await connection.query(PRICE)
    const outcomes = Promise.allSettled([
      connection.query('select sleep(5)'),
      connection.query(PRICE),
      connection.execute(BUMP),
    ])
    await shop.admin.query(`kill ${connection.threadId}`)
    expect((await outcomes).slice(1).map(({ status }) => status)).toEqual(['rejected', 'rejected'])
  })
}

export function mysql2Tests(open) {
  test('callbacks, events and streams work, and a write ends after its invalidation', async () => {
    const shop = await open()
    const { connect, pool, driver } = await shop.instance(mysql2)
    const [connection, reader] = [await connect(), pool().promise()]
    expect(connection).toBeInstanceOf(driver.Connection)
    const price = () =>
      new Promise((resolve) => connection.query(PRICE, (_error, rows) => resolve(rows[0].price)))
    expect([await price(), await shop.value(reader)]).toEqual([10, 10])
    const [header] = await once(connection.query(BUMP), 'result')
    expect([header.affectedRows, await shop.value(reader)]).toEqual([2, 11])
    await connection.execute(BUMP).stream().toArray()
    expect(await shop.value(reader)).toBe(12)
    expect(await connection.query(PRICE).stream().toArray()).toEqual([{ price: 12 }])
    await expect(connection.query('select nope').stream().toArray()).rejects.toThrow(/nope/)
  })

  test('a change of user changes the session', async () => {
    const [shop, elsewhere] = [await open(), await open({ schema: 'update products set price = 77' })]
    const connection = await shop.connect()
    await connection.query(PRICE)
    await connection.changeUser({ database: elsewhere.database })
    expect(await shop.value(connection)).toBe(77)
  })

  test('a write that times out fails at once, and is not committed behind the cache', async () => {
    const shop = await open()
    const connection = await shop.connect()
    await shop.admin.query('begin; select * from products for update')
    await expect(connection.query({ sql: BUMP, timeout: 50 })).rejects.toMatchObject({
      code: 'PROTOCOL_SEQUENCE_TIMEOUT',
    })
    await shop.admin.query('commit')
    expect(await shop.value(connection)).toBe(10)
  })

  test('a query that waits for a login that fails gets its error', async () => {
    const shop = await open()
    const { driver } = await shop.instance(mysql2)
    const connection = driver.createConnection({ ...shop.address, database: 'missing' })
    await expect(connection.promise().query(PRICE)).rejects.toMatchObject({ errno: 1049 })
  })
}

export function mariadbTests(open) {
  test('batches, streams, files and initSql invalidate', async () => {
    const shop = await open()
    const [connection, pool, reader] = [await shop.connect(), shop.pool(), await shop.connect()]
    const file = join(scratchFolder('import'), 'bump.sql')
    await writeFile(file, `select 1;\n${BUMP};\n`)
    const sql = `${BUMP} where id = ?`
    let price = 10
    for (const write of [
      () => connection.batch(sql, [[1], [2]]),
      () => pool.batch({ sql, bulk: false }, [[1], [2]]),
      () => connection.queryStream(sql, [1]).toArray(),
      async () => (await connection.prepare(sql)).executeStream([1]).toArray(),
      () => connection.importFile({ file }),
      () => pool.importFile({ file }),
      () => shop.driver.importFile({ ...shop.address, file }),
      async () => (await shop.connect({ initSql: BUMP })).ping(),
    ]) {
      expect(await shop.value(reader)).toBe(price++)
      await write()
      expect([`${write}`, await shop.value(reader)]).toEqual([`${write}`, price])
    }
    await expect(connection.queryStream('select nope').toArray()).rejects.toThrow(/nope/)
  })

  test('a value that the server takes for code is planned as code', async () => {
    const shop = await open()
    const connection = await shop.connect()
    await connection.query("set sql_mode = 'NO_BACKSLASH_ESCAPES'")
    // To the driver the placeholder is outside the quotes, and to the server inside.
    const sql = "select concat('\\', '?', '') as v from notes"
    const random = () => shop.value(connection, sql, [', rand(), '])
    expect(await random()).not.toBe(await random())
  })
}
