import type { Table, Template } from './model.js'
import { ORDERED, parameter, type Writer } from './writer.js'

const keyOf = ({ key }: Table, prefix = '') => key.map(({ name }) => prefix + name).join(', ')

/** What makes an order total. */
function tieBreak(table: Table, prefix = ''): string {
  return keyOf(table.isKeyless ? { ...table, key: [...table.key, ...table.others] } : table, prefix)
}

function items(w: Writer, table: Table, prefix = ''): string {
  const other = () => prefix + w.random.pick(table.others).name
  const key = keyOf(table, prefix)
  return w.oneOf(
    () => `${prefix}*`,
    () => key,
    other,
    () => `${key}, ${other()}`,
    () => `${other()}, ${key}`,
    () => `${key}, ${prefix}${w.number()} + 1 as more`,
    () => `${prefix}${w.number()} as id, ${other()}`,
  )
}

function page(w: Writer): string {
  const amount = (...numbers: number[]) =>
    (w.isPostgres && w.random.chance(0.5) ? parameter : String)(w.pick(...numbers))
  return `${w.maybe(` limit ${amount(1, 2, 3)}${w.maybe(` offset ${amount(0, 1, 2)}`)}`, 0.85)}${ORDERED}`
}

const where = (w: Writer, table: Table, prefix = '') => w.maybe(` where ${w.condition(table, prefix)}`, 0.6)
const direction = (w: Writer) => w.maybe(' desc')
const join = (w: Writer) =>
  w.pick('join', 'join', 'left join', 'left join', 'right join', w.isPostgres ? 'full join' : 'join')

const byKey: Template = (w, t = w.table()) =>
  `select ${items(w, t)} from ${t.name} where ${w.pin(t)}${w.maybe(` and ${w.filter(t)}`, 0.3)}`

const filtered: Template = (w, t = w.table()) =>
  `select ${items(w, t, 'x.')} from ${t.name} x where ${w.condition(t, 'x.')}`

const sorted: Template = (w, t = w.table()) => {
  const [number, key] = [w.number(), keyOf(t)]
  const [list, order] = w.oneOf(
    () => [key, number],
    () => [`${key}, name`, `${number} + 1`],
    () => [`${key}, ${number} as sorted`, 'sorted'],
    () => [`${number}, ${key}`, '1'],
    () => [`${key}, price as stock, stock as price`, number],
    () => ['*', w.pick(number, '3')],
    () => [key, 'id'],
  )
  return `select ${list} from ${t.name}${where(w, t)} order by ${order}${direction(w)}, ${tieBreak(t, `${t.name}.`)}${page(w)}`
}

const joined: Template = (w) => {
  const [x, y, on] = w.pair()
  const [table, prefix] = w.pick<[Table, string]>([x, 'x.'], [y, 'y.'])
  const order = ` order by ${prefix}${w.number()}, ${tieBreak(x, 'x.')}, ${tieBreak(y, 'y.')}${page(w)}`
  const from = `${x.name} x ${join(w)} ${y.name} y on ${on}${w.maybe(` and ${w.condition(table, prefix)}`, 0.4)}`
  return `select ${items(w, x, 'x.')}, ${items(w, y, 'y.')} from ${from}${where(w, table, prefix)}${w.maybe(order, 0.3)}`
}

const joinedByName: Template = (w) => {
  const [x, y] = w.pair()
  const isAlike = x.key[0].type === y.key[0].type
  const from = w.oneOf(
    () => `${x.name} x ${join(w)} ${y.name} y using (${w.number()})`,
    isAlike &&
      (() => `${x.name} x ${join(w)} ${y.name} y using (id)${w.maybe(` where ${w.among(x.key[0])}`)}`),
    isAlike && (() => `${x.name} x natural ${join(w)} ${y.name} y`),
    () => `${x.name} x natural join (select ${w.pick(1, 2)} as ${w.number()}, 1 as id2) y`,
  )
  return `select ${keyOf(x, 'x.')}${from.includes('id2') ? '' : w.maybe(`, ${keyOf(y, 'y.')}`)} from ${from}`
}

