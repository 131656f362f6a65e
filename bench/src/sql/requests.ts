import { range, seeded, zipf } from '../workload.js'

export const CATEGORIES = 100
const [SKEW, WRITES, LISTS, PAGE] = [1.2, 0.02, 0.2, 20]

export const STATEMENTS = {
  product: 'select * from products where id = ?',
  list: `select * from products where category_id = ? order by price, id limit ${PAGE}`,
  sell: 'update products set stock = stock - 1 where id = ?',
  reprice: 'update products set price = ? where id = ?',
  add: 'insert into products (id, category_id, price) values (?, ?, ?)',
  remove: 'delete from products where id = ?',
}

export type Request = readonly [statement: keyof typeof STATEMENTS, ...values: number[]]
export type Product = [id: number, category: number, price: number]

export const isRead = ([statement]: Request): boolean => statement === 'product' || statement === 'list'

const priceFrom = (random: () => number): number => 1 + Math.floor(random() * 100_000)

export function productsOf(rows: number): Product[] {
  const random = seeded(1)
  return range(rows).map((id) => [id, id % CATEGORIES, priceFrom(random)])
}

/** Updates fall on the popular products, as reads do. A delete takes any product. */
export function requestsOf(rows: number, count: number): Request[] {
  const random = seeded(2)
  const [product, category] = [zipf(rows, SKEW, random), zipf(CATEGORIES, SKEW, random)]
  let nextId = rows
  return range(count).map((): Request => {
    if (random() >= WRITES) return random() < LISTS ? ['list', category()] : ['product', product()]
    const kind = random()
    if (kind < 0.5) return ['sell', product()]
    if (kind < 0.8) return ['reprice', priceFrom(random), product()]
    return kind < 0.9
      ? ['add', nextId++, category(), priceFrom(random)]
      : ['remove', Math.floor(random() * rows)]
  })
}

/** How many reads give something other than their statement last gave. No cache can answer those. */
export function leastQueries(products: readonly Product[], requests: readonly Request[]): number {
  const rows = new Map(products.map(([id, category, price]) => [id, { id, category, price, sold: 0 }]))
  const last = new Map<string, string>()
  let least = 0
  function read(request: Request, result: unknown): void {
    const [key, text] = [String(request), JSON.stringify(result ?? null)]
    if (last.get(key) !== text) least++
    last.set(key, text)
  }
  for (const request of requests) {
    const [statement, first = 0, second = 0, third = 0] = request
    const row = rows.get(statement === 'reprice' ? second : first)
    if (statement === 'product') read(request, row)
    else if (statement === 'list') {
      const listed = [...rows.values()].filter(({ category }) => category === first)
      read(request, listed.sort((one, other) => one.price - other.price || one.id - other.id).slice(0, PAGE))
    } else if (statement === 'add') rows.set(first, { id: first, category: second, price: third, sold: 0 })
    else if (statement === 'remove') rows.delete(first)
    else if (row !== undefined)
      Object.assign(row, statement === 'sell' ? { sold: row.sold + 1 } : { price: first })
  }
  return least
}
