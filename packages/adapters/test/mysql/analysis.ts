import { followMysql } from '@tiercel/invalidation/mysql'
import { expect, onTestFinished, test } from 'vitest'
import { eventually } from '../../../core/test/support/fleet.js'
import { PRICE } from './shop.js'

const NOTE = 'select text from notes where id = 1'

/** What is cached and what invalidates it. None of this depends on the driver. */
export function analysisTests(open, flavour) {
  test('a read whose result can change by itself is not cached, and says why', async () => {
    const schema = `create table others (id int); create view recent as select id, now() as at from products;
      create function single() returns int no sql return 1`
    const shop = await open({ schema, tables: ['products', 'recent'] })
    const connection = await shop.connect()
    for (const [sql, reason] of [
      ['select now(), id from products', /now/],
      ['select current_timestamp, id from products', /current_timestamp/],
      ['select unix_timestamp(), id from products', /unix_timestamp/],
      ['select id /*!50000 , rand() */ from products', /rand/],
      ['select single() from products', /single/],
      ['select @a from products', /variable/],
      ['select id from products for update', /locks/],
      ['select id from products lock in share mode', /locks/],
      ['select sql_no_cache id from products', /SQL_NO_CACHE/],
      ['select sql_calc_found_rows id from products', /SQL_CALC/],
      ['select 1 from products, others', /not listed/],
      ['select 1 from products, information_schema.engines', /engines/],
      ['select * from recent', /through/],
    ]) {
      const known = shop.driver.explain().map(({ statement }) => statement)
      await connection.query(sql)
      expect([sql, await shop.isHit(connection, sql)]).toEqual([sql, false])
      expect(shop.driver.explain().find(({ statement }) => !known.includes(statement)).reason).toMatch(reason)
    }
  })

  test('a column that is named as an unlisted table does not keep a read from the cache', async () => {
    const shop = await open({ schema: 'create table price (id int)' })
    const connection = await shop.connect()
    const sql =
      'with p as (select id, price from products) select id, price, upper(text) from p join notes using (id)'
    await connection.query(sql)
    expect(await shop.isHit(connection, sql)).toBe(true)
  })

  test('harmless statements, and writes to other tables, invalidate nothing', async () => {
    const schema = `create table children (id int, p int, foreign key (p) references notes (id) on delete cascade);
      create trigger stamp before update on notes for each row set new.text = concat(new.text, '!')`
    const shop = await open({ schema })
    const [connection, other] = [await shop.connect(), await shop.connect()]
    await connection.query(PRICE)
    for (const sql of [
      ...[
        'set @a = 1',
        'set names utf8mb4',
        'show tables',
        `use ${shop.database}`,
        'select 1',
        'select version()',
      ],
      ...[
        'set transaction isolation level serializable',
        'begin',
        'savepoint a',
        'rollback to a',
        'commit',
        'do 1',
      ],
      ...['create temporary table t (id int)', 'insert into t values (1)', 'drop temporary table t'],
      ...[
        'lock tables products read',
        'unlock tables',
        'explain update products set price = 1',
        'analyze table products',
      ],
      ...["update notes set text = 'products' -- products", 'delete from notes', 'truncate children'],
    ]) {
      await other.query(sql)
      expect([sql, await shop.isHit(connection)]).toEqual([sql, true])
    }
    await other.ping()
    expect(await shop.isHit(connection)).toBe(true)
  })

  test('every way to change a table invalidates it', async () => {
    const bump = 'update products set price = price + 1'
    const schema = `create view cheap as select * from products; create view outer_view as select * from cheap;
      create table log (id int); create trigger bump after insert on log for each row ${bump};
      create function bump() returns int deterministic begin ${bump}; return 1; end;
      create view bumping as select bump() as b; create procedure bump_all() ${bump}`
    const shop = await open({ schema, tables: ['products', 'outer_view'] })
    const [reader, writer] = [await shop.connect(), await shop.connect({ multipleStatements: true })]
    let price = 10
    for (const statements of [
      [`/* x */ UPDATE \`${shop.database}\`.\`products\` SET price = price + 1`],
      ['/*!50000 update products */ /*!99999 , notes */ set price = price + 1'],
      ['update notes n, products p set price = price + 1 where 1=1--0'],
      ['insert into products values (1, 0) on duplicate key update price = price + 1'],
      ['update outer_view set price = price + 1'],
      ['insert into log values (1)'],
      ['select bump()'],
      ['set @a = bump()'],
      ['select * from bumping'],
      ['call bump_all()'],
      [`select 1; ${bump}`],
      [`prepare s from '${bump}'`, 'execute s'],
      ['begin', bump, 'begin'],
      [bump, 'lock tables notes read', 'unlock tables'],
      ['set autocommit = 0', bump, 'set autocommit = 1'],
      ["xa start 'x'", bump, "xa end 'x'", "xa prepare 'x'", "xa commit 'x'"],
      [
        "set sql_mode = 'ANSI_QUOTES,NO_BACKSLASH_ESCAPES'",
        `update notes n, "products" set price = price + 1 where '\\' != ''`,
      ],
    ]) {
      const read = async () => [
        statements,
        await shop.value(reader),
        await shop.value(reader, PRICE.replace('products', 'outer_view')),
      ]
      for (const sql of statements) {
        await read()
        await writer.query(sql)
      }
      price++
      expect(await read()).toEqual([statements, price, price])
      expect(await shop.isHit(reader)).toBe(true)
    }
  })

  test('a delete invalidates what it cascades to, and an insert does not', async () => {
    const schema = `create table a (id int primary key); insert into a values (1);
      create table b (id int primary key, foreign key (id) references a (id) on delete cascade); insert into b values (1);
      alter table notes add foreign key (id) references b (id) on delete cascade`
    const shop = await open({ schema })
    const connection = await shop.connect()
    await connection.query(NOTE)
    await connection.query('insert into a values (2)')
    expect(await shop.isHit(connection, NOTE)).toBe(true)
    await connection.query('delete from a')
    expect(await shop.rows(connection, NOTE)).toEqual([])
  })

  test('a write to a table without transactions shows before the commit', async () => {
    const shop = await open({ schema: 'alter table products engine = myisam' })
    const [reader, writer] = [await shop.connect(), await shop.connect()]
    await reader.query(PRICE)
    await writer.query('begin')
    await writer.query('update products set price = 11')
    expect(await shop.value(reader)).toBe(11)
  })

  test('a temporary table hides the cached one, also when a procedure made it', async () => {
    const make = 'create temporary table products as select 1 as id, 99 as price'
    const shop = await open({ schema: `create procedure hide() ${make}` })
    const [connection, other] = [await shop.connect(), await shop.connect()]
    for (const sql of [make, 'call hide()']) {
      await connection.query(sql)
      for (const _ of [1, 2])
        expect([await shop.value(other), await shop.value(connection)]).toEqual([10, 99])
      await connection.query('drop temporary table products')
      expect(await shop.isHit(connection)).toBe(true)
    }
  })

  test('sessions with other settings do not share results', async () => {
    const shop = await open()
    const sql = `select group_concat(id, 'aaaa'), from_unixtime(id), id / 3, 'a' || 'b', 'a' = 'A', monthname('2020-01-01')
      from products group by id`
    const first = await shop.connect()
    for (const setting of [
      ...[
        "time_zone = '+05:00'",
        "sql_mode = 'PIPES_AS_CONCAT'",
        'sql_select_limit = 1',
        'group_concat_max_len = 4',
      ],
      ...['div_precision_increment = 1', 'collation_connection = utf8mb4_bin', "lc_time_names = 'de_DE'"],
    ]) {
      const [cached, plain] = [await shop.connect(), await shop.plain()]
      for (const connection of [cached, plain]) await connection.query(`set ${setting}`)
      const [usual, expected] = [await shop.rows(first, sql), await shop.rows(plain, sql)]
      expect(expected).not.toEqual(usual)
      expect(await shop.rows(cached, sql)).toEqual(expected)
      expect(await shop.isHit(cached, sql)).toBe(true)
    }
  })

  test('uncommitted rows are never stored, and SET TRANSACTION reaches its transaction', async () => {
    const shop = await open()
    const [dirty, once, reader] = [await shop.connect(), await shop.connect(), await shop.connect()]
    await shop.admin.query('begin; update products set price = 99')
    await dirty.query('set session transaction isolation level read uncommitted')
    expect(await shop.value(dirty)).toBe(99)
    for (const begin of ['select 1', 'begin']) {
      await once.query('set transaction isolation level read uncommitted')
      await shop.tiercel.invalidateTag('sql:catalogue')
      await once.query(begin)
      expect(await shop.value(once)).toBe(99)
      await once.query('commit')
    }
    expect(await shop.value(reader)).toBe(10)
    await shop.admin.query('rollback')
    expect(await shop.value(dirty)).toBe(10)
  })

  test('FOUND_ROWS() and ROW_COUNT() tell of the statement before, hit or not', async () => {
    const shop = await open()
    const connection = await shop.connect()
    await connection.query('select * from products')
    await connection.query('select 1')
    expect(await shop.isHit(connection, 'select * from products')).toBe(true)
    expect(Number(await shop.value(connection, 'select found_rows()'))).toBe(2)
    await connection.query('update products set price = 0')
    await shop.tiercel.invalidateTag('sql:catalogue')
    expect(Number(await shop.value(connection, 'select row_count()'))).toBe(2)
  })

  test('a connection that has locked tables does not use the cache', async () => {
    const shop = await open()
    const connection = await shop.connect()
    await connection.query(PRICE)
    await connection.query('lock tables notes write')
    await shop.tiercel.invalidateTag('sql:catalogue')
    await expect(connection.query(PRICE)).rejects.toMatchObject({ errno: 1100 })
    expect(await shop.rows(connection, 'show errors')).toMatchObject([{ Code: 1100 }])
    const other = await shop.connect()
    await shop.tiercel.invalidateTag('sql:catalogue')
    expect(await shop.isHit(other)).toBe(true)
    await connection.query('unlock tables')
    expect(await shop.isHit(connection)).toBe(true)
  })

  test('without the grant to see triggers, any write invalidates everything', async () => {
    const schema = `create trigger bump after update on notes for each row update products set price = price + 1;
      create view cheap as select * from products`
    const shop = await open({ schema, tables: ['products', 'cheap'] })
    const user = shop.database
    const grant = (what) => shop.admin.query(`grant ${what} on ${shop.database}.* to ${user}@'127.0.0.1'`)
    await shop.admin.query(`create user ${user}@'127.0.0.1' identified by 'secret'`)
    await grant('select, insert, update, delete')
    const connection = await shop.connect({ user, password: 'secret' })
    await connection.query('select * from cheap')
    expect(shop.reasonOf('from cheap')).toMatch(/GRANT SHOW VIEW/)
    for (const price of [10, 11]) {
      expect(await shop.value(connection)).toBe(price)
      await connection.query("update notes set text = 'x'")
      expect(await shop.value(connection)).toBe(price + 1)
      expect(shop.reasonOf('update notes')).toMatch(/GRANT TRIGGER/)
      await grant('trigger, show view')
      await shop.tiercel.invalidateTag('sql:catalogue')
    }
    const later = await shop.connect({ user, password: 'secret' })
    await later.query(PRICE)
    await later.query("insert into notes values (2, 'y')")
    expect(await shop.isHit(later)).toBe(true)
    await later.query("update notes set text = 'z' where id = 1")
    expect(await shop.value(later)).toBe(13)
    await shop.admin.query(`revoke select on ${shop.database}.* from ${user}@'127.0.0.1'`)
    await later.query(PRICE)
    await expect((await shop.connect({ user, password: 'secret' })).query(PRICE)).rejects.toMatchObject({
      errno: 1142,
    })
  })

  test("another process's migration is noticed, and ordinary writes are not taken for one", async () => {
    const shop = await open({ schema: 'create table log (id int auto_increment primary key)' })
    const [connection, quoting] = [await shop.connect(), await shop.connect()]
    await quoting.query("set sql_mode = 'ANSI', time_zone = '+03:00', names latin1")
    const all = 'select * from products where id = 1'
    const lookAgain = () => shop.tiercel.invalidateTag('sql:catalogue')
    await connection.query(all)
    await shop.admin.query('insert into log values (); analyze table log, products')
    await lookAgain()
    await quoting.query(NOTE)
    expect(await shop.isHit(connection, all)).toBe(true)
    await shop.admin.query('alter table products add stock int')
    await lookAgain()
    expect(await shop.rows(connection, all)).toEqual([{ id: 1, price: 10, stock: null }])
    await shop.admin.query(
      'create trigger bump after insert on log for each row update products set price = 11',
    )
    await lookAgain()
    await connection.query(PRICE)
    await connection.query('insert into log values ()')
    expect(await shop.value(connection)).toBe(11)
  })

  test('the report holds no value', async () => {
    const shop = await open()
    const connection = await shop.connect()
    await connection.query(
      'select id from notes where text in (?, "secret", 0x7777) /* secret */ -- secret',
      ['secret'],
    )
    await connection.query("select 'secret").catch(() => {})
    expect(JSON.stringify(shop.driver.explain())).not.toMatch(/secret|7777/)
    expect(shop.driver.explain()).toHaveLength(2)
  })

  if (flavour === 'mariadb')
    test('sequences and virtual columns that read the clock are not cached', async () => {
      const schema = 'create sequence s; alter table notes add at datetime(6) as (now(6)) virtual'
      const shop = await open({ schema, tables: ['products', 'notes', 's'] })
      const connection = await shop.connect()
      for (const sql of ['select next value for s from products', 'select * from s', 'select * from notes']) {
        await connection.query(sql)
        expect([sql, await shop.isHit(connection, sql)]).toEqual([sql, false])
      }
    })
}

export function feedTest(open) {
  test('the feed invalidates for other writers, through views and cascades', async () => {
    const schema = `create view cheap as select * from products; create table a (id int primary key); insert into a values (1);
      alter table notes add foreign key (id) references a (id) on delete cascade`
    const shop = await open({ schema, tables: ['cheap', 'notes'] })
    const feed = await followMysql(shop.tiercel, await shop.driver.feed(shop.address))
    onTestFinished(() => feed.stop())
    const connection = await shop.connect()
    const cheap = PRICE.replace('products', 'cheap')
    for (const sql of [cheap, NOTE])
      await eventually(async () => expect(await shop.isHit(connection, sql)).toBe(true))
    await shop.admin.query('update products set price = 11')
    await eventually(async () => expect(await shop.value(connection, cheap)).toBe(11))
    expect(await shop.isHit(connection, NOTE)).toBe(true)
    await shop.admin.query('delete from a')
    await eventually(async () => expect(await shop.rows(connection, NOTE)).toEqual([]))
  })
}
