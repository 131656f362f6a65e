import { AsyncResource } from 'node:async_hooks'
import type { Shared } from '../mysql/connection.js'
import { adoptConnection, handovers } from './connection.js'
import {
  type DriverCluster,
  type DriverConnection,
  type DriverPool,
  innerOf,
  type PublicConnection,
} from './internals.js'

export function adoptPool(pool: DriverPool, shared: Shared): DriverPool {
  const adopt = (connection: DriverConnection | PublicConnection): void =>
    void adoptConnection('addCommand' in connection ? connection : innerOf(connection), shared)
  const { removeAllListeners } = pool
  // The pool has bound its `emit` already, so only a listener sees a connection before its borrower does.
  const listen = (): DriverPool => {
    for (const event of ['acquire', 'connection'])
      pool.removeListener(event, adopt).prependListener(event, adopt)
    return pool
  }
  pool.removeAllListeners = (...args) => removeAllListeners.apply(pool, args) && listen()
  for (const name of ['query', 'execute', 'batch'] as const) {
    const method = pool[name]
    pool[name] = (sql, values) => {
      const options =
        typeof sql === 'object' && sql !== null
          ? { ...sql, sql: Object(sql).sql, values: Object(sql).values }
          : { sql }
      // The pool calls back in the context of whoever released the connection, whose loader would get our dependencies.
      const context = new AsyncResource('tiercel')
      handovers.set(options, (_connection, run) => context.runInAsyncScope(run))
      return method.call(pool, options, values)
    }
  }
  return listen()
}

export function adoptCluster(cluster: DriverCluster, shared: Shared): DriverCluster {
  const { _createPool } = cluster
  cluster._createPool = (options) => adoptPool(_createPool.call(cluster, options), shared)
  return cluster
}