const nested: Template = (w) => {
  const [x, y, on] = w.pair()
  const inner = `from ${y.name} y where ${w.pick(on, w.condition(y, 'y.'), `${on} and ${w.condition(y, 'y.')}`, w.condition(x, 'x.'))}`
  const outer = `${keyOf(x, 'x.')} from ${x.name} x`
  return w.oneOf(
    () =>
      `select ${outer} where ${w.maybe('not ')}exists (select 1 ${inner})${w.maybe(` and ${w.condition(x, 'x.')}`)}`,
    () => `select ${outer} where x.${w.number()} in (select ${w.number()} ${inner})`,
    () =>
      `select (select ${w.pick('count(*)', 'sum(y.price)', 'max(stock)')} ${inner}) as n, ${outer}${where(w, x, 'x.')}`,
    () => `select (select x.${w.number()}) as n, ${outer}`,
    w.isPostgres &&
      (() =>
        `select z.list, ${outer} left join lateral (select json_agg(y.price order by y.price) as list ${inner}) z on true${where(w, x, 'x.')}`),
  )
}

const derived: Template = (w, t = w.table()) => {
  const inner = `select * from ${t.name}${where(w, t)}${w.maybe(` order by ${w.number()}, ${tieBreak(t)} limit 2`)}`
  const outer = (name: string) => `select ${items(w, t)} from ${name}${where(w, t)}`
  const shadow = w.table().name
  return w.oneOf(
    () => outer(`(${inner}) d`),
    () => `with d as (${inner}) ${outer('d')}`,
    w.isPostgres && (() => `with ${shadow} as (${inner}) ${outer(shadow)}`),
    () => `select id from (select price as id from ${t.name}) d where id = ${w.pick(1, 2)}`,
    () =>
      `with recursive r (n) as (select 0 union all select n + 1 from r where n < 3) select n, x.id from r join ${t.name} x on x.price = n`,
  )
}

const summed: Template = (w, t = w.table()) => {
  const [from, key] = [`from ${t.name}${where(w, t)}`, keyOf(t)]
  return w.oneOf(
    () => `select ${w.pick('count(*)', 'sum(price)', 'max(name)', 'count(distinct stock)')} ${from}`,
    () => `select ${w.number()}, count(*) ${from} group by 1${w.maybe(' having sum(stock) > 1')}`,
    () => `select ${key}, sum(${w.number()}) ${from} group by ${key}`,
    () => `select distinct ${w.pick(w.number(), `${key}, price`)} ${from}`,
    () =>
      `select ${key}, ${w.pick('count(*) over ()', 'rank() over (order by price)', 'sum(stock) over (partition by name)')} ${from} order by ${tieBreak(t)}${page(w)}`,
    () => `select ${key}, count(*) over () ${from} order by ${tieBreak(t)} limit 1`,
    w.isPostgres &&
      (() => `select distinct on (price) ${key} ${from} order by price, ${tieBreak(t)}${page(w)}`),
    w.isPostgres && (() => `select ${key}, generate_series(1, ${w.number()}) ${from}`),
    w.isPostgres && (() => `select ${key}, n from ${t.name}, generate_series(1, ${w.number()}) n`),
    w.isPostgres && (() => `select ${key} ${from} order by price fetch first 1 rows with ties`),
  )
}

const united: Template = (w) => {
  const [x, y] = w.pair()
  const list = x.key[0].type === y.key[0].type ? w.pick('id', 'id, price') : 'price'
  const side = (t: Table) => `select ${list} from ${t.name}${where(w, t)}`
  return `${side(x)} ${w.pick('union', 'union all', 'except', 'intersect')} ${side(y)}`
}

const wholeRows: Template = (w, t = w.table()) => {
  if (!w.isPostgres) return filtered(w)
  const from = `from ${t.name} x`
  return w.oneOf(
    () =>
      `select x.id, ${w.pick('to_jsonb(x)', 'x::text', 'row_to_json(x.*)', '(x).price', 'x.to_jsonb')} ${from}${where(w, t)}`,
    () =>
      `select x.id ${from} where ${w.pick("x::text like '%elm%'", 'x is not null', "to_jsonb(x.*) ->> 'price' = '1'")}`,
    () => `select ${w.pick('count(x.*)', 'max(x::text)')} ${from}`,
    () => `select id, c from (select id, price, stock from ${t.name}) x (c, id) where id = 1`,
    () => `select a, c from ${t.name} x (a, id, c) where ${w.pick('id = 1', 'id = 2', 'c > 1')}`,
    () => `table ${t.name}`,
  )
}

export const READS: readonly Template[] = [
  ...[byKey, byKey, byKey, filtered, filtered, filtered, sorted, sorted, sorted, joined, joined],
  ...[joinedByName, nested, nested, derived, summed, summed, united, wholeRows],
]
