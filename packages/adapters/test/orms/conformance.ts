import { randomUUID } from 'node:crypto'
import { createTiercel } from 'tiercel'
import { afterAll, beforeAll, beforeEach, describe, expect, onTestFinished, test } from 'vitest'
import { eventually, memoryLogger } from '../../../core/test/support/fleet.js'
import { gate } from '../../../core/test/support/source.js'
import { drizzle } from './drizzle.js'
import { knex } from './knex.js'
import { kysely } from './kysely.js'
import { prisma } from './prisma.js'
import { sequelize } from './sequelize.js'
import { typeorm } from './typeorm.js'

/** Each gives the same operations on the same tables, in its own idiom. */
const ORMS = {
  Prisma: prisma,
  Drizzle: drizzle,
  TypeORM: typeorm,
  Kysely: kysely,
  Knex: knex,
  Sequelize: sequelize,
}
// Without a hold-off, only an invalidation can end an entry while a test runs.
const POLICY = { doubleDelete: 0 }
const TABLES = { categories: POLICY, products: POLICY, samples: POLICY }
const CONNECTIONS = 3

const schemaOf = (isPostgres) => `
  create table categories (id int primary key, name text not null);
  create table products (id int primary key, "categoryId" int not null, price int not null,
    foreign key ("categoryId") references categories (id) on delete cascade);
  ${isPostgres ? "create type mood as enum ('calm', 'cross');" : ''}
  create table samples (id int primary key, day date, amount decimal(30, 4), big bigint, ratio double precision, flag boolean,
    ${
      isPostgres
        ? 'at timestamptz, doc jsonb, bytes bytea, mood mood, words text[]'
        : "at datetime(3), doc json, bytes blob, mood enum('calm', 'cross')"
    })`

const rowsOf = (isPostgres) => `
  delete from categories; delete from samples;
  insert into categories values (1, 'tools'), (2, 'toys');
  insert into products values (1, 1, 10), (2, 1, 20), (3, 2, 30);
  insert into samples (id) values (2);
  insert into samples values (1, '2024-02-29', 12345678901234567890.1230, 9007199254740993, 0.1, true,
    '2024-03-31 01:30:00.123', ${isPostgres ? 'json_build_object' : 'json_object'}('é🦅', 0.5, 'none', null),
    ${isPostgres ? `'\\x00ff80', 'cross', '{"a,b", "NULL", ""}'` : "x'00ff80', 'cross'"})`

const pairs = (rows) => rows.map(({ id, price }) => [id, price])
const priceOf = async (db, id) => (await db.product(id))?.price

/** A read by id, of a row that exists and of one that does not; a list; a relation; and a count. */
const readAll = async (db) => ({
  prices: [await priceOf(db, 1), await priceOf(db, 4)],
  list: pairs(await db.list(1)),
  related: pairs(await db.related(1)).sort(),
  count: await db.count(),
})

