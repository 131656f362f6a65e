import type { Tiercel } from 'tiercel'
import { type Shared, share } from '../mysql/connection.js'
import { checkFeed, type FeedControls, feedOptions } from '../mysql/feed.js'
import { checkModule, withExports } from '../mysql/module.js'
import { type QueryCacheOptions, WHERE } from '../sql/options.js'
import type { QueryCacheControls } from '../sql/query-cache.js'
import { adoptConnection } from './connection.js'
import type { DriverCluster, DriverConnection, DriverPool } from './internals.js'
import { adoptCluster, adoptPool } from './pool.js'
import { Mysql2Wire } from './wire.js'

export type { FeedControls, FeedOptions } from '../mysql/feed.js'
export type { QueryCacheOptions, TablePolicy } from '../sql/options.js'
export type { QueryCacheControls } from '../sql/query-cache.js'
export type { StatementReport } from '../sql/shapes.js'

const OLDEST = '3.12'
/** Every export that gives a connection, a pool or a cluster. */
const MAKERS = [
  ...['createConnection', 'connect', 'createPool', 'createPoolCluster'],
  ...['createConnectionPromise', 'createPoolPromise', 'createPoolClusterPromise'],
  ...['Connection', 'Pool', 'PoolCluster'],
]

/**
 * Gives a module like `mysql2` or `mysql2/promise`, whose connections and pools cache the reads of the listed tables,
 * and invalidate for every write.
 */
export function withCache<Module extends { createConnection: unknown; createPool: unknown }>(
  mysql2: Module,
  tiercel: Tiercel,
  options: QueryCacheOptions,
): Module & QueryCacheControls & FeedControls {
  const driver = checkModule(mysql2, 'mysql2', OLDEST, [
    ['authPlugins'],
    ['PromisePool', 'setMaxParserCache'],
  ])
  const shared = share(tiercel, options)
  const makers = MAKERS.flatMap((name) => {
    const make = driver[name]
    if (typeof make !== 'function') return []
    // A proxy of a class keeps `instanceof` true.
    const adopting = new Proxy(make, {
      apply: (target, self, args) => adopt(Reflect.apply(target, self, args), shared),
      construct: (target, args, subclass) => adopt(Reflect.construct(target, args, subclass), shared),
    })
    return [[name, adopting] as const]
  })
  const feed: FeedControls['feed'] = async (connection) => {
    checkFeed(connection, shared.listing)
    const own = unwrap(await driver.createConnection(connection)) as DriverConnection
    // The query that is under way gets the error too.
    own.on('error', () => {})
    return feedOptions(connection, new Mysql2Wire(own), shared.listing).finally(() => own.end(() => {}))
  }
  return withExports(mysql2, { ...Object.fromEntries(makers), ...shared.cache.controls, feed })
}

/** The promise API wraps the objects of the callback API. */
function unwrap(made: object): object {
  const { connection, pool, poolCluster } = made as Record<string, object | undefined>
  return connection ?? pool ?? poolCluster ?? made
}

function adopt(made: object, shared: Shared): object {
  if ('then' in made) return (made as PromiseLike<object>).then((each) => adopt(each, shared))
  const inner = unwrap(made)
  if ('addCommand' in inner) adoptConnection(inner as DriverConnection, shared)
  else if ('_allConnections' in inner) adoptPool(inner as DriverPool, shared)
  else if ('_getConnection' in inner) adoptCluster(inner as DriverCluster, shared)
  else
    throw new TypeError(
      `${WHERE}: this release of mysql2 is not supported; install mysql2 ${OLDEST} or later`,
    )
  return made
}
