import { expect, test } from 'vitest'
import { useDatabases } from './pg/cases.js'

const open = useDatabases()
const SHOP = `
  create table makers (id int primary key, name text);
  create table items (id serial primary key, maker int references makers on delete cascade on update cascade,
    name text unique, price int, note text, twice int generated always as (price * 2) stored, at timestamptz default now());
  create table other (id int primary key, n int);
  insert into makers values (1, 'a'), (2, 'b'), (3, 'c');
  insert into items (maker, name, price) values (1, 'x', 10), (1, 'y', 20), (2, 'z', 30), (3, 'w', 40);
  insert into other values (1, 1);`
const shop = (more = '', tables = [], settings = {}) =>
  open(SHOP + more, ['makers', 'items', ...tables], settings)
const ONE = ['select * from items where id = $1', [1]]

test('a read by key follows its own rows, found or not', async () => {
  const { changes, spares } = await shop()
  await spares(
    ONE,
    'update items set price = 21 where id = 2',
    "update items set price = 31 where name = 'z'",
  )
  await spares(ONE, "insert into items (name) select 'v'", 'delete from items where id = 5; -- done')
  await changes(ONE, "update items i set price = 11 where i.name = 'x' returning price -- é")
  await changes(
    ['select name from items where id = any($1)', [[1, 6]]],
    "insert into items (name) values ('u'); select",
  )
  await changes('select name from items where id in (1, 9)', 'update items set id = 9 where id = 6')
  await changes('select count(*) from items where id = 7', "insert into items (name) values ('t'); select")
  await changes(
    ONE,
    "insert into items (id, name) values (50, 'x') on conflict (name) do update set note = 'n'",
  )
  for (const [index, id] of ['01', ' 1', '+1'].entries()) {
    await changes([ONE[0], [id]], `update items set price = ${index} where id = 1`)
    await changes(ONE, [`update items set price = ${index + 50} where id = $1`, [id]])
  }
  await changes(
    'select price from items where id = 1.0',
    'update items set price = 70 where id = 1.2::int; select',
  )
  await changes(
    'select * from items i (maker, id) where id = 1 order by 1',
    'update items set price = 5 where id = 2',
  )
})

test('a list follows its rows and the columns that decide it', async () => {
  const { changes, spares } = await shop()
  const cheap = 'select id, note from items where price < 25 order by id'
  await spares(cheap, "update items set note = 'n' where id = 3", 'delete from items where id = 4')
  await changes(cheap, 'update items set price = 1 where id = 3')
  await changes(
    'select id, price as p from items order by p desc limit 1',
    'update items set price = 50 where id = 1',
  )
  await changes(
    'select id, price from items order by 2 desc limit 1',
    'update items set price = 60 where id = 2',
  )
  await changes('select id from items where twice > 150', 'update items set price = 90 where id = 3')
  await changes(
    "select id from items i where i::text like '%seen%'",
    "update items set note = 'seen' where id = 2",
  )
  await spares('select sum(price) from items', "update items set note = 'm' where id = 1")
  await changes(
    'select id, count(*) over () from items order by id limit 1',
    'delete from items where id = 3',
  )
  await changes('select id from items order by id offset 1', 'delete from items where id = 1')
  await changes(
    'select m.id, i.id as i from makers m left join items i using (name) order by 1',
    "update items set name = 'a' where id = 2",
  )
})

test('a foreign key narrows a list, and cascades are followed', async () => {
  const { changes, spares } = await shop()
  const total = ['select sum(price) from items where maker = $1', [1]]
  await spares(
    total,
    'insert into items (maker, price) values (2, 1)',
    'update items set price = 2 where id = 3',
  )
  await spares(total, 'delete from items where id = 4', "update makers set name = 'q' where id = 1")
  await changes(total, 'update items set maker = 2 where id = 2')
  await changes(total, 'update items set maker = 1 where id = 3')
  await changes(total, 'update items set price = 7 where id = 1; select')
  await changes(ONE, 'update makers set id = 8 where id = 1')
  await changes(ONE, 'delete from makers where id = 8')
  await changes('select count(*) from items', 'truncate makers cascade')
})

test('composite, text and UUID keys count only in their canonical form', async () => {
  const id = 'abcdef00-0000-4000-8000-000000000000'
  const { changes, spares } = await open(
    `create extension citext;
    create table "Line" (a int, b varchar(3), n int, primary key (a, b));
    create table u (id uuid primary key, n int); create table c (id citext primary key, n int);
    create table f (id char(3) primary key, n int);
    insert into "Line" values (1, 'x', 0), (1, 'y', 0); insert into u values ('${id}', 0);
    insert into c values ('Ab', 0); insert into f values ('a', 0)`,
    ['Line', 'u', 'public.c', '"f"'],
  )
  const line = `select n from "Line" where (a, b) in ((1, 'x'))`
  await spares(line, `update "Line" set n = 1 where a = 1 and b = 'y'`)
  await changes(line, `update "Line" set n = 2 where a = 1`)
  await changes(
    `select n from "Line" where a = 2 and b = 'abc'`,
    `insert into "Line" values (2, 'abc  ', 1); select`,
  )
  await changes(
    `select n from "Line" where a = 2 and b = 'abcd'::varchar(3)`,
    `update "Line" set n = 3 where b = 'abc'`,
  )
  await changes(
    ['select n from u where id = $1', [id.toUpperCase()]],
    `update u set n = 1 where id = '${id}'`,
  )
  await changes("select n from c where id = 'ab'", "update c set n = 1 where id = 'AB'")
  await changes("select n from f where id = 'a '", "update f set n = 1 where id = 'a'")
})

