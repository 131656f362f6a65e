import type { Column, Table, Template } from './model.js'
import { literal, type Writer } from './writer.js'

const writable = (w: Writer): Table => w.random.pick(w.tables.filter(({ isReadOnly }) => !isReadOnly))
const settable = ({ others }: Table) => others.filter(({ isComputed }) => !isComputed)
const names = (columns: readonly Column[]) => columns.map(({ name }) => name).join(', ')

function returning(w: Writer, prefix = ''): string {
  const list = w.pick('*', 'id', 'name', 'price as id', 'id, stock').replaceAll(/(^|, )/g, `$1${prefix}`)
  return w.isPostgres ? w.maybe(` returning ${list}`, 0.35) : ''
}

function assignment(w: Writer, table: Table, prefix = ''): string {
  const column = w.random.pick(settable(table))
  const number = w.number()
  return w.oneOf(
    ...Array(5).fill(
      () => `${column.name} = ${w.random.chance(0.1) ? w.pick('null', 'default') : w.value(column)}`,
    ),
    () => `${number} = (coalesce(${prefix}${number}, 0) + 1) % 4`,
    w.isPostgres && (() => `(price, stock) = (${prefix}stock, ${prefix}price)`),
  )
}

function rows(w: Writer, table: Table, most: number): string {
  const key = table.isSerial && w.random.chance(0.5) ? [] : table.key
  const columns = [...key, ...settable(table).filter(({ name }) => name === 'price' || w.random.chance(0.85))]
  if (w.random.chance(0.3)) columns.reverse()
  const cell = (column: Column) => {
    if (column.name === 'id' && table.isSerial && w.random.chance(0.2))
      return w.isPostgres ? 'default' : 'null'
    // The server rounds it.
    if (column.type === 'int' && w.random.chance(0.05)) return `${w.random.pick(column.values)}.2`
    return w.value(column)
  }
  return `(${names(columns)}) values ${w.times(1, most, () => `(${columns.map(cell).join(', ')})`).join(', ')}`
}

/** Inserts about `share` of the rows that a table lacks, one statement for each. */
export function fill(w: Writer, table: Table, share: number): string[] {
  const columns = [...table.key, ...settable(table)]
  const [first, ...rest] = columns as [Column, ...Column[]]
  return first.values
    .filter((_, index) => index < 3 || w.random.chance(share))
    .map((id) => [id, ...rest.map(({ values }) => w.random.pick(values))].map(literal).join(', '))
    .map((row) => `insert into ${table.name} (${names(columns)}) values (${row})`)
}

const insert: Template = (w, t = writable(w)) =>
  `insert into ${t.name} ${rows(w, t, w.pick(1, 1, 2))}${returning(w)}`

const insertMissing: Template = (w, t = writable(w)) =>
  w.isPostgres
    ? `insert into ${t.name} ${rows(w, t, 4)} on conflict do nothing${returning(w)}`
    : `insert ignore ${w.maybe('into ')}${t.name} ${rows(w, t, 4)}`

const insertSelected: Template = (w, t = writable(w)) => {
  const columns = [...t.key, ...settable(t).filter(({ name }) => name !== 'price')]
  const cells = columns.map(
    (column) => literal(w.random.pick(column.values)) + (w.isPostgres ? `::${column.type}` : ''),
  )
  return `insert into ${t.name} (${names(columns)}, price) select ${cells.join(', ')}, count(*) % 4 from ${w.table().name}${returning(w)}`
}

const upsert: Template = (w, t = writable(w)) => {
  if (t.isKeyless) return insert(w)
  const into = `into ${t.name} ${rows(w, t, 2)}`
  if (!w.isPostgres)
    return w.pick(`replace ${into}`, `insert ${into} on duplicate key update ${assignment(w, t)}`)
  const target = t.others.some(({ name }) => name === 'code') && w.random.chance(0.6) ? 'code' : names(t.key)
  const set = w.pick(
    'price = excluded.price',
    assignment(w, t, `${t.name}.`),
    assignment(w, t, `${t.name}.`),
    `id = ${w.value(t.key[0])}`,
  )
  return `insert ${into} on conflict (${target}) do update set ${set}${returning(w)}`
}

const update: Template = (w, t = writable(w)) =>
  `update ${t.name} set ${assignment(w, t)}${w.maybe(` where ${w.pick(w.one(t), w.condition(t), w.condition(t))}`, 0.95)}${returning(w)}`

/** It changes a value for certain, if its row exists. */
const step: Template = (w, t = writable(w), number = w.number()) =>
  `update ${t.name} set ${number} = (coalesce(${number}, 0) + ${w.pick(1, 2, 3)}) % 4 where ${w.one(t)}`

