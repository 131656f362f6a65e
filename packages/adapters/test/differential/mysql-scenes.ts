import { COLUMNS, ID, PRICE, type Scene, SHOP_ID, table } from './model.js'

const create = (name: string, more = '', id = 'int primary key') =>
  `create table ${name} (id ${id}, ${COLUMNS}${more})`
const child = (name: string, parent: string, actions = '') =>
  create(
    name,
    `, ${parent}_id int, constraint ${name}_parent foreign key (${parent}_id) references ${parent}s (id) ${actions}`,
  )

const shops = table('shops', { ...ID, values: [1, 2, 3, 4] })
const items = table('items', ID, [SHOP_ID])
const totals = table('totals')
const ITEMS = [create('shops'), child('items', 'shop')]
const COUNT = 'update totals set stock = (coalesce(stock, 0) + 1) % 4'
const counting = (event: string) => `create trigger on_${event} after ${event} on items for each row ${COUNT}`
const view = (name: string, isReadOnly = true) => table(name, ID, [], { isKeyless: true, isReadOnly })

const TRIGGERS: Scene = {
  setup: [
    ...[...ITEMS, create('totals'), create('logs'), ...['insert', 'update', 'delete'].map(counting)],
    'create trigger chained after update on totals for each row update logs set price = (coalesce(price, 0) + 1) % 4',
  ],
  tables: [shops, items, totals, table('logs')],
}
const VIEWS: Scene = {
  setup: [
    ...ITEMS,
    'create view cheap as select id, price, stock, name from items where price < 3',
    'create view swapped as select id, stock as price, price as stock, name from cheap',
    `create view sums as select s.id, sum(i.price) as price, count(i.id) as stock, s.name
       from shops s left join items i on i.shop_id = s.id group by s.id, s.name`,
  ],
  tables: [shops, items, view('cheap', false), view('swapped'), view('sums')],
}

