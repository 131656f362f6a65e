import type { AnyPolicy, Cache, Tiercel } from 'tiercel'
import { range } from '../workload.js'
import type { Case, Operation, Place } from './case.js'
import { instance } from './own-cases.js'
import { ROWS } from './rows.js'

const DEPENDENCIES = 20
const PRODUCTS = 5000
const row = ROWS['400 B']('row', 1)

type Make = (pages: Cache, products: Cache) => Operation

/** Pages that each read 20 products. */
export function pagesAndProducts(tiercel: Tiercel, policy: AnyPolicy): [pages: Cache, products: Cache] {
  const products = tiercel.cache('products', { loader: async () => row }) as Cache
  const loader = async (page: number): Promise<unknown> => {
    await products.getMany(range(DEPENDENCIES).map((n) => (page * 31 + n * 97) % PRODUCTS))
    return row
  }
  return [tiercel.cache('pages', { ...policy, loader }) as Cache, products]
}

export async function warm([pages, products]: [Cache, Cache], keys: number): Promise<void> {
  await products.warm(range(PRODUCTS), { concurrency: 256 })
  await pages.warm(range(keys), { concurrency: 64 })
  // As in any real fleet, something has been invalidated since the pages were built.
  await products.invalidate('another')
}

/** Pages that follow their products, against pages that do not. */
function compare(name: string, callers: number, keys: number, policy: AnyPolicy, make: Make): Case {
  const prepare = (dependencies: boolean) => async (place: Place) => {
    const caches = pagesAndProducts(await instance(place), { ...policy, dependencies })
    await warm(caches, keys)
    return make(...caches)
  }
  return { group: 'derived', name, callers, contenders: { derived: prepare(true), plain: prepare(false) } }
}

export const derivedCases: Case[] = [
  compare('local hit', 1, 1000, {}, (pages) => (n) => pages.get(n % 1000)),
  ...[1, 64].flatMap((callers) => [
    compare('Redis hit', callers, 5000, { maxSize: 500 }, (pages) => (n) => pages.get(n % 5000)),
    compare('miss and fill', callers, 1000, {}, (pages) => (n) => pages.get(1000 + n)),
    compare(
      'invalidate a product',
      callers,
      1000,
      {},
      (_pages, products) => (n) => products.invalidate(n % 20_000),
    ),
  ]),
]
