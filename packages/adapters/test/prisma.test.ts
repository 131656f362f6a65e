import { execFileSync } from 'node:child_process'
import { join } from 'node:path'
import { PrismaPg } from '@prisma/adapter-pg'
import { withCache } from '@tiercel/adapters/prisma'
import { beforeAll, beforeEach, expect, onTestFinished, test } from 'vitest'
import { eventually, useFleet } from '../../core/test/support/fleet.js'
import { useDatabase } from '../../invalidation/test/databases.js'

const fleet = useFleet()
const database = useDatabase('postgres')
const generated = {}

beforeAll(async () => {
  // Generating needs no schema engine, so the variable keeps Prisma from downloading one.
  const env = { ...process.env, CHECKPOINT_DISABLE: '1', PRISMA_SCHEMA_ENGINE_BINARY: process.execPath }
  execFileSync('npx', ['prisma', 'generate', '--schema', join(import.meta.dirname, 'prisma/schema.prisma')], {
    env,
  })
  Object.assign(generated, await import(join(import.meta.dirname, 'prisma/generated/client.ts')))
})
beforeEach(() =>
  database.query(`drop table if exists "Item", "Shop"; create table "Shop" (id int primary key, name text);
    create table "Item" (id int primary key, price numeric, code bigint, photo bytea, "shopId" int references "Shop" on delete cascade);
    insert into "Shop" values (1, 'High Street'); insert into "Item" values (1, 10.50, 9007199254740993, '\\x0102', 1)`),
)

async function open(models = { Item: {}, Shop: {} }) {
  const prisma = new generated.PrismaClient({
    adapter: new PrismaPg({ connectionString: database.server.url }),
  })
  onTestFinished(() => prisma.$disconnect())
  return withCache(prisma, await fleet.instance(), { models })
}

const price = async (db) => (await db.item.findUnique({ where: { id: 1 } }))?.price.toNumber()
const reprice = { where: { id: 1 }, data: { price: 12 } }

test('a cached row equals an uncached one, with its Decimal, BigInt and bytes', async () => {
  const [a, b, plain] = [await open(), await open(), await open({})]
  const expected = await plain.item.findMany({ include: { shop: true } })
  await a.item.findMany({ include: { shop: true } })
  await database.query('update "Item" set price = 11')
  for (const db of [a, b]) {
    const rows = await db.item.findMany({ include: { shop: true } })
    expect(rows).toEqual(expected)
    expect(rows[0].price.plus(1)).toEqual(new generated.Prisma.Decimal('11.5'))
  }
})

test.each([
  ['an update', (db) => db.item.update(reprice), 12],
  ['a nested write', (db) => db.shop.update({ where: { id: 1 }, data: { items: { update: reprice } } }), 12],
  ['a cascade', (db) => db.shop.deleteMany(), undefined],
  ['a batch transaction', (db) => db.$transaction([db.item.findMany(), db.item.update(reprice)]), 12],
  ['raw SQL', (db) => db.$executeRaw`update "Item" set price = ${12}`, 12],
  ['a raw query that writes', (db) => db.$queryRaw`update "Item" set price = ${12} returning id`, 12],
])('%s on one instance is seen by the other', async (_name, write, expected) => {
  const [a, b] = [await open(), await open()]
  expect([await price(a), await price(b)]).toEqual([10.5, 10.5])
  await write(a)
  expect(await price(a)).toBe(expected)
  await eventually(async () => expect(await price(b)).toBe(expected))
})

test('a write reaches the reads that include, count or filter by its model, and no others', async () => {
  const db = await open({ Shop: {} })
  const reads = async () => [
    (await db.shop.findFirst({ include: { items: true } })).items.length,
    (await db.shop.findFirst({ select: { _count: true } }))._count.items,
    await db.shop.count({ where: { items: { some: { id: 2 } } } }),
    (await db.shop.findFirst().items()).length,
    (await db.shop.findFirst()).name,
  ]
  expect(await reads()).toEqual([1, 1, 0, 1, 'High Street'])
  await database.query(`update "Shop" set name = 'unseen'`)
  await db.item.create({ data: { id: 2, price: 1, code: 1, photo: new Uint8Array(), shopId: 1 } })
  expect(await reads()).toEqual([2, 2, 1, 2, 'High Street'])
})

test.each([
  ['commits', () => {}, 12],
  ['rolls back', () => JSON.parse('{'), 10.5],
])('a transaction that %s leaves neither old nor uncommitted rows', async (_name, end, expected) => {
  const [a, b] = [await open(), await open()]
  const work = async (tx) => {
    await tx.item.update(reprice)
    expect([await price(tx), await price(a), await price(b)]).toEqual([12, 10.5, 10.5])
    end()
  }
  await a.$transaction(work).catch((error) => expect(error).toBeInstanceOf(SyntaxError))
  expect(await price(a)).toBe(expected)
  await eventually(async () => expect(await price(b)).toBe(expected))
})

test('an unknown model is refused', async () => {
  await expect(open({ item: {} })).rejects.toThrow(/there is no model item; the models are Shop, Item/)
})
