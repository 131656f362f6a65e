import { DataSource, EntitySchema } from 'typeorm'

function entitiesOf(isPostgres) {
  const id = { type: 'int', primary: true }
  const types = {
    ...{ day: 'date', amount: 'decimal', big: 'bigint', ratio: 'double precision', flag: 'boolean' },
    ...(isPostgres
      ? { at: 'timestamptz', doc: 'jsonb', bytes: 'bytea' }
      : { at: 'datetime', doc: 'json', bytes: 'blob' }),
  }
  return [
    {
      name: 'categories',
      columns: { id, name: { type: 'text' } },
      relations: { products: { type: 'one-to-many', target: 'products', inverseSide: 'category' } },
    },
    {
      name: 'products',
      columns: { id, categoryId: { type: 'int' }, price: { type: 'int' } },
      relations: {
        category: { type: 'many-to-one', target: 'categories', joinColumn: { name: 'categoryId' } },
      },
    },
    {
      name: 'samples',
      columns: {
        ...{ id, mood: { type: 'enum', enum: ['calm', 'cross'] } },
        ...Object.fromEntries(Object.entries(types).map(([name, type]) => [name, { type }])),
        ...(isPostgres && { words: { type: 'text', array: true } }),
      },
    },
  ].map((entity) => new EntitySchema(entity))
}

function over(manager) {
  const [categories, products] = [manager.getRepository('categories'), manager.getRepository('products')]
  return {
    product: (id) => products.findOneBy({ id }),
    list: (categoryId) => products.find({ where: { categoryId }, order: { price: 'ASC' }, take: 10 }),
    related: async (id) =>
      (await categories.findOne({ where: { id }, relations: { products: true } }))?.products ?? [],
    count: () => products.count(),
    samples: () => manager.find('samples', { order: { id: 'ASC' } }),
    create: (row) => products.save({ ...row }),
    update: (id, values) => products.save({ id, ...values }),
    upsert: (row) => products.upsert({ ...row }, ['id']),
    remove: (id) => products.delete(id),
    createMany: (rows) => products.insert(structuredClone(rows)),
    updateMany: (categoryId, values) => products.update({ categoryId }, values),
    removeMany: (categoryId) => products.delete({ categoryId }),
    removeCategory: (id) => categories.delete(id),
    findOrCreate: (row) =>
      products
        .createQueryBuilder()
        .insert()
        .values({ ...row })
        .orIgnore()
        .execute(),
    raw: (sql) => manager.query(sql),
    transaction: (work) => manager.transaction((inner) => work(over(inner))),
  }
}

export async function typeorm({ isPostgres, flavour, driver, address: { user, ...address }, max }) {
  const source = new DataSource({
    ...{ type: flavour, driver, ...address, username: user, poolSize: max },
    entities: entitiesOf(isPostgres),
  })
  await source.initialize()
  return { ...over(source.manager), close: () => source.destroy() }
}