export const MYSQL_SCENES: Record<string, Scene> = {
  'plain tables': {
    setup: [
      create('items', '', 'int auto_increment primary key'),
      create('words', '', 'varchar(5) primary key'),
      create('unlisted'),
    ],
    tables: [
      table('items', ID, [], { isSerial: true }),
      table('words', { name: 'id', type: 'text', values: [...'abcde'] }),
      table('unlisted', ID, [], { isUnlisted: true }),
    ],
    reads: [
      (w) =>
        `select id, price from ${w.pick('`items`', '{db}.items', '`{db}` . `items`', '/* words */items', '(items)')} where id = '1abc'`,
      () => 'select id from words where price = 1--1 or price in (select price from items)',
      () => 'select price from words /*!50000 union select price from items */',
      () => "select 'it\\'s', (select sum(price) from items), '#' from words # words",
    ],
    writes: [
      (w) =>
        `update ${w.pick('`items`', '{db}.items', 'low_priority items', '/*!50000items*/')} set price = ${w.pick(0, 1, 2, 3)}`,
      () => 'with one as (select 1 as id) update items join one using (id) set price = (price + 1) % 4',
      (w) => `prepare p from 'update items set stock = ${w.pick(0, 1, 2, 3)}'; execute p`,
      (w) => `insert items set id = ${w.value(ID)}`,
    ],
  },
  cascades: {
    setup: [
      create('shops'),
      child('items', 'shop', 'on delete cascade on update cascade'),
      child('parts', 'item', 'on delete set null on update cascade'),
    ],
    tables: [shops, items, table('parts', ID, [{ ...SHOP_ID, name: 'item_id' }])],
  },
  'readable triggers': TRIGGERS,
  'readable views': {
    ...VIEWS,
    migrations: [
      (w) =>
        `create or replace view cheap as select id, price, stock, name from ${w.pick('items', 'shops')} where price < ${w.pick(2, 3)}`,
    ],
  },
  'hidden triggers': { ...TRIGGERS, user: 'clerk' },
  'hidden views': { ...VIEWS, user: 'keeper' },
  MyISAM: { setup: [`${create('items')} engine MyISAM`], tables: [table('items')] },
  routines: {
    setup: [
      ...[create('totals'), create('items')],
      `create function bump() returns int deterministic begin ${COUNT}; return 1; end`,
      `create procedure bump_all() ${COUNT}`,
      'create function total() returns int reads sql data return (select sum(price) from totals)',
      'create view totalled as select id, total() as price, stock, name from items',
    ],
    tables: [totals, table('items'), view('totalled')],
    reads: [(w) => `select id, ${w.pick('total()', '`total` ()', '{db}.total()')} from items`],
    writes: [
      (w) => w.pick('select bump()', 'call bump_all()', 'do bump()', 'set @n = bump()'),
      (w) => `select id, bump() from items where id = ${w.value(ID)}`,
      (w) => `update items set price = bump() where id = ${w.value(ID)}`,
    ],
  },
  sessions: {
    isUnprepared: true,
    setup: [
      ...['items', '{db}_other.items'].map((name) =>
        create(name, ", seen timestamp default '2020-01-02 03:00:00'"),
      ),
      'insert into {db}_other.items (id) values (1), (2), (5)',
    ],
    tables: [table('items')],
    reads: [
      (w) =>
        `select id, ${w.pick('cast(seen as char) as seen', '@tenant', '@@time_zone', "name || 'x'", '"name"', 'price / 3')} from items`,
      (w) => `select id, price from ${w.pick('{db}', '{db}_other')}.items`,
    ],
    writes: [(w) => `update ${w.pick('{db}', '{db}_other')}.items set price = ${w.value(PRICE)}`],
    settings: [
      (w) => `use ${w.pick('{db}', '{db}_other')}`,
      (w) => `set @tenant = ${w.pick(1, 2, 3)}`,
      (w) => `set ${w.pick('time_zone', '@@session.time_zone')} = '${w.pick('+09:00', '-05:00')}'`,
      (w) =>
        w.pick(
          "set sql_mode = 'ANSI_QUOTES,PIPES_AS_CONCAT'",
          'set sql_mode = default',
          `set div_precision_increment = ${w.pick(2, 4)}`,
        ),
      (w) =>
        w.pick(
          create('items', ', seen timestamp null').replace('table', 'temporary table'),
          'drop temporary table if exists items',
        ),
    ],
  },
  variables: {
    setup: [create('items')],
    tables: [table('items')],
    reads: [() => 'select id, cast(@tenant as char) from items', () => 'select id, price / 3 from items'],
    settings: [(w) => `set ${w.pick('@tenant', 'div_precision_increment')} = ${w.pick(1, 2, 3)}`],
  },
  'temporary tables': {
    setup: [create('items')],
    tables: [table('items')],
    settings: [
      (w) =>
        w.pick(create('items').replace('table', 'temporary table'), 'drop temporary table if exists items'),
    ],
  },
  partitions: {
    setup: [`${create('items')} partition by hash (id) partitions 3`],
    tables: [table('items')],
    migrations: [(w) => `alter table items truncate partition p${w.pick(0, 1, 2)}`],
  },
  'clocks and chance': {
    setup: [
      create('items'),
      create('fixed'),
      'insert into fixed (id) values (1)',
      'create view timed as select id, now(6) as at from fixed',
    ],
    tables: [table('items'), table('fixed', ID, [], { isReadOnly: true })],
    listed: ['timed'],
    changing: [
      'now(6)',
      'current_timestamp(6)',
      'sysdate(6)',
      'curtime(6)',
      'rand()',
      'uuid()',
      'uuid_short()',
      '(select at from timed)',
      '@n := coalesce(@n, 0) + rand()',
    ].map((item) => () => `select cast((${item}) as char) from fixed where id = 1`),
  },
  migrations: {
    setup: [...ITEMS, create('totals')],
    tables: [shops, items, totals],
    migrations: [
      (w) => w.pick(counting('update'), counting('insert'), 'drop trigger on_update'),
      (w) =>
        `alter table items drop foreign key items_parent; alter table items add constraint items_parent foreign key (shop_id) references shops (id) on delete ${w.pick('cascade', 'set null')}`,
      () => 'rename table shops to swap, totals to shops, swap to totals',
    ],
  },
  'foreign migrations': {
    setup: [...ITEMS, create('totals')],
    tables: [shops, items, items, totals],
    foreign: [counting('update')],
  },
  refreshes: { setup: ITEMS, tables: [shops, items], policy: { refreshAfterWrite: 5 } },
}
