import { EDGE_READS, EDGE_WRITES, newKey, PARENT_READS, PARENT_WRITES } from './edges.js'
import { COLUMNS, type Column, ID, PRICE, type Scene, SHOP_ID, table } from './model.js'
import { parameter } from './writer.js'

const UUID: Column = {
  ...{ name: 'id', type: 'uuid' },
  values: [...'abcde'].map((digit) => `${digit.repeat(8)}-0000-4000-8000-00000000000f`),
  spellings: (value) => [value.toUpperCase(), value.replaceAll('-', ''), value.replace('f', 'F')],
}
const TEXT: Column = { name: 'id', type: 'text', values: ['a', 'A', 'b', 'a ', '1', 'é,b'] }
const WORD: Column = { ...TEXT, values: [...'abcde'], spellings: (value) => [value.toUpperCase()] }
const PADDED: Column = { ...WORD, spellings: (value) => [`${value} `, `${value}  `] }
const DECIMAL: Column = { ...ID, type: 'numeric', spellings: (value) => [`${value}.0`, `${value}.00`] }
const computed = (name: string): Column => ({ ...PRICE, name, isComputed: true })

const create = (name: string, more = '', id = 'int primary key') =>
  `create table ${name} (id ${id}, ${COLUMNS}${more})`
const trigger = (name: string, when: string, on: string, body: string) =>
  `create or replace function ${name}() returns trigger language plpgsql as $$ begin ${body}; end $$;
   create or replace trigger ${name} ${when} on ${on} for each row execute function ${name}()`

const shops = table('shops', { ...ID, values: [1, 2, 3, 4] })
const items = table('items', ID, [SHOP_ID])
const totals = table('totals')
const ITEMS = [create('shops'), create('items', ', shop_id int references shops')]
const COUNT = 'update totals set stock = (coalesce(stock, 0) + 1) % 4'
const COUNTING = trigger('counting', 'after insert or update or delete', 'items', `${COUNT}; return null`)
const SERIAL = "create sequence ids maxvalue 6 cycle; alter table items alter id set default nextval('ids')"
const view = (name: string, isReadOnly = true) => table(name, ID, [], { isKeyless: true, isReadOnly })

