import { expect, test } from 'vitest'
import { elementsOf, isCanonical } from '../dist/pg/analysis/canonical.js'
import { readVersion } from '../dist/pg/catalogue.js'
import { useDatabases } from './pg/cases.js'

const open = useDatabases()

/** Seeded, so that a failure repeats. */
function picker(seed) {
  return (choices) => {
    seed = (seed * 48271) % 2147483647
    return choices[seed % choices.length]
  }
}

test('the version changes with each migration, and with nothing else', async () => {
  const { plain } = await open("create table t (id int primary key, a text); create type e as enum ('a')", [])
  const changes = async (sql) => {
    const version = () => readVersion(async (text) => (await plain.query(text)).rows)
    const before = await version()
    await plain.query(sql)
    return before !== (await version())
  }
  for (const sql of [
    ...['insert into t values (1)', 'vacuum full t', 'vacuum freeze', 'analyze', 'truncate t'],
    'create temp table x (id serial primary key, a text check (a > $$a$$)); create temp view y as select * from x',
    "create function pg_temp.f() returns int language sql as 'select 1'",
    'create temp table pg_class (a int); set search_path = public, pg_catalog',
  ])
    expect.soft(await changes(sql), sql).toBe(false)
  for (const sql of [
    ...[
      'alter table t rename a to b',
      'alter table t alter b set default 1',
      "alter type e rename value 'a' to 'b'",
    ],
    ...['create role r', 'grant select on t to r', 'grant update (b) on t to r', 'grant pg_monitor to r'],
    ...['alter table t enable row level security', 'create policy p on t using (true)'],
    'create trigger g before update on t for each row execute function suppress_redundant_updates_trigger()',
    ...[
      'alter table t disable trigger g',
      'create rule u as on delete to t do nothing',
      'alter table t set unlogged',
    ],
  ])
    expect.soft(await changes(sql), sql).toBe(true)
})

test('a canonical value is printed as it was given, and an array is split as the server splits it', async () => {
  const { plain } = await open('', [])
  const pick = picker(1)
  const texts = (pieces) =>
    Array.from({ length: 3000 }, () =>
      Array.from({ length: pick([1, 2, 3, 4]) }, () => pick(pieces)).join(''),
    )
  const integers = texts(['0', '1', '9', '-', '+', ' ', '.', '\n', '_']).filter((each) =>
    isCanonical('integer', each),
  )
  const arrays = texts(['a', '"b"', '""', ',', ',', 'NULL', ' ', '\\', '"', '{1}', '-1'])
    .map((each) => `{${each}}`)
    .filter(elementsOf)
  expect(Math.min(integers.length, arrays.length)).toBeGreaterThan(100)
  const through = async (type, values) =>
    (await plain.query(`select v::${type} as v from unnest($1::text[]) v`, [values])).rows.map(({ v }) => v)
  expect(await through('int8::text', integers)).toEqual(integers)
  expect(await through('text[]', arrays)).toEqual(arrays.map(elementsOf))
})

test('no value or comment shows in explain(), and lists of any length are one shape', async () => {
  const { run, driver } = await open('create table t (id int primary key, a text)', ['t'])
  const pick = picker(2)
  const values = [
    "'secret'",
    "E'sec\\'secret'",
    '$x$secret$x$',
    "U&'secret'",
    '7357',
    '-7357.5',
    "x'7357'",
    "'é secret'",
  ]
  const texts = [
    ...[
      'select ? from t',
      'update t set a = ? /* secret */',
      'select ?; select ? -- secret',
      'select secret ? ? (',
    ],
    ...[
      'alter role nobody password ?',
      'set app.a = secret',
      'set app.a = ?',
      'notify a, ?',
      "select 'a'secret'",
    ],
  ]
  for (let round = 0; round < 150; round++)
    await run(pick(texts).replaceAll('?', () => pick(values))).catch(() => {})
  expect(JSON.stringify(driver.explain())).not.toMatch(/secret|7357/)

  const before = driver.explain().length
  for (const length of [1, 2, 30]) {
    const ids = Array.from({ length }, (_, index) => length * 100 + index)
    await run([`select a from t where id in (${ids.map((_, index) => `$${index + 1}`)})`, ids])
    await run(`insert into t values ${ids.map((id) => `(${id}, default)`)}`)
  }
  expect(driver.explain().length).toBe(before + 2)
})
