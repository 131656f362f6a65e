/* Statements on `items` and `shops` for which a single rule of PostgreSQL's stands between the cache and a wrong answer. */
import { ID, PRICE, SHOP_ID, type Template } from './model.js'
import type { Writer } from './writer.js'

const key = (w: Writer) => w.random.pick(ID.values)

export const newKey = (w: Writer) => Math.floor(w.random.between(8, 40))

export const EDGE_READS: readonly Template[] = [
  ...[...ID.values, 7].map((id) => () => `select id, price from items where id = ${id}`),
  ...['asc', 'desc']
    .flatMap((direction) => [
      `select id, price as sorted from items order by sorted ${direction}, id limit 1`,
      `select id, price from items order by 2 ${direction}, id limit 1`,
      `select * from items order by 2 ${direction}, id limit 1`,
      `select id from items order by id ${direction} offset 2`,
      `select id from (select id from items order by id ${direction} offset 2) d`,
    ])
    .map((sql) => () => sql),
  () => 'select x.id from items x, items y where x.id = 1',
  () => 'select x.id from items x, items y where x.id = 2',
  () => 'select id, count(*) over () from items order by id limit 1',
  () => 'select distinct * from items',
  () => `select max(x::text), min(x::text) from items x`,
  () => 'select sum(length(row(x.*)::text) + ascii(substr(row(x.*)::text, 4))) from items x',
  () => 'select count(*) from items join (values (0), (1)) y (price) using (price)',
  () => 'select count(*) from items natural join (values (0), (1)) y (price)',
  ...ID.values
    .slice(0, 4)
    .map((id) => () => `select id from (values (${id})) v (n) left join items on id = n where id is null`),
  (w) => `select id, price from items where id = ${key(w)} or id <> ${key(w)}`,
  (w) => `select id, price from items where id > ${w.pick(1, 2)}`,
]

export const EDGE_WRITES: readonly Template[] = [
  () => 'insert into items (price) select 1',
  (w) => `update items set id = 7 where id = ${key(w)}`,
  () => 'delete from items where id = 7',
  () =>
    'insert into items (id, code) values (9, (select min(code) from items)) on conflict (code) do update set price = (items.price + 2) % 4',
  (w) =>
    `merge into items using (values (${key(w)})) v (n) on id = n when matched then update set price = (price + 2) % 4`,
  (w) => `insert into items (id) values ('${w.pick('0', ' ', '+')}${key(w)}')`,
  (w) => `update items set price = ${w.value(PRICE)} where id = '0${key(w)}'`,
  (w) => `update items set price = (coalesce(price, 0) + 2) % 4 where id = ${key(w)}`,
  (w) => `update items set price = (coalesce(price, 0) + 1) % 4 where id <> ${key(w)} {huge}`,
  ...Array(3).fill((w: Writer) => `delete from items where id = ${key(w)}`),
]

export const PARENT_READS: readonly Template[] = SHOP_ID.values.flatMap((id) => [
  () => `select id, price from items where shop_id = ${id}`,
  () => `select count(*) from items where shop_id = ${id}`,
  () => `select i.id, i.price from items i join shops s on s.id = i.shop_id where s.id = ${id}`,
])

export const PARENT_WRITES: readonly Template[] = [
  (w) => `update items set shop_id = ${w.value(SHOP_ID)} where id = ${key(w)} and shop_id in (1, 2)`,
  (w) =>
    `insert into items (id, price, shop_id) values (${newKey(w)}, ${w.value(PRICE)}, ${w.value(SHOP_ID)})`,
  (w) => `delete from items where id = ${key(w)}`,
]