export const POSTGRES_SCENES: Record<string, Scene> = {
  'one table': {
    reads: EDGE_READS,
    writes: EDGE_WRITES,
    setup: [create('items', ', code int unique'), SERIAL],
    tables: [
      table('items', ID, [{ ...ID, name: 'code', values: [1, 2, 3, 4, 5, 6, 7, 8] }], { isSerial: true }),
    ],
  },
  'foreign keys': {
    reads: PARENT_READS,
    writes: PARENT_WRITES,
    setup: [...ITEMS, SERIAL],
    tables: [shops, ...Array(3).fill({ ...items, isSerial: true })],
  },
  cascades: {
    writes: [
      (w) => `delete from shops where id = ${w.value(SHOP_ID)}`,
      (w) => `update shops set id = 4 where id = ${w.value(SHOP_ID)}`,
      ...PARENT_WRITES,
    ],
    migrations: [() => 'truncate shops cascade'],
    setup: [
      create('shops'),
      create('items', ', shop_id int references shops on delete cascade on update cascade'),
      create(
        'parts',
        ', item_id int references items on delete cascade on update set null',
        'bigint primary key',
      ),
    ],
    tables: [shops, items, table('parts', { ...ID, type: 'bigint' }, [{ ...SHOP_ID, name: 'item_id' }])],
  },
  'UUID keys': {
    setup: [
      create('owners', '', 'uuid primary key'),
      create(
        'items',
        ', owner_id uuid references owners on delete set null, item_id int references items on delete set null',
      ),
    ],
    tables: [
      table('owners', UUID),
      table('items', ID, [
        { ...UUID, name: 'owner_id', values: UUID.values.slice(0, 3) },
        { ...SHOP_ID, name: 'item_id', values: [1, 2] },
      ]),
    ],
  },
  'text keys': {
    setup: [
      "create collation caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false)",
      create('labels', '', 'text primary key'),
      create('words', '', 'text collate caseless primary key'),
    ],
    tables: [table('labels', TEXT), table('words', WORD)],
    reads: [(w) => `select id, price from labels where id = ${w.value(WORD)} collate caseless`],
  },
  'keys with many forms': {
    reads: [
      "marks where id = 'a'",
      "marks where id = 'b'",
      'rates where id = 1',
      "rates where id = '1'",
      "codes where id = 'a'",
    ].map((rest) => () => `select * from ${rest}`),
    writes: [
      (w) => `delete from marks where id = '${w.pick('a', 'b')}'`,
      (w) => `insert into marks (id) values ('${w.pick('a', 'b')} ')`,
      (w) => `update rates set price = ${w.value(PRICE)} where id = '1.0'`,
    ],
    setup: [
      create('rates', '', 'numeric primary key'),
      create('codes', '', 'char(2) primary key'),
      create('marks', '', 'varchar(1) primary key'),
    ],
    tables: [
      table('rates', DECIMAL),
      table('codes', { ...PADDED, type: 'bpchar' }),
      table('marks', { ...PADDED, type: 'varchar' }),
    ],
  },
  'composite and missing keys': {
    setup: [
      create('shops'),
      create('links', ', shop_id int references shops on delete cascade, primary key (shop_id, id)', 'int'),
      create('logs', '', 'int'),
      create('unlisted'),
    ],
    tables: [
      shops,
      ...Array(3).fill(table('links', ID, [], { key: [{ ...ID, values: [1, 2, 3] }, SHOP_ID] })),
      table('logs', ID, [], { isKeyless: true }),
      table('unlisted', ID, [], { isUnlisted: true }),
    ],
  },
  'computed columns': {
    setup: [
      create('shops', ', worth int generated always as ((price + stock) % 4) stored'),
      create(
        'items',
        ", shop_id int references shops, edits int default 0, updated_at timestamptz default '2020-01-01Z'",
      ),
      trigger(
        'touch',
        'before update',
        'items',
        "new.updated_at = old.updated_at + '1h'; new.edits := (old.edits + 1) % 4; return new",
      ),
    ],
    tables: [
      { ...shops, others: [...shops.others, computed('worth')] },
      table('items', ID, [SHOP_ID, computed('edits')]),
    ],
    reads: [
      () => 'select id from items order by updated_at desc, id limit 2',
      (w) => `select id from shops where worth ${w.pick('<', '=', '>')} 2`,
      (w) => `select sum(${w.pick('worth) from shops', 'edits) from items')}`,
    ],
  },
  'triggers that move a row': {
    reads: PARENT_READS,
    writes: PARENT_WRITES,
    setup: [
      ...ITEMS,
      create('parts'),
      trigger(
        'move',
        'before insert or update',
        'items',
        'new.shop_id := coalesce(new.price, 0) % 2 + 1; return new',
      ),
      trigger(
        'renumber',
        'before insert or update',
        'parts',
        'if new.price = 1 then new.id := new.id % 6 + 1; end if; return new',
      ),
    ],
    tables: [shops, items, items, table('parts')],
  },
  'triggers and rules that write': {
    setup: [
      ...[
        create('shops'),
        create('totals'),
        create('ruled'),
        create('items', ', shop_id int references shops on delete cascade'),
      ],
      ...[COUNTING, `create rule also as on update to ruled do also ${COUNT} where id = 1`],
    ],
    tables: [shops, items, totals, table('ruled')],
  },
  functions: {
    setup: [
      ...[create('totals'), create('items'), create('parts', ', serial int')],
      `create function bump() returns int language sql as '${COUNT}; select 1'`,
      `create function run(text) returns int language plpgsql as 'begin execute $1; return 1; end'`,
      `create procedure bump_all() language sql as '${COUNT}'`,
      "create function total() returns bigint stable language sql as 'select sum(price) from totals'",
      "create function upper(int) returns bigint stable language sql as 'select sum(stock) + $1 from totals'",
      "create function plus(int, int) returns bigint stable language sql as 'select sum(stock) + $1 from totals'",
      "create function worth(items) returns bigint stable language sql as 'select sum(price) from totals'",
      'create operator ### (function = plus, leftarg = int, rightarg = int)',
      'create view bumping as select bump()',
      'alter table parts alter serial set default bump()',
    ],
    tables: [totals, totals, table('items'), table('parts')],
    reads: [(w) => `select id, ${w.pick('total()', 'upper(price)', 'price ### 1', 'x.worth')} from items x`],
    writes: [
      (w) => w.pick('select bump()', 'call bump_all()', 'select * from bumping', 'select * from bump()'),
      (w) => `insert into parts (id) values (${newKey(w)})`,
      () => `select run('${COUNT}')`,
      (w) => `select id, bump() from items where id = ${w.value(ID)}`,
      (w) => `update items set price = bump() where id = ${w.value(ID)}`,
    ],
  },
  views: {
    setup: [
      ...ITEMS,
      'create view cheap as select id, price, stock, name from items where price < 3',
      'create view swapped as select id, stock as price, price as stock, name from cheap',
      `create view sums as select s.id, sum(i.price)::int as price, count(i.id)::int as stock, s.name::text
         from shops s left join items i on i.shop_id = s.id group by s.id`,
      'create materialized view frozen as select id, price, stock, name from items',
    ],
    tables: [shops, items, items, view('cheap', false), view('swapped'), view('sums'), view('frozen')],
    migrations: [
      () => 'refresh materialized view frozen',
      (w) =>
        `create or replace view cheap as select id, price, stock, name from ${w.pick('items', 'shops')} where price < ${w.pick(2, 3)}`,
    ],
  },
  partitions: {
    setup: [
      `${create('events')} partition by range (id)`,
      'create table early partition of events for values from (0) to (4)',
      'create table late partition of events for values from (4) to (9)',
    ],
    tables: [
      table('events'),
      table('early', { ...ID, values: [1, 2, 3] }),
      table('late', { ...ID, values: [4, 5, 6] }),
    ],
    migrations: [
      (w) =>
        w.pick(
          'alter table events detach partition late',
          'alter table events attach partition late for values from (4) to (9)',
          'truncate early',
        ),
    ],
  },
  inheritance: {
    setup: [create('animals'), 'create table dogs (primary key (id)) inherits (animals)'],
    tables: [table('animals', ID, [], { isKeyless: true }), table('dogs')],
    reads: [(w) => `select * from only animals where ${w.among(ID)}`],
    migrations: [(w) => `alter table dogs ${w.maybe('no ')}inherit animals`],
  },
  'many rows': {
    setup: [
      ...ITEMS,
      'insert into shops (id) values (1), (2)',
      'insert into items select n, n % 4, n % 3, null, n % 2 + 1 from generate_series(7, 1100) n',
    ],
    tables: [table('items', { ...ID, values: [1, 2, 3, 7, 250, 1100] }, [{ ...SHOP_ID, values: [1, 2] }])],
    reads: [
      (w) => `select id, ${w.number()} from items where id < ${w.pick(199, 210, 2000)}`,
      (w) =>
        `select id, name from items where id = any(${parameter(Array.from({ length: w.pick(190, 260, 1200) }, (_, id) => id))})`,
    ],
    hasOwnReadsOnly: true,
  },
  sessions: {
    setup: [
      ...[create('items', ", seen timestamptz default '2020-01-02 03:00Z'"), create('secrets'), SERIAL],
      ...['create schema other', create('other.items', ", seen timestamptz default '2021-01-02 03:00Z'")],
      'insert into other.items (id) values (1), (2), (5)',
      'alter table secrets enable row level security',
      "create policy own on secrets using (price::text = current_setting('app.tenant', true))",
      'grant usage on schema public, other to tenant, clerk; grant usage on ids to tenant, clerk',
      'grant all on items, secrets, other.items to tenant; grant insert, update, delete on items to clerk',
    ],
    tables: [...Array(2).fill(table('items', ID, [], { isSerial: true })), table('secrets')],
    reads: [
      (w) =>
        `select id, ${w.pick('seen::text', 'seen::date::text', 'current_user', "current_setting('app.tenant', true)")} from items`,
      (w) => `select id, price from ${w.pick('public', 'other')}.items`,
      () => 'select id from secrets',
    ],
    writes: [
      (w) => `update ${w.pick('public.', 'other.', '')}items set price = ${w.value(PRICE)}`,
      (w) => `insert into items (price) values (${w.value(PRICE)})`,
    ],
    settings: [
      (w) => `set ${w.maybe('local ', 0.2)}search_path = ${w.pick('other, public', 'public')}`,
      (w) =>
        `select set_config(${w.pick("'search_path'", parameter('search_path'))}, ${parameter(w.pick('other, public', 'public'))}, false)`,
      (w) =>
        w.pick(
          'set role tenant',
          'set role tenant',
          'set role clerk',
          'reset role',
          'set session authorization tenant',
        ),
      ...Array(4).fill(
        (w) =>
          `select set_config('role', 'tenant', false), set_config('app.tenant', '${w.pick(0, 1, 2, 3)}', false)`,
      ),
      (w) => `set app.tenant = ${w.pick(0, 1, 2)}`,
      (w) =>
        w.pick("set time zone 'Asia/Tokyo'", "set timezone = 'America/Lima'", "set datestyle = 'German'"),
      (w) =>
        w.pick(
          'create temp table items (like public.items including all)',
          'discard temp',
          'discard all',
          'reset all',
        ),
    ],
  },
  roles: {
    setup: [
      ...[create('items'), 'grant usage on schema public to clerk'],
      'grant insert, update, delete on items to clerk',
    ],
    tables: [table('items')],
    writes: [(w) => `update items set price = ${w.value(PRICE)}`],
    settings: [(w) => w.pick('set role clerk', 'set role clerk', 'reset role')],
  },
  'row-level security': {
    setup: [
      ...[create('secrets'), 'grant usage on schema public to tenant; grant all on secrets to tenant'],
      'alter table secrets enable row level security',
      'create policy own on secrets using (price < 2)',
    ],
    tables: [table('secrets')],
    reads: [() => 'select id from secrets', () => 'select count(*) from secrets'],
    writes: [(w) => `update secrets set price = (coalesce(price, 0) + 1) % 4 where id = ${w.value(ID)}`],
    settings: [() => 'set role tenant'],
  },
  'temporary tables': {
    setup: [create('items')],
    tables: [table('items')],
    settings: [(w) => w.pick('create temp table items (like public.items including all)', 'discard temp')],
  },
  'clocks and chance': {
    setup: [
      create('items'),
      create('fixed'),
      'insert into fixed (id) values (1)',
      'create sequence counter',
      'create view timed as select id, price, stock, name, now()::text from fixed',
    ],
    tables: [table('items'), table('fixed', ID, [], { isReadOnly: true })],
    listed: ['timed'],
    changing: [
      ...[
        'now()',
        'current_timestamp',
        'localtime',
        'clock_timestamp()',
        'random()',
        'gen_random_uuid()',
        "nextval('counter')",
        'txid_current()',
      ],
      ...[
        "'now'::timestamptz",
        "timestamp ' NOW '",
        `${parameter('now')}::timestamptz`,
        `${parameter(['now'])}::timestamptz[]`,
        "('n' || 'ow')::timestamptz",
        '(select now from timed)',
      ],
    ].map((item) => () => `select (${item})::text from fixed where id = 1`),
  },
  migrations: {
    setup: [...ITEMS, create('totals')],
    tables: [shops, items, totals],
    migrations: [
      (w) =>
        w.pick(
          COUNTING,
          COUNTING,
          'drop trigger counting on items',
          'alter table items disable trigger counting',
        ),
      (w) =>
        `alter table items drop constraint items_shop_id_fkey, add foreign key (shop_id) references shops on delete ${w.pick('cascade', 'set null')}`,
      () =>
        'alter table shops rename to swap; alter table totals rename to shops; alter table swap rename to totals',
      () => 'alter table totals alter price type int using (price + 1) % 4',
      () => `drop table totals cascade; ${create('totals')}; insert into totals (id) values (1), (2)`,
    ],
  },
  'foreign migrations': {
    setup: [...ITEMS, create('totals')],
    tables: [shops, items, items, totals],
    foreign: [COUNTING],
  },
  refreshes: { setup: ITEMS, tables: [shops, items], policy: { refreshAfterWrite: 5 } },
  'strong tables': {
    setup: ITEMS,
    tables: [shops, items],
    policy: { consistency: 'strong', maxStaleness: '1s' },
  },
}
