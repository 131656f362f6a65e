import { defineCache } from 'tiercel'

export interface Product {
  readonly id: number
  readonly name: string
  readonly price: number
}

export interface Search {
  readonly text: string
  readonly page: number
}

export interface Seller {
  readonly id: number
  readonly name: string
  readonly email: string
}

export interface Session {
  readonly user: string
  readonly endsAt: Date
}

/* Every service takes its caches from here, so all agree on names, keys and types. Readers add their loaders. */

export const products = defineCache<number, Product>('products', {
  expireAfterWrite: '1h',
  refreshAfterWrite: '5m',
  staleIfError: '10m',
})

/** Ids alone, so a change of price repeats no search. A new product may belong in any, and clears them all. */
export const searches = defineCache<Search, number[]>('searches', {
  maxSize: 2000,
  expireAfterWrite: '1m',
  maxConcurrentLoads: 4,
  maxQueuedLoads: 200,
})

export const sellers = defineCache<number, Seller>('sellers', { expireAfterWrite: '1h' })

export const sellersByEmail = defineCache<string, Seller>('sellers-by-email', {
  expireAfterWrite: '1h',
  key: (email) => email.toLowerCase(),
})

export const sessions = defineCache<string, Session>('sessions', {
  hashKeys: true,
  expireAfterWrite: (session) => session.endsAt.getTime() - Date.now(),
})

export const stock = defineCache<number, number>('stock', { consistency: 'strong' })
