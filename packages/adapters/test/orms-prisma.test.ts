import { AsyncLocalStorage } from 'node:async_hooks'
import { PrismaPg } from '@prisma/adapter-pg'
import pg from 'pg'
import { beforeAll, describe, expect, test } from 'vitest'
import { useFleet } from '../../core/test/support/fleet.js'
import { useDatabase } from '../../invalidation/test/databases.js'
import { cached, cachingDriver, changed, createDatabase, poolOf } from './orms/postgres.js'
import { generatePrisma } from './orms/prisma-client.js'

const fleet = useFleet()
const database = useDatabase('postgres')

const LETTER = 'model Letter {\nid Int @id\ntenant String\nbody String\n}'
const MODELS = `${LETTER}
  model Book {
    id Int @id
    sold Int
    remark String?
    topics Topic[]
  }
  model Topic {
    id Int @id
    rank Int
    books Book[]
  }
  view Sale {
    id Int
    sold Int
  }
  model Audit {
    id Int @id
    changes Int
  }
  model Currency {
    code String @id
    prices Price[]
  }
  model Price {
    id Int @id
    code String
    currency Currency @relation(fields: [code], references: [code])
  }`
const TABLES = ['Letter', 'Book', 'Topic', '_BookToTopic', 'Sale', 'Audit', 'Price']
let [Client, EarlierClient] = []

beforeAll(async () => {
  Client = await generatePrisma('postgresql', MODELS)
  EarlierClient = await generatePrisma('postgresql', LETTER.replace('body String', ''))
})

const connect = (driver, url, { schema, Class = Client, ...options } = {}) =>
  new Class({ adapter: new PrismaPg(poolOf(driver, url), { schema }), ...options }).$extends(
    driver.prisma ?? {},
  )
const open = async (options) => cachingDriver(await fleet.instance(options), TABLES)

describe('what Prisma cannot tell a cache', () => {
  let url = ''

  beforeAll(async () => {
    url = await createDatabase(
      database.server,
      `create table "Book" (id int primary key, sold int, remark text); create view "Sale" as select id, sold from "Book";
      create table "Topic" (id int primary key, rank int); create table "Audit" (id int primary key, changes int);
      create table "_BookToTopic" ("A" int references "Book" on delete cascade, "B" int references "Topic" on delete cascade, primary key ("A", "B"));
      create table "Currency" (code text primary key);
      create table "Price" (id int primary key, code text references "Currency" on update cascade);
      insert into "Book" values (1, 0); insert into "Topic" values (1, 0), (2, 0); insert into "_BookToTopic" values (1, 1);
      insert into "Audit" values (1, 0); insert into "Currency" values ('DEM'); insert into "Price" values (1, 'DEM');
      create function audit() returns trigger language plpgsql as 'begin update "Audit" set changes = changes + 1; return null; end';
      create trigger audit after insert on "Currency" for each row execute function audit();
      create function sell() returns int language sql as 'update "Book" set sold = sold + 1 returning sold'`,
    )
  })

  const books = (db) => db.book.findMany()
  const sell = (db) => db.book.updateMany({ data: { sold: { increment: 1 } } })
  const sellAndRead = (db) => db.$transaction((tx) => sell(tx).then(() => books(db)))
  const addingTopic = {
    query: {
      book: {
        update: ({ args, query }) => query({ ...args, data: { topics: { create: { id: 3, rank: 0 } } } }),
      },
    },
  }

  test.each([
    ['a view', (db) => db.sale.findMany(), sell],
    [
      'a table that a trigger writes',
      (db) => db.audit.findMany(),
      (db) => db.currency.create({ data: { code: 'CHF' } }),
    ],
    [
      'a cascade from a key that is not named id',
      (db) => db.price.findMany(),
      (db) => db.currency.update({ where: { code: 'DEM' }, data: { code: 'EUR' } }),
    ],
    ['a table that a function in $queryRaw writes', books, (db) => db.$queryRaw`select sell()`],
    ['a table that a function in $executeRaw writes', books, (db) => db.$executeRaw`select sell()`],
    [
      'a write under a comment',
      books,
      (db) =>
        db.$queryRawUnsafe(`-- it's sold\nupdate "Book" set sold = sold + 1, remark = 'sold' returning id`),
    ],
    [
      'a nested write that an extension adds',
      (db) => db.topic.findMany(),
      (db) => db.$extends(addingTopic).book.update({ where: { id: 1 }, data: {} }),
    ],
    [
      'an implicit many-to-many relation, written from its other side',
      (db) => db.book.findMany({ include: { topics: true } }),
      (db) => db.topic.update({ where: { id: 2 }, data: { books: { connect: { id: 1 } } } }),
    ],
    [
      'the fluent API',
      (db) => db.book.findUnique({ where: { id: 1 } }).topics(),
      (db) => db.topic.updateMany({ data: { rank: 7 } }),
    ],
    ['a read in a batch transaction', books, (db) => db.$transaction([sell(db), books(db)])],
    [
      'a read during a nested transaction',
      books,
      (db) => db.$transaction((tx) => tx.$transaction(sell).then(() => books(db))),
    ],
    ["a read during an extension's transaction", books, (db) => sellAndRead(db.$extends({ name: 'any' }))],
  ])('%s is cached, and then current', async (_name, read, write) => {
    const driver = await open()
    const db = connect(driver, url)
    const before = await cached(driver, () => read(db))
    await write(db)
    const current = await read(connect(pg, url))
    expect(current).not.toEqual(before)
    expect(await read(db)).toEqual(current)
  })
})

