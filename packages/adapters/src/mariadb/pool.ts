import { AsyncResource } from 'node:async_hooks'
import type { MysqlPlanned, Shared } from '../mysql/connection.js'
import { PoolReads } from '../mysql/pool.js'
import type { RawResult } from '../mysql/result.js'
import { callOf, copyArguments, type Kind } from './call.js'
import { adoptConnection, type CachingConnection, type Handover, handovers } from './connection.js'
import {
  type DriverCluster,
  type DriverConnection,
  type DriverPool,
  innerOf,
  type Param,
  type PublicConnection,
} from './internals.js'

const KINDS = { query: 'query', execute: 'prepareExecute', batch: 'batch' } as const satisfies Record<
  string,
  Kind
>

export function adoptPool(pool: DriverPool, shared: Shared): DriverPool {
  const reads = new PoolReads<CachingConnection>(shared)
  const listeners = {
    connection: (made: DriverConnection | PublicConnection) =>
      adoptConnection('addCommand' in made ? made : innerOf(made), shared),
    acquire: (driver: DriverConnection) => reads.follow(adoptConnection(driver, shared), true),
    release: (driver: DriverConnection) => reads.follow(adoptConnection(driver, shared), false),
  }
  // The pool has bound its `emit` already, so only a listener sees a connection before its borrower does.
  const listen = (): DriverPool => {
    for (const [event, listener] of Object.entries(listeners))
      pool.removeListener(event, listener).prependListener(event, listener)
    return pool
  }
  const { removeAllListeners } = pool
  pool.removeAllListeners = (...args) => removeAllListeners.apply(pool, args) && listen()

  for (const name of ['query', 'execute', 'batch'] as const) {
    const [method, kind] = [pool[name], KINDS[name]]
    const borrow = ({ sql, values, opts }: Param, handover: Handover): Promise<unknown> => {
      const options = { ...opts, sql, values: undefined }
      handovers.set(options, handover)
      return method.call(pool, options, values)
    }
    pool[name] = async (first, values) => {
      const opts: Param | undefined = typeof first === 'object' && first !== null ? first : undefined
      const given = { sql: opts ? opts.sql : (first as string), values: opts?.values || values, opts }
      // With one connection, statements run in the order in which they were given.
      const isWanted = !pool.closed && pool.totalConnections() > 1
      // An application that hooks the lending of a connection may choose its tenant there.
      const member = isWanted && pool.listenerCount('acquire') === 1 ? reads.memberFor(given) : undefined
      if (member !== undefined) {
        const call = copyArguments(kind, given)
        const fetch = async (planned: MysqlPlanned): Promise<RawResult | undefined> => {
          if (pool.closed || pool.idleConnections() === 0) return undefined
          const load: Handover = ({ connection, wire }, _run, resolve, reject) =>
            void connection.fetchFor(planned, callOf(wire, call)).then(resolve, reject)
          return (await borrow(given, load)) as RawResult | undefined
        }
        const read = await reads.answer(member, callOf(member.wire, call), fetch)
        if (read !== undefined) return new Promise(read.answer)
      }
      // The pool calls back in the context of whoever released the connection, whose loader would get our dependencies.
      const context = new AsyncResource('tiercel')
      return borrow(given, (_connection, run) => context.runInAsyncScope(run))
    }
  }
  return listen()
}

export function adoptCluster(cluster: DriverCluster, shared: Shared): DriverCluster {
  const { _createPool } = cluster
  cluster._createPool = (options) => adoptPool(_createPool.call(cluster, options), shared)
  return cluster
}
