import { PrismaMariaDb } from '@prisma/adapter-mariadb'
import { PrismaPg } from '@prisma/adapter-pg'
import { generatePrisma } from './prisma-client.js'

const models = (isPostgres) => `
  model categories {
    id Int @id
    name String
    products products[]
  }
  model products {
    id Int @id
    categoryId Int
    price Int
    category categories @relation(fields: [categoryId], references: [id], onDelete: Cascade)
  }
  model samples {
    id Int @id
    at DateTime?
    day DateTime? @db.Date
    amount Decimal?
    big BigInt?
    ratio Float?
    flag Boolean?
    doc Json?
    bytes Bytes?
    mood mood?
    ${isPostgres ? 'words String[]' : ''}
  }
  enum mood {
    calm
    cross
  }`

const over = (db) => ({
  product: (id) => db.products.findUnique({ where: { id } }),
  list: (categoryId) => db.products.findMany({ where: { categoryId }, orderBy: { price: 'asc' }, take: 10 }),
  related: async (id) =>
    (await db.categories.findUnique({ where: { id }, include: { products: true } }))?.products ?? [],
  count: () => db.products.count(),
  samples: () => db.samples.findMany({ orderBy: { id: 'asc' } }),
  create: (data) => db.products.create({ data }),
  update: (id, data) => db.products.update({ where: { id }, data }),
  upsert: (row) => db.products.upsert({ where: { id: row.id }, create: row, update: { price: row.price } }),
  remove: (id) => db.products.delete({ where: { id } }),
  createMany: (data) => db.products.createMany({ data }),
  updateMany: (categoryId, data) => db.products.updateMany({ where: { categoryId }, data }),
  removeMany: (categoryId) => db.products.deleteMany({ where: { categoryId } }),
  removeCategory: (id) => db.categories.delete({ where: { id } }),
  findOrCreate: (row) => db.products.upsert({ where: { id: row.id }, create: row, update: {} }),
  raw: (sql) => db.$executeRawUnsafe(sql),
  transaction: (work) => db.$transaction((tx) => work(over(tx)), { maxWait: 20_000, timeout: 20_000 }),
})

export async function prisma({ isPostgres, driver, address, max }) {
  const PrismaClient = await generatePrisma(isPostgres ? 'postgresql' : 'mysql', models(isPostgres))
  const pool = isPostgres
    ? new driver.Pool({ ...address, max })
    : driver.createPool({ ...address, connectionLimit: max, allowPublicKeyRetrieval: true })
  const client = new PrismaClient({ adapter: isPostgres ? new PrismaPg(pool) : new PrismaMariaDb(pool) })
  const db = driver.prisma ? client.$extends(driver.prisma) : client
  return { ...over(db), close: () => db.$disconnect().then(() => pool.end()) }
}
