import { DataTypes, Sequelize } from 'sequelize'

const { ARRAY, BIGINT, BLOB, BOOLEAN, DATE, DATEONLY, DECIMAL, DOUBLE, ENUM, INTEGER, TEXT } = DataTypes

export async function sequelize({ isPostgres, driver, address: { user, ...address }, max }) {
  const db = new Sequelize({
    ...{ dialect: isPostgres ? 'postgres' : 'mysql', dialectModule: driver, ...address, username: user },
    ...{ pool: { max }, logging: false, define: { timestamps: false, freezeTableName: true } },
  })
  const define = (name, columns) => db.define(name, { id: { type: INTEGER, primaryKey: true }, ...columns })
  const categories = define('categories', { name: TEXT })
  const products = define('products', { categoryId: INTEGER, price: INTEGER })
  const samples = define('samples', {
    ...{ at: DATE, day: DATEONLY, amount: DECIMAL, big: BIGINT, ratio: DOUBLE, flag: BOOLEAN },
    ...{
      doc: DataTypes.JSON,
      bytes: BLOB,
      mood: ENUM('calm', 'cross'),
      ...(isPostgres && { words: ARRAY(TEXT) }),
    },
  })
  categories.hasMany(products, { foreignKey: 'categoryId' })
  await db.authenticate()

  const plain = (rows) => rows.map((row) => row.get({ plain: true }))
  const over = (transaction) => ({
    product: async (id) => (await products.findByPk(id, { transaction }))?.get(),
    list: (categoryId) =>
      products.findAll({ where: { categoryId }, order: ['price'], limit: 10, transaction }).then(plain),
    related: async (id) =>
      plain((await categories.findByPk(id, { include: products, transaction }))?.products ?? []),
    count: () => products.count({ transaction }),
    samples: () => samples.findAll({ order: ['id'], transaction }).then(plain),
    create: (row) => products.create(row, { transaction }),
    update: (id, values) => products.update(values, { where: { id }, transaction }),
    upsert: (row) => products.upsert(row, { transaction }),
    remove: (id) => products.destroy({ where: { id }, transaction }),
    createMany: (rows) => products.bulkCreate(rows, { transaction }),
    updateMany: (categoryId, values) => products.update(values, { where: { categoryId }, transaction }),
    removeMany: (categoryId) => products.destroy({ where: { categoryId }, transaction }),
    removeCategory: (id) => categories.destroy({ where: { id }, transaction }),
    findOrCreate: (row) => products.findOrCreate({ where: { id: row.id }, defaults: row, transaction }),
    raw: (sql) => db.query(sql, { transaction }),
    transaction: (work) => db.transaction({ transaction }, (inner) => work(over(inner))),
  })
  return { ...over(undefined), close: () => db.close() }
}
