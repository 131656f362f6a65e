import type { Tiercel } from 'tiercel'
import { checkQueryCacheOptions, type QueryCacheOptions, WHERE } from '../sql/options.js'
import { QueryCache, type QueryCacheControls } from '../sql/query-cache.js'
import { Listing } from './analysis/listing.js'
import type { Driver } from './call.js'
import { cachingClient } from './client.js'
import { postgres } from './dialect.js'
import { type FeedControls, feedOptions } from './feed.js'
import { cachingPool } from './pool.js'

export type { QueryCacheOptions, TablePolicy } from '../sql/options.js'
export type { QueryCacheControls } from '../sql/query-cache.js'
export type { StatementReport } from '../sql/shapes.js'
export type { FeedControls, FeedOptions } from './feed.js'

/** Gives a module like `pg`, whose `Client` and `Pool` cache the reads of the listed tables, and invalidate for every write. */
export function withCache<Module extends { Client: unknown; Pool: unknown }>(
  pg: Module,
  tiercel: Tiercel,
  options: QueryCacheOptions,
): Module & QueryCacheControls & FeedControls {
  // `import * as pg` has some exports only under `default`.
  const driver: Driver = Object(pg).default ?? pg
  if (typeof driver?.Client !== 'function' || typeof driver.Pool !== 'function')
    throw new TypeError(`${WHERE}: its first argument is the pg module itself, and not a pool or a client`)
  if (driver.utils === undefined) throw new TypeError(`${WHERE}: pg is too old; install pg 8.15 or later`)
  checkQueryCacheOptions(tiercel, options)
  const listing = new Listing(Object.keys(options.tables))
  const cache = new QueryCache(tiercel, options, postgres(listing))
  const feed: FeedControls['feed'] = (connection) => feedOptions(driver, listing, connection)
  const Client = cachingClient(driver, driver.Client, cache)
  const clientFor = (Base: Driver['Client']): Driver['Client'] => {
    if (Base === Client || Base.prototype instanceof Client) return Base
    return Base === driver.Client ? Client : cachingClient(driver, Base, cache)
  }
  const own = { ...driver, Client, Pool: cachingPool(driver, clientFor, cache), ...cache.controls, feed }
  return { ...pg, ...own, ...('default' in pg && { default: own }) }
}