test('views, partitions, children and WITH queries lead to their tables', async () => {
  const { changes, spares, refuses } = await shop(
    `create view inner_view as select n from other; create view outer_view as select * from inner_view;
    create view recent as select id from items where at > now() - interval '1 day';
    create view today as select current_date from items;
    create materialized view sums as select sum(price) from items;
    create table parts (id int primary key, n int) partition by range (id);
    create table low partition of parts for values from (0) to (10);
    create table base (id int primary key); create table side (n int); create table kid () inherits (base, side)`,
    ['outer_view', 'recent', 'today', 'sums', 'parts', 'low', 'side'],
  )
  await spares('select * from outer_view', 'update items set price = 1')
  await changes('select * from outer_view', 'update other set n = 2 where id = 1')
  await changes('select * from outer_view', 'update inner_view set n = 3')
  await refuses(
    'select * from recent',
    'select * from today',
    'with other as (select * from other) select * from other, items',
  )
  await changes('select * from sums', 'refresh materialized view sums')
  await changes('select * from parts where id = 1', 'insert into low values (1, 1)')
  await changes('select * from low where id = 1', 'update parts set n = 2 where id = 1')
  await changes('select * from side', 'insert into kid values (1, 1)')
  await changes('select * from side', 'delete from base')
  await changes(
    'with other as (select price from items where id = 1) select * from other',
    'update items set price = 2',
  )
  await changes(ONE, 'with w as (update items set price = 3 returning id) select count(*) from w')
  await changes(ONE, 'explain analyze update items set price = 4')
  await changes(
    ONE,
    'merge into items using other on items.id = other.id when matched then update set price = 5',
  )
  await changes(ONE, 'prepare p as update items set price = 6; execute p')
  await changes(ONE, 'do $$ begin update items set price = 7; end $$')
  await changes(ONE, 'alter table items add column more int')
})

test('what may vary is not cached, and invalidates nothing', async () => {
  const { refuses, spares, warm, run, isHit } = await shop(
    `create extension "uuid-ossp"; create table secret (id int); alter table secret enable row level security;
    create function total(items) returns bigint stable language sql as 'select sum(n) from other';
    create function lies() returns bigint immutable language sql as 'select count(*) from makers';
    create function half(int) returns int immutable language sql as 'select $1 / 2';
    create function peek(text, int) returns bool stable language sql as 'select exists (select from other)';
    create operator === (function = peek, leftarg = text, rightarg = int)`,
    ['secret', 'pg_class', 'items_id_seq'],
  )
  const reads = [
    ...[
      'now()',
      'current_date',
      'random()',
      "'today'::date",
      'note::date',
      'date(note)',
      'xmin',
      "'items'::regclass",
    ],
    ...['i.total', '(i).total', 'lies()', 'name === 1', 'uuid_generate_v4()', "nextval('items_id_seq')"],
  ].map((item) => `select ${item} from items i`)
  reads.push(
    ...[
      'secret',
      'other',
      'pg_class',
      'items_id_seq',
      'items for update',
      'items tablesample system (50)',
    ].map((from) => `select 1 from ${from}`),
    ['select id from items where at < $1', ['NOW']],
  )
  await refuses(...reads)
  await spares(
    ONE,
    ...reads,
    'select 1',
    'show timezone',
    'listen x',
    'vacuum analyze',
    '',
    'explain delete from items',
  )
  await spares(
    ONE,
    'begin; savepoint a; commit',
    'set statement_timeout = 0',
    "select set_config('app.user', 'a', false)",
  )
  await run('create temp table t (a serial); insert into t default values')
  await spares(ONE, 'insert into t values (1)')
  await run('drop table t')
  expect(await isHit(ONE)).toBe(true)
  await warm(
    'select half(price), at::date, json_agg(name), to_char(at, $$YYYY$$) from items group by 1, 2, 4',
  )
})

