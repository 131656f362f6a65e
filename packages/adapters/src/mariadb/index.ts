import type { Tiercel } from 'tiercel'
import { share } from '../mysql/connection.js'
import { checkFeed, type FeedControls, feedOptions } from '../mysql/feed.js'
import { checkModule, type DriverModule, withExports } from '../mysql/module.js'
import { type QueryCacheOptions, WHERE } from '../sql/options.js'
import type { QueryCacheControls } from '../sql/query-cache.js'
import { adoptConnection, OLDEST } from './connection.js'
import { type DriverCluster, type DriverPool, innerOf, type PublicConnection } from './internals.js'
import { adoptCluster, adoptPool } from './pool.js'
import { MariadbWire } from './wire.js'

export type { FeedControls, FeedOptions } from '../mysql/feed.js'
export type { QueryCacheOptions, TablePolicy } from '../sql/options.js'
export type { QueryCacheControls } from '../sql/query-cache.js'
export type { StatementReport } from '../sql/shapes.js'

interface Driver extends DriverModule {
  createConnection(options: unknown): Promise<PublicConnection>
  createPool(options: unknown): DriverPool
  createPoolCluster(options: unknown): DriverCluster
  importFile(options: unknown): Promise<void>
}

/** Gives a module like `mariadb`, whose connections and pools cache the reads of the listed tables, and invalidate for every write. */
export function withCache<Module extends { createConnection: unknown; createPool: unknown }>(
  mariadb: Module,
  tiercel: Tiercel,
  options: QueryCacheOptions,
): Module & QueryCacheControls & FeedControls {
  const driver = checkModule(mariadb, 'mariadb', OLDEST, [['importFile']]) as Driver
  // The two APIs have the same exports, and this one takes a callback.
  if (driver.importFile.length > 1)
    throw new TypeError(
      `${WHERE}: mariadb/callback is not supported; pass mariadb, or use mysql2 for callbacks`,
    )
  const shared = share(tiercel, options)
  const createConnection: Driver['createConnection'] = async (given) => {
    const connection = await driver.createConnection(given)
    adoptConnection(innerOf(connection), shared)
    return connection
  }
  const feed: FeedControls['feed'] = async (connection) => {
    checkFeed(connection, shared.listing)
    const url = typeof connection === 'string' && connection.replace(/^mysql:/, 'mariadb:')
    const own = await driver.createConnection(url || connection)
    return feedOptions(connection, new MariadbWire(innerOf(own)), shared.listing).finally(() => own.end())
  }
  return withExports(mariadb, {
    createConnection,
    createPool: (given: unknown) => adoptPool(driver.createPool(given), shared),
    createPoolCluster: (given: unknown) => adoptCluster(driver.createPoolCluster(given), shared),
    async importFile(given: unknown) {
      const connection = await createConnection(given)
      await connection.importFile(given).finally(() => connection.end())
    },
    ...shared.cache.controls,
    feed,
  })
}
