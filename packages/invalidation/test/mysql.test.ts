import { setTimeout as sleep } from 'node:timers/promises'
import { startMysql } from '@tiercel/testbed'
import mysql from 'mysql2/promise'
import { describe, expect, onTestFinished, test } from 'vitest'
import { eventually, useFleet } from '../../core/test/support/fleet.js'
import { KINDS, useDatabase } from './databases.js'

// Under a hold-off, an entry that the feed missed could end by itself.
const fleet = useFleet('standalone', { defaults: { doubleDelete: 0 } })

describe.each(KINDS.slice(1))('on %s', (kind) => {
  const isMysql = kind === 'mysql'
  const db = useDatabase(kind, isMysql ? ['--gtid-mode=OFF', '--plugin-load-add=semisync_source.so'] : [])

  async function cached(table, options) {
    const [cache] = await fleet.caches(1, table, { loader: () => 'cached' })
    const tables = { [`test.${table}`]: { cache, key: (row) => row.id } }
    const follow = () => db.follow(cache.tiercel, { tables, ...options })
    const feed = await follow()
    // A load that overlaps a clear is not kept.
    const hold = (key) => eventually(() => cache.get(key).then(() => expect(cache.peek(key)).toBe('cached')))
    const dropped = async (sql, key) => {
      await hold(key)
      await db.query(sql)
      await eventually(() => expect(cache.peek(key)).toBeUndefined())
    }
    /** The statement drops this key, and no other. */
    const droppedAlone = async (sql, key) => {
      await hold('other')
      await dropped(sql, key)
      expect(cache.peek('other')).toBe('cached')
    }
    const stalled = (cause) =>
      eventually(() => {
        expect(cache.tiercel.health().status).toBe('degraded')
        expect(feed.stats().stalled).toMatch(cause)
      })
    const flowing = () => eventually(() => expect(feed.stats()).not.toHaveProperty('stalled'))
    return { cache, feed, follow, dropped, droppedAlone, stalled, flowing }
  }

  /** The connection of a new user with these privileges. */
  async function userWith(global, onTest = 'select on test.*') {
    const user = `u${fleet.namespace}`
    const account = `${user}@'127.0.0.1'`
    await db.query(`create user ${account} identified by 'tiercel';
      grant ${global} on *.* to ${account}; grant ${onTest} to ${account}`)
    return { connection: db.server.url.replace('//tiercel', `//${user}`) }
  }
  const READER = 'replication slave, replication client'

  test.each([
    ['binlog_format', 'MIXED', 'ROW'],
    ['binlog_row_image', 'MINIMAL', 'FULL'],
  ])('a wrong %s is named', async (name, wrong, right) => {
    await db.query(`set global ${name} = ${wrong}`)
    const refusal = await cached('any').catch((error) => error)
    await db.query(`set global ${name} = ${right}`)
    expect(refusal.message).toContain(`${name} is ${wrong}; set it to ${right}`)
  })

  test('a cascading foreign key is named, or if accepted clears the cache, also through a chain', async () => {
    await db.query(`create table shops (id int primary key, name text);
      create table shelves (id int primary key, shop int, foreign key (shop) references shops (id) on delete cascade);
      create table items (id int primary key, shelf int, constraint on_shelf foreign key (shelf) references shelves (id) on delete cascade);
      insert into shops values (1, 'a'); insert into shelves values (1, 1); insert into items values (7, 1)`)
    await expect(cached('items')).rejects.toThrow(/foreign key on_shelf cascades into items/)
    const { cache, dropped } = await cached('items', { cascades: 'clear' })
    await cache.get(7)
    await dropped("update shops set name = 'b'; insert into items values (8, 1)", 8)
    expect(cache.peek(7)).toBe('cached')
    await dropped('delete from shops', 7)
  })

  test('DDL, and sessions that log statements or partial rows, leave nothing old', async () => {
    await db.query(
      'create table loose (price int, id int unique, own int primary key); insert into loose values (1, 5, 1)',
    )
    const { dropped } = await cached('loose')
    await dropped('set binlog_format = STATEMENT; update loose set price = 2; set binlog_format = ROW', 5)
    await dropped(
      'set binlog_row_image = MINIMAL; update loose set price = 3; set binlog_row_image = FULL',
      5,
    )
    await dropped('alter table loose modify id int first', 5)
    await dropped('flush binary logs; update loose set price = 4', 5)
    const compress = isMysql
      ? 'set binlog_transaction_compression'
      : 'set global log_bin_compress_min_len = 10, global log_bin_compress'
    await dropped(`${compress} = ON; update loose set price = 5; ${compress} = OFF`, 5)
    await dropped('update loose set price = 6', 5)
  })

  const HIDDEN = isMysql
    ? [
        ['(a int invisible, id int, b text, key ((a + 1)))', ''],
        [`(id int, b json, key ((cast(b->'$.x' as unsigned array))))`, ''],
        [
          '(id int, b text)',
          'set sql_generate_invisible_primary_key = 1, global show_gipk_in_create_table_and_information_schema = 0',
        ],
      ]
    : [
        ['(a int invisible, b text unique, id int)', ''],
        [
          '(id int, b varchar(2048) unique) with system versioning',
          'set system_versioning_alter_history = keep',
        ],
      ]
  test.each(HIDDEN)('hidden columns neither stop the feed nor shift a key: %s', async (columns, settings) => {
    const table = `t${fleet.namespace}`
    const reset = isMysql ? 'set sql_generate_invisible_primary_key = 0' : 'do 0'
    await db.query(`${settings || 'do 0'}; create table ${table} ${columns}; ${reset}`)
    const { cache, dropped, droppedAlone } = await cached(table)
    await droppedAlone(`insert into ${table} (id, b) values (5, '[]')`, 5)
    await dropped(
      `${settings || 'do 0'}; alter table ${table} rename column id to old, add id int default 6`,
      5,
    )
    // The periodic check may have seen the change first, and then the log's clear is still to come.
    await dropped(`insert into ${table} (id, b) values (8, '[1]')`, 8)
    await droppedAlone(`update ${table} set id = 7`, 6)
    await droppedAlone(`delete from ${table}`, 7)
    expect(cache.tiercel.errors).toEqual([])
  })

  test('what loads after the first start outlasts the hold-off of its clear', async () => {
    await db.query('create table warmed (id int)')
    let loads = 0
    const [cache] = await fleet.caches(1, 'warmed', { loader: () => ++loads, doubleDelete: 300 })
    await db.follow(cache.tiercel, { tables: { warmed: { cache, key: (row) => row.id } } })
    await cache.get(1)
    await sleep(350)
    expect(await cache.get(1)).toBe(1)
  })

  test('keys are the same when the log names the columns', async () => {
    const id = '0b9c2a9e-7d56-4f0e-9c1b-3a5f6d7e8f90'
    await db.query(`create table named (id ${isMysql ? 'char(36)' : 'uuid, b text unique'});
      set global binlog_row_metadata = FULL`)
    onTestFinished(() => db.query('set global binlog_row_metadata = default'))
    await (await cached('named')).droppedAlone(`insert into named (id) values ('${id}')`, id)
  })

  test('a table is followed through swaps, partitions and columns that move', async () => {
    await db.query('create table moving (id int primary key, price int); insert into moving values (1, 100)')
    const { cache, feed, follow, dropped, droppedAlone } = await cached('moving')
    await droppedAlone(
      `create table _moving_gho (price int, id int primary key); insert into _moving_gho values (100, 1);
      update moving set price = 101`,
      1,
    )
    const parts = 'partition a values less than (10), partition b values less than (20)'
    for (const migration of [
      '/* gh-ost */ rename table moving to _moving_del, _moving_gho to moving',
      'drop table _moving_del; alter table moving modify price decimal(9, 2) after id',
      `alter table moving partition by range (id) (${parts})`,
      'alter table moving truncate partition b',
      'alter table moving drop partition b',
      `create table spare like moving; alter table spare remove partitioning;
        alter table moving exchange partition a with table spare`,
      'drop table moving; rename table spare to moving',
    ]) {
      await dropped(migration, 9)
      // The clear for a later statement may still be on its way.
      await eventually(() => droppedAlone('replace into moving (id, price) values (3, rand() * 1e6)', 3))
    }
    expect(cache.tiercel.errors).toEqual([])

    // The next leader reads rows of a shape that the catalogue no longer has.
    await feed.stop()
    await db.query(`alter table moving add size enum('s') first; update moving set size = 's';
      alter table moving drop size, drop price`)
    await cache.get(1)
    const next = await follow()
    await eventually(() => expect(cache.peek(1)).toBeUndefined())
    await dropped('insert into moving values (4)', 4)
    expect(next.stats().leading).toBe(true)
  })

  test('a logged statement that reaches a table through a view clears it; a heartbeat does not', async () => {
    await db.query(`create table base (id int primary key, price int); insert into base values (1, 1);
      create view facade as select * from base; create table mysql.beat (id int)`)
    await expect(cached('facade')).rejects.toThrow(/If it is a view, map the tables that it reads/)
    const { dropped, droppedAlone } = await cached('base')
    const asText = (sql) => `set binlog_format = STATEMENT; ${sql}; set binlog_format = ROW`
    await droppedAlone(`${asText('insert into mysql.beat values (1)')}; update facade set price = 2`, 1)
    await dropped(asText('update facade set price = 3'), 1)
  })

  test('a user who may only select is told of cascades, and one who lacks a privilege is refused', async () => {
    await db.query(`create table owners (id int primary key); create table pets (id int primary key, owner int);
      insert into owners values (1); insert into pets values (7, 1)`)
    const reader = await userWith(READER)
    const { dropped, stalled } = await cached('pets', reader)
    await dropped('alter table pets add foreign key (owner) references owners (id) on delete cascade', 7)
    await dropped('delete from owners', 7)
    await stalled(/cascades into pets/)
    fleet.namespace += 'a'
    await expect(cached('owners', await userWith('replication client'))).rejects.toThrow(
      /GRANT REPLICATION SLAVE/,
    )
    fleet.namespace += 'b'
    await expect(cached('pets', await userWith(READER, 'select (owner) on test.pets'))).rejects.toThrow(
      /in full/,
    )
  })

  test('a setting that changes later shows in health, and DDL that is not logged clears', async () => {
    await db.query('create table watched (id int primary key); insert into watched values (1)')
    const { dropped, stalled, flowing } = await cached('watched')
    onTestFinished(() => db.query('set global binlog_format = ROW'))
    await dropped(
      'set global binlog_format = MIXED, session sql_log_bin = 0; alter table watched add a int; set sql_log_bin = 1',
      1,
    )
    await stalled(/binlog_format is MIXED; set it to ROW/)
    await dropped('set global binlog_format = ROW; delete from watched', 1)
    await flowing()
  })

  test('two fleets each get every change, also past a log that is reset', async () => {
    await db.query('create table shared (id int primary key); flush binary logs')
    const first = await cached('shared')
    fleet.namespace += 'b'
    const second = await cached('shared')
    const reset = isMysql ? 'reset binary logs and gtids' : 'reset master'
    for (const [id, before] of [
      [1, 'do 0'],
      [2, reset],
    ]) {
      await second.cache.get(id)
      await first.dropped(`${before}; insert into shared values (${id})`, id)
      await eventually(() => expect(second.cache.peek(id)).toBeUndefined())
    }
  })

  test('a log that was reset between leaders, and has grown past the position, clears', async () => {
    const reset = isMysql ? 'reset binary logs and gtids' : 'reset master'
    await db.query(`create table regrown (id int); ${reset}`)
    const { cache, feed, follow } = await cached('regrown')
    await feed.stop()
    await cache.get(1)
    // A file's time is in whole seconds.
    await sleep(1010 - (Date.now() % 1000))
    await db.query(`insert into regrown values (1); ${reset}; insert into regrown values (2)`)
    await follow()
    await eventually(() => expect(cache.peek(1)).toBeUndefined())
  })

  test('a commit that waits for a semi-synchronous replica is invalidated after it shows', async () => {
    await db.query('create table slow (id int primary key, price int); insert into slow values (1, 0)')
    const loader = async () => (await db.query('select price from slow'))[0].price
    const [cache] = await fleet.caches(1, 'slow', { loader })
    const feed = await db.follow(cache.tiercel, { tables: { slow: { cache, key: (row) => row.id } } })
    const prefix = `global rpl_semi_sync_${isMysql ? 'source' : 'master'}`
    onTestFinished(() => db.query(`set ${prefix}_enabled = 0`))
    if (!isMysql) await db.query(`set ${prefix}_wait_point = AFTER_SYNC`)
    await db.query(`set ${prefix}_timeout = 400; set ${prefix}_enabled = 1`)
    let isCommitted = false
    db.query('update slow set price = 1').then(() => (isCommitted = true))
    while (!isCommitted) await cache.get(1).then(() => sleep(5))
    await eventually(() => expect(feed.stats().changes).toBe(1))
    expect(await cache.get(1)).toBe(1)
  })

  test('a replica that does not log what it applies is noticed and refused, and one that has stopped stalls', async () => {
    await db.query('create table copied (id int primary key)')
    const replica = await startMysql({
      flavour: kind,
      args: ['--server-id=2', '--log-slave-updates=OFF', ...(isMysql ? ['--gtid-mode=OFF'] : [])],
    })
    onTestFinished(() => replica.kill())
    const admin = await mysql.createConnection(replica.url)
    await admin.query('create table copied (id int primary key)')
    const onReplica = { connection: replica.url }
    const { cache, feed, stalled } = await cached('copied', onReplica)
    await cache.get(1)
    const source = isMysql ? 'source' : 'master'
    await admin.query(
      `change ${isMysql ? 'replication source' : 'master'} to ${source}_host = '127.0.0.1', ${source}_port = ${db.server.port}`,
    )
    await admin.end()
    await stalled(/does not log what it applies; connect to the primary/)
    await eventually(() => expect([cache.peek(1), feed.stats().leading]).toEqual([undefined, false]))
    await expect(cached('copied', onReplica)).rejects.toThrow(/does not log what it applies/)

    // One that logs is followed, but it has no account on its source.
    await replica.restart(['--log-slave-updates=ON', '--replicate-wild-ignore-table=test.left%'])
    await stalled(/is not replicating; start its replication/)
    expect(feed.stats().leading).toBe(true)
    await expect(cached('left_out', onReplica)).rejects.toThrow(/filters leave out test.left_out/)
  })

  test('a filtered log is refused where it lacks the table, and watched where it may lack DDL', async () => {
    await db.query('create database scratch; create table scratch.t (id int); create table kept (id int)')
    const { cache, dropped, droppedAlone, follow, feed } = await cached('kept')
    await feed.stop()
    await db.server.restart(['--binlog-do-db=test'])
    await expect(db.follow(cache.tiercel, { tables: { 'scratch.t': { cache } } })).rejects.toThrow(
      /leaves out the database scratch; add it to binlog-do-db/,
    )
    await expect(cached('kept', await userWith(READER))).rejects.toThrow(/GRANT PROCESS/)
    await db.query('create table unwatched (id int) engine = MyISAM')
    await expect(cached('unwatched')).rejects.toThrow(/make test.unwatched an InnoDB table/)
    await follow()
    await droppedAlone('insert into kept values (1)', 1)
    await dropped('use scratch; truncate test.kept; use test', 1)
  })
})

describe('a server that freezes', () => {
  const db = useDatabase(KINDS.at(-1))

  test('shows in health, and the feed then goes on without a clear', async () => {
    await db.query('create table frozen (id int)')
    let value = 'old'
    const [cache] = await fleet.caches(1, 'frozen', { loader: () => value })
    await db.follow(cache.tiercel, { tables: { frozen: { cache, key: (row) => row.id } } })
    await cache.getMany([1, 2])
    await db.server.pause()
    await eventually(() => expect(cache.tiercel.health().cause).toMatch(/replication connection is silent/))
    await db.server.resume()
    value = 'new'
    await db.query('insert into frozen values (1)')
    await eventually(async () => expect(await cache.get(1)).toBe('new'))
    expect([await cache.get(2), cache.tiercel.health().cause]).toEqual(['old', undefined])
  })
})