test('triggers, defaults, checks and functions emit what their bodies do', async () => {
  const { changes, spares } = await shop(
    `create table log (id serial primary key, n int);
    create function touch() returns trigger language plpgsql as $$
      begin if new.price is distinct from old.price then new.note := 'touched'; end if; return new; end $$;
    create trigger touch before update on items for each row execute function touch();
    create function logs(n int) returns int language plpgsql as $$ begin insert into log (n) values (n); return n; end $$;
    create function audit() returns trigger language plpgsql as $$ begin perform logs(1); return null; end $$;
    create constraint trigger audit after update on other initially deferred for each row execute function audit();
    create function shift() returns trigger language plpgsql as $$ begin select new.id + 10 into new.id; return new; end $$;
    create trigger shift before insert on makers for each row execute function shift();
    create function dynamic() returns void language plpgsql as $$ begin execute 'update items set price = 0'; end $$;
    create function sneaks() returns int stable language sql as 'select logs(2)';
    create function atomic() returns void begin atomic insert into log (n) values (1); end;
    create domain logged as int check (logs(value) > 0);
    create table a (n int default logs(3)); create table b (n int check (logs(n) > 0)); create table c (n logged);
    create table d (n int); create rule r as on insert to d do also insert into log (n) values (1)`,
    ['log'],
  )
  await spares(ONE, 'update items set price = 1 where id = 2', 'update other set n = 2', 'select logs(1)')
  await changes(
    "select id from items where note = 'touched' order by 1",
    'update items set price = 1 where id = 3',
  )
  await changes('select * from makers where id = 15', 'insert into makers values (5); select')
  await changes(ONE, 'select dynamic()')
  for (const write of [
    ...[
      'update other set n = 3',
      'select sneaks()',
      'select atomic()',
      'select 1::logged',
      'insert into a default values',
    ],
    ...['b', 'c', 'd'].map((table) => `insert into ${table} values (1)`),
  ])
    await changes('select count(*) from log', write)
})

test("Sequelize's findOrCreate invalidates as the insert that it is", async () => {
  const { changes, spares } = await shop()
  const create = (name) =>
    `CREATE OR REPLACE FUNCTION pg_temp.testfunc(OUT response "items", OUT caught text) RETURNS RECORD AS $f$ BEGIN
    INSERT INTO "items" ("id","name") VALUES (DEFAULT,'${name}') RETURNING * INTO response;
    EXCEPTION WHEN unique_violation THEN GET STACKED DIAGNOSTICS caught = PG_EXCEPTION_DETAIL; END $f$ LANGUAGE plpgsql;
    SELECT (testfunc.response)."id", (testfunc.response)."name", testfunc.caught FROM pg_temp.testfunc();
    DROP FUNCTION IF EXISTS pg_temp.testfunc();`
  await spares(ONE, create('p'))
  await changes('select count(*) from items', create('q'))
})

test('a name means what the session makes of it', async () => {
  const { changes, refuses, run, client } = await shop(
    'create schema two; create table two.items (id int primary key)',
  )
  await changes(
    'select * from two.items',
    'set search_path = two; insert into items values (1); reset search_path',
  )
  await run('set standard_conforming_strings = off')
  await changes(ONE, "select 'a\\''; update items set price = 1; --'")
  await run('create temp table items (id int)')
  await refuses('select * from items')
  await run('insert into items values (7)')
  expect((await client.query('select * from items')).rows).toEqual([{ id: 7 }])
})

test('RETURNING is added only for a role that may select, and does not show', async () => {
  const { run, changes } = await shop(
    'create role clerk login; grant select on makers to clerk; grant insert, update on items, makers to clerk; grant usage on items_id_seq to clerk',
    [],
    { user: 'clerk' },
  )
  expect(await run("insert into items (name) values ('k')")).toMatchObject({ rowCount: 1, rows: [] })
  expect(await run("update makers set name = 'k' where name = 'a'")).toMatchObject({
    rowCount: 1,
    rows: [],
    fields: [],
  })
  await changes('select * from makers where id = 1', "update makers set name = 'l' where name = 'k'")
})

test('a write does not fail for a column that has just been dropped or renamed', async () => {
  const { plain, warm, run } = await shop()
  await warm(ONE)
  await plain.query('alter table items drop maker; alter table items rename id to number')
  expect((await run("update items set price = 1 where name = 'x'")).rowCount).toBe(1)
})

test('a huge, deep or broken statement invalidates everything, and harms no later one', async () => {
  const { run, warm, isHit, spares } = await shop()
  for (const sql of [`select 1 ${' '.repeat(2 ** 20)}`, `select ${'1+'.repeat(100_000)}1`, 'selec 1']) {
    await warm(ONE)
    await run(sql).catch(() => {})
    expect(await isHit(ONE)).toBe(false)
  }
  await spares(ONE, 'update items set price = 1 where id = 2')
})

test.each(['shadow', 'bypass'])('a table in %s is read from the database, in its joins too', async (mode) => {
  const { tiercel, plain, run, warm } = await shop()
  const join = 'select price from makers m join items i on i.maker = m.id where i.id = 1'
  const items = tiercel.extension.cache('sql:items')
  await warm(join)
  items.setMode(mode)
  await run(join)
  await plain.query('update items set price = 11')
  expect((await run(join)).rows).toEqual([{ price: 11 }])
  expect(items.stats().shadow.wouldHit).toBe(mode === 'shadow' ? 1 : 0)
})
