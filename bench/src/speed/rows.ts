import { range } from '../workload.js'

export interface Row {
  readonly id: string
}

function product(id: string, n: number): Row & object {
  const row = {
    id,
    sku: `SKU-${100_000 + n}`,
    name: `Stainless steel kettle, model ${n}`,
    description:
      'Boils a litre in under three minutes, switches itself off, and keeps water warm for half an hour.',
    price: 19.99 + (n % 50),
    currency: 'EUR',
    stock: n % 300,
    active: n % 7 !== 0,
    categoryId: n % 40,
    tags: ['kitchen', 'electric', 'steel'],
    size: { width: 21, height: 24, depth: 16 },
    updatedAt: '2026-03-14T09:26:53.000Z',
  }
  return row
}

const list = (count: number) => (id: string) => ({
  id,
  items: range(count).map((n) => product(`${id}/${n}`, n)),
})

/** Rows by their size as JSON. */
export const ROWS = {
  '50 B': (id: string, n: number) => ({ id, name: 'Kettle', stock: n % 300 }),
  '400 B': product,
  '400 B with dates': (id: string, n: number) => ({
    ...product(id, n),
    updatedAt: new Date(1.7e12 + n),
    createdAt: new Date(1.6e12 + n),
  }),
  '10 kB': list(25),
  '1 MB': list(2500),
} satisfies Record<string, (id: string, n: number) => Row>

export interface Inputs {
  key(n: number): string
  /** One that `key` never gives. */
  newKey(n: number): string
  row(id: string, n: number): Row
}

export function usualInputs(size: keyof typeof ROWS): Inputs {
  return { key: (n) => `product-${n}`, newKey: (n) => `new-${n}`, row: ROWS[size] }
}