/** `wiringOf` gives an ORM's driver module, and the `withCache` for it. */
export function describeOrms(fleet, database, wiringOf) {
  const { isPostgres } = database
  beforeAll(() => database.query(schemaOf(isPostgres)))

  describe.each(Object.keys(ORMS))('%s', (name) => {
    const { module, withCache } = wiringOf(name)
    const namespace = randomUUID().slice(0, 8)
    let [a, b, uncached] = []

    function connect(driver, max = CONNECTIONS) {
      const { host, port, user = 'postgres', password, flavour = 'postgres' } = database.server
      const address = { host, port, user, password, database: database.server.database ?? 'postgres' }
      return ORMS[name]({ isPostgres, flavour, driver, address, max })
    }

    async function startService() {
      const { redis } = fleet.deployment
      const tiercel = createTiercel({ redis, namespace, redisTimeout: '5s', logger: memoryLogger() })
      const errors = []
      tiercel.on('error', (error) => errors.push(error))
      await tiercel.ready()
      const driver = withCache(module, tiercel, { tables: TABLES })
      return { ...(await connect(driver)), tiercel, driver, errors }
    }

    async function reconnect(max) {
      const db = await connect(a.driver, max)
      onTestFinished(() => db.close())
      return db
    }

    /** Nothing tells the cache of this, so a read that gives the old price has not reached the database. */
    const repriceUnseen = () => database.query('update products set price = price + 1000')

    async function expectCurrentEverywhere() {
      const current = await readAll(uncached)
      expect(await readAll(a)).toEqual(current)
      await eventually(async () => expect(await readAll(b)).toEqual(current), 3000)
      return current
    }

    beforeAll(async () => {
      ;[a, b, uncached] = [await startService(), await startService(), await connect(module)]
      // The first statement reads the catalogue.
      await Promise.all([a.count(), b.count()])
    })
    beforeEach(async () => {
      await database.query(rowsOf(isPostgres))
      await Promise.all([a.driver.clear(), b.driver.clear()])
      return () => expect([...a.errors.splice(0), ...b.errors.splice(0)]).toEqual([])
    })
    afterAll(async () => {
      await Promise.all([a, b, uncached].map((db) => db?.close()))
      await Promise.all([a, b].map((service) => service?.tiercel.close({ timeout: 0 })))
    })

    test('a repeated read does not reach the database, on either instance', async () => {
      const list = [
        [1, 10],
        [2, 20],
      ]
      const expected = { prices: [10, undefined], list, related: list, count: 3 }
      expect(await readAll(a)).toEqual(expected)
      await repriceUnseen()
      await database.query('insert into products values (4, 1, 5)')
      expect([await readAll(a), await readAll(b)]).toEqual([expected, expected])
    })

    test('values of every type equal the uncached ones, and no caller can change them for another', async () => {
      const expected = await uncached.samples()
      expect(Object.values(expected[0])).not.toContain(null)
      const loaded = await a.samples()
      expect(loaded).toStrictEqual(expected)
      loaded[0].bytes.fill(7)
      loaded[0].at.setTime(0)
      await database.query('delete from samples')
      expect([await a.samples(), await b.samples()]).toStrictEqual([expected, expected])
    })

    const fourth = { id: 4, categoryId: 1, price: 5 }
    test.each([
      ['a create', (db) => db.create(fourth)],
      ['an update', (db) => db.update(1, { price: 25 })],
      ['a move into the list', (db) => db.update(3, { categoryId: 1 })],
      ['a move out of the list', (db) => db.update(2, { categoryId: 2 })],
      ['an upsert that inserts', (db) => db.upsert(fourth)],
      ['an upsert that updates', (db) => db.upsert({ ...fourth, id: 1 })],
      ['a find-or-create', (db) => db.findOrCreate(fourth)],
      ['a delete', (db) => db.remove(1)],
      ['a bulk create', (db) => db.createMany([fourth, { id: 5, categoryId: 2, price: 6 }])],
      ['a bulk update', (db) => db.updateMany(2, { categoryId: 1 })],
      ['a bulk delete', (db) => db.removeMany(1)],
      ['a cascade', (db) => db.removeCategory(1)],
      ['raw SQL', (db) => db.raw('update products set price = 100 - price')],
    ])('%s shows at once, and on a second instance', async (_write, write) => {
      const [before] = [await readAll(a), await readAll(b)]
      await write(a)
      expect(await expectCurrentEverywhere()).not.toEqual(before)
    })

    if (isPostgres) {
      const other = { id: 5, categoryId: 2, price: 6 }
      test.each([
        ['an update', (db) => db.update(3, { price: 31 })],
        ['a create', (db) => db.create(other)],
        ['an upsert', (db) => db.upsert({ ...other, id: 3 })],
        ['a delete', (db) => db.remove(3)],
        ['a transaction', (db) => db.transaction((tx) => tx.update(3, { price: 31 }))],
      ])('%s of another row leaves a hit', async (_write, write) => {
        await a.product(1)
        await repriceUnseen()
        await write(a)
        expect([await priceOf(a, 1), await priceOf(b, 1)]).toEqual([10, 10])
      })
    }

    test.each([
      ['connecting', async () => (await reconnect()).count()],
      ['a ping', (db) => db.raw('select 1')],
      ['a find-or-create', (db) => db.findOrCreate(fourth).then(() => db.findOrCreate(fourth))],
      ['a transaction', (db) => db.transaction((tx) => tx.transaction((inner) => inner.upsert(fourth)))],
      [
        'a setting for one request',
        (db) =>
          db.transaction((tx) =>
            tx.raw(isPostgres ? "select set_config('app.user', '7', true)" : 'set @user = 7'),
          ),
      ],
    ])("%s leaves another table's results cached", async (_act, act) => {
      await a.samples()
      await database.query('delete from samples')
      await act(a)
      expect([(await a.samples()).length, (await b.samples()).length]).toEqual([2, 2])
    })

    describe('a transaction', () => {
      const undo = new Error('undo')

      test.each([
        ['commits', () => {}, 11],
        ['rolls back', () => Promise.reject(undo), 10],
      ])('that %s shows its writes only to itself until then', async (_end, end, price) => {
        const [before] = [await readAll(a), await readAll(b)]
        const work = async (tx) => {
          await tx.update(1, { price: 11 })
          await tx.create(fourth)
          expect(await readAll(tx)).toMatchObject({ prices: [11, 5], count: 4 })
          expect([await readAll(a), await readAll(b)]).toEqual([before, before])
          await end()
        }
        await a.transaction(work).catch((error) => expect(error).toBe(undo))
        expect((await expectCurrentEverywhere()).prices[0]).toBe(price)
      })

      test('keeps what it and a nested one wrote, but not what a nested one undid', async () => {
        await Promise.all([readAll(a), readAll(b)])
        await a.transaction(async (tx) => {
          await tx.update(1, { price: 11 })
          await tx.transaction((inner) => inner.create(fourth))
          const undone = tx.transaction(async (inner) => {
            await inner.update(1, { price: 12 })
            expect(await priceOf(inner, 1)).toBe(12)
            throw undo
          })
          await expect(undone).rejects.toBe(undo)
          expect([await priceOf(tx, 1), await priceOf(a, 1), await priceOf(a, 4)]).toEqual([
            11,
            10,
            undefined,
          ])
        })
        expect((await expectCurrentEverywhere()).prices).toEqual([11, 5])
      })

      test('reads from the database', async () => {
        await a.product(1)
        await repriceUnseen()
        expect(await a.transaction((tx) => priceOf(tx, 1))).toBe(1010)
      })

      test('that fails on a statement leaves the cache right', async () => {
        const before = await readAll(a)
        const failing = a.transaction(async (tx) => {
          await tx.update(1, { price: 11 })
          await tx.create({ ...fourth, categoryId: 9 })
        })
        await expect(failing).rejects.toThrow()
        expect(await expectCurrentEverywhere()).toEqual(before)
      })
    })

    describe('a query in a loader', () => {
      const cacheOf = (loader) => a.tiercel.cache(randomUUID(), { ...POLICY, loader })

      test.each([
        ['a miss', () => {}],
        ['a hit', () => a.product(1)],
      ])('is one of its dependencies, when it is %s', async (_outcome, prepare) => {
        await prepare()
        let loads = 0
        const labels = cacheOf(async (id) => `${++loads}: ${await priceOf(a, id)}`)
        expect([await labels.get(1), await labels.get(1)]).toEqual(['1: 10', '1: 10'])
        await a.update(1, { price: 11 })
        expect(await labels.get(1)).toBe('2: 11')
        await b.update(1, { price: 12 })
        await eventually(async () => expect(await labels.get(1)).toMatch(/: 12$/), 3000)
      })

      /** Three loaders ask in the same tick. They must each follow their own row. */
      async function expectEachToFollow(db, read, whileWaiting = async () => {}) {
        const [all, asked] = [gate(), new Set()]
        const prices = cacheOf(async (id) => {
          if (asked.add(id).size === 3) all.open()
          await all.opened
          return read(db, id)
        })
        const loading = Promise.all([1, 2, 3].map((id) => prices.get(id)))
        await all.opened
        await whileWaiting()
        expect(await loading).toEqual([10, 20, 30])
        for (const id of [3, 2, 1]) {
          await a.update(id, { price: id })
          expect(await prices.get(id)).toBe(id)
        }
      }

      test('is a dependency of its own loader, when several run at once', () =>
        expectEachToFollow(a, priceOf))

      test('is a dependency of its own loader, when it has waited for a connection', async () => {
        const db = await reconnect(1)
        const [held, released] = [gate(), gate()]
        const holding = db.transaction(async (tx) => {
          await tx.count()
          held.open()
          await released.opened
        })
        await held.opened
        const listed = async (db, id) => (await db.list(id < 3 ? 1 : 2)).find((row) => row.id === id).price
        await expectEachToFollow(db, listed, async () => {
          // One round trip gives the loaders the time to join the pool's queue.
          await uncached.count()
          released.open()
          await holding
        })
      })

      test("that ran in its caller's transaction is neither stored nor shared", async () => {
        const prices = a.tiercel.cache(randomUUID(), POLICY)
        const [hasRead, hasJoined, undo] = [gate(), gate(), new Error('undo')]
        const outside = () => prices.get(1, { loader: (id) => priceOf(a, id) })
        const writing = a.transaction(async (tx) => {
          await tx.update(1, { price: 11 })
          const loader = async (id) => {
            const price = await priceOf(tx, id)
            hasRead.open()
            await hasJoined.opened
            return price
          }
          expect(await prices.get(1, { loader })).toBe(11)
          expect(await outside()).toBe(10)
          throw undo
        })
        await hasRead.opened
        const joining = outside()
        hasJoined.open()
        const outcomes = await Promise.allSettled([joining, writing])
        expect(outcomes).toMatchObject([{ value: 10 }, { reason: undo }])
        expect(await outside()).toBe(10)
      })

      test('that ran in a transaction is not stored, although a request outside asked in the same tick', async () => {
        const prices = a.tiercel.cache(randomUUID(), POLICY)
        const [isLoading, undo] = [gate(), new Error('undo')]
        const writing = a.transaction(async (tx) => {
          await tx.update(1, { price: 11 })
          const loader = async (id) => {
            isLoading.open()
            await isLoading.opened
            return priceOf(tx, id)
          }
          expect(await prices.get(1, { loader })).toBe(11)
          expect(await prices.get(1, { loader: (id) => priceOf(uncached, id) })).toBe(10)
          throw undo
        })
        const outside = isLoading.opened.then(() => priceOf(a, 2))
        expect(await Promise.allSettled([outside, writing])).toMatchObject([{ value: 20 }, { reason: undo }])
      })

      test("an update in its caller's transaction lasts until the commit", async () => {
        const prices = cacheOf((id) => priceOf(uncached, id))
        await a.transaction(async (tx) => {
          await prices.update(1, async () => void (await tx.update(1, { price: 11 })))
          expect(await prices.get(1)).toBe(10)
        })
        expect(await prices.get(1)).toBe(11)
      })
    })
  })
}