describe('tenants', () => {
  const TENANTS = ['north', 'south']
  const lettersOf = (schema, tenants) => `create schema if not exists ${schema};
    create table ${schema}."Letter" (id int primary key, tenant text, body text);
    insert into ${schema}."Letter" values ${tenants.map((name, id) => `(${id}, '${name}', 'to ${name}')`)};`
  const read = async (db) => (await db.letter.findMany()).map(({ body }) => body)
  const current = new AsyncLocalStorage()
  let [shared, secured] = []

  beforeAll(async () => {
    const all = lettersOf('public', TENANTS)
    shared = await createDatabase(
      database.server,
      all + TENANTS.map((name) => lettersOf(name, [name])).join(''),
    )
    secured = await createDatabase(
      database.server,
      `${all} create role clerk login; grant select on "Letter" to clerk; alter table "Letter" enable row level security;
      create policy own on "Letter" using (tenant = current_setting('app.tenant', true))`,
    ).then((url) => changed(url, { username: 'clerk' }))
  })

  const filtered = (db, tenantOf) =>
    db.$extends({
      query: { letter: { findMany: ({ args, query }) => query({ ...args, where: { tenant: tenantOf() } }) } },
    })
  const underPolicy = (db, tenantOf) =>
    db.$extends({
      query: {
        letter: {
          async $allOperations({ args, query }) {
            const setting = db.$executeRaw`select set_config('app.tenant', ${tenantOf()}, true)`
            return (await db.$transaction([setting, query(args)]))[1]
          },
        },
      },
    })

  describe.each([
    ["a filter's extension", filtered, () => shared],
    ['row-level security', underPolicy, () => secured],
  ])('with %s', (_name, extend, urlOf) => {
    test.each([
      ['a client for each', (db) => (tenant) => read(extend(db, () => tenant))],
      [
        'one client for all',
        (db) => {
          const extended = extend(db, () => current.getStore())
          return (tenant) => current.run(tenant, () => read(extended))
        },
      ],
    ])('and %s, each gets its own rows, in turn and at once', async (_clients, readerOf) => {
      const readAs = readerOf(connect(await open(), urlOf()))
      const expected = [['to north'], ['to south']]
      expect([await readAs('north'), await readAs('south')]).toEqual(expected)
      for (let round = 0; round < 20; round++)
        expect(await Promise.all(TENANTS.map(readAs))).toEqual(expected)
    })
  })

  /** What a second service of the namespace reads, once a first has cached its own result. */
  async function afterAnother(query, first, second) {
    const driver = await open()
    const db = connect(driver, ...first)
    await cached(driver, () => query(db))
    return query(connect(await open(), ...second))
  }
  const firstLetter = (db) => db.letter.findUnique({ where: { id: 0 } })

  test('a client that omits a field never gets it', async () => {
    const letter = await afterAnother(firstLetter, [shared], [shared, { omit: { letter: { body: true } } }])
    expect(letter).toEqual({ id: 0, tenant: 'north' })
  })

  test('a release whose model has a new field gets it', async () => {
    const letter = await afterAnother(firstLetter, [shared, { Class: EarlierClient }], [shared])
    expect(letter).toEqual({ id: 0, tenant: 'north', body: 'to north' })
  })

  test('each schema has its own results', async () => {
    expect(await afterAnother(read, [shared, { schema: 'north' }], [shared, { schema: 'south' }])).toEqual([
      'to south',
    ])
  })

  test('each database has its own results', async () => {
    const other = await createDatabase(database.server, lettersOf('public', ['west']))
    expect(await afterAnother(read, [shared], [other])).toEqual(['to west'])
  })

  test("one user's write reaches another's read, where every cache has a scope", async () => {
    const driver = await open({ defaults: { scope: () => current.getStore() } })
    const db = connect(driver, await createDatabase(database.server, lettersOf('public', ['west'])))
    await current.run('reader', () => cached(driver, () => read(db)))
    await current.run('writer', async () => await db.letter.updateMany({ data: { body: 'sent' } }))
    expect(await current.run('reader', () => read(db))).toEqual(['sent'])
  })
})
