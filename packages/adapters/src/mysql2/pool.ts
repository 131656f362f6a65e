import { AsyncResource } from 'node:async_hooks'
import type { Shared } from '../mysql/connection.js'
import { adoptConnection } from './connection.js'
import type { DriverCluster, DriverConnection, DriverPool } from './internals.js'

const adopted = new WeakSet<DriverPool>()

export function adoptPool(pool: DriverPool, shared: Shared): void {
  if (adopted.has(pool)) return
  adopted.add(pool)
  const { emit, getConnection } = pool
  // Applications remove the pool's listeners, and their own may send statements, so this comes before any.
  pool.emit = (event: string | symbol, ...args: unknown[]): boolean => {
    if (event === 'connection') adoptConnection(args[0] as DriverConnection, shared)
    return emit.call(pool, event, ...args)
  }
  // The pool calls back in the context of whoever released the connection, whose loader would get our dependencies.
  pool.getConnection = (callback) => getConnection.call(pool, AsyncResource.bind(callback))
}

export function adoptCluster(cluster: DriverCluster, shared: Shared): void {
  const { _getConnection } = cluster
  cluster._getConnection = (node, callback) => {
    adoptPool(node.pool, shared)
    _getConnection.call(cluster, node, callback)
  }
}