const changeKey: Template = (w, t = writable(w)) => {
  const column = w.random.pick(t.key)
  return `update ${t.name} set ${column.name} = ${w.value(column)} where ${w.one(t)}${returning(w)}`
}

const remove: Template = (w, t = writable(w)) =>
  `delete from ${t.name} where ${w.pick(w.one(t), w.pin(t), `${w.condition(t)} and ${w.filter(t)}`)}${returning(w)}`

const joined: Template = (w) => {
  const [x, y, on] = w.pair(writable(w))
  const condition = `${on} and ${w.pick(w.condition(y, 'y.'), w.pin(y, 'y.'), w.pin(x, 'x.'))}`
  const set = assignment(w, x, 'x.')
  if (!w.isPostgres)
    return w.pick(
      `update ${y.name} y, ${x.name} x set x.${w.number()} = ${w.pick(0, 1, 2, 3)} where ${condition}`,
      `delete x from ${y.name} y join ${x.name} x on ${condition} and x.price = 1`,
    )
  // Which row of `y` is joined to a row of `x` is not defined, so it is returned only where that is one row.
  const isUnique = on.endsWith('y.id') && !y.isKeyless && y.key.length === 1
  return w.pick(
    `update ${x.name} x set ${set} from ${y.name} y where ${condition}${returning(w, isUnique ? w.pick('x.', 'y.') : 'x.')}`,
    `update ${x.name} x set ${set} where exists (select from ${y.name} y where ${condition})`,
    `delete from ${x.name} x using ${y.name} y where ${condition} and x.price < 2${returning(w, 'x.')}`,
  )
}

const merge: Template = (w, t = writable(w)) => {
  if (!w.isPostgres) return update(w)
  const source = t.key
    .map((column) => `${literal(w.raw(column))}::${column.type} as ${column.name}`)
    .join(', ')
  const on = t.key.map(({ name }) => `x.${name} = s.${name}`).join(' and ')
  const matched = w.pick(
    'delete',
    `update set ${assignment(w, t, 'x.')}`,
    `update set ${assignment(w, t, 'x.')}`,
  )
  return `merge into ${t.name} x using (select ${source}) s on ${on} when matched then ${matched} when not matched then insert (${names(t.key)}) values (${t.key.map(({ name }) => `s.${name}`)})`
}

const simple: Template = (w) => w.pick(insert, update, update, remove)(w)

const disguised: Template = (w) =>
  w.oneOf(
    () => `${simple(w)}; ${simple(w)}`,
    () => `select 1; ${simple(w)}`,
    () => `/* select */ ${simple(w)} -- done`,
    () => `${simple(w)};`,
    () => `${update(w)} {huge}`,
    () =>
      `begin; ${update(w)}; commit; select * from missing`.replace('begin; ', w.isPostgres ? '' : 'do 1; '),
    w.isPostgres && (() => `with w as (${simple(w)}) select count(*) from ${w.table().name}`),
    w.isPostgres && (() => `with w as (${update(w)}) ${insertMissing(w)}`),
    w.isPostgres && (() => `explain (analyze, costs off, timing off, summary off) ${simple(w)}`),
    w.isPostgres && (() => `do $$ begin ${update(w).replace(/ returning .*/, '')}; end $$`),
    w.isPostgres && (() => `deallocate all; prepare p as ${simple(w)}; execute p`),
    !w.isPostgres &&
      (() => `/*!50000 ${update(w).replaceAll(/«(.*?)»/g, (_, json) => literal(JSON.parse(json)))} */`),
  )

/** None of them locks readers out. */
export const WRITES: readonly Template[] = [
  ...[insert, insert, insert, insertMissing, insertMissing, insertSelected, upsert, upsert],
  ...[update, update, update, update, update, step, step, step, step, step, step],
  ...[changeKey, changeKey, remove, remove, remove, joined, joined, merge, disguised, disguised],
]

export const MIGRATIONS: readonly Template[] = [
  (w) => `truncate ${writable(w).name}${w.isPostgres ? w.maybe(' cascade', 0.8) : ''}`,
  (w, { name } = writable(w)) =>
    [
      ['price', 'swap'],
      ['stock', 'price'],
      ['swap', 'stock'],
    ]
      .map(([from, to]) => `alter table ${name} rename column ${from} to ${to}`)
      .join('; '),
  (w) =>
    `alter table ${writable(w).name} ${w.pick('add column extra int default 7', 'add column extra int', 'drop column extra')}`,
]
