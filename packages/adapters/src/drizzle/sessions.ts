import type { WithCacheConfig } from 'drizzle-orm/cache/core/types'
import { bareName, mayWrite } from '../queries/sql.js'
import { ALL_TABLES, type TableCache } from './table-cache.js'

/* The parts of Drizzle that its `Cache` interface leaves out: the end of a write, and transactions. */

interface Prepared {
  readonly queryMetadata?: { readonly type: string; readonly tables: string[] }
  readonly cacheConfig?: WithCacheConfig
  queryWithCache(sql: string, params: unknown[], run: () => Promise<unknown>): Promise<unknown>
}

interface Transactional {
  transaction(work: (tx: Database) => Promise<unknown>, ...rest: unknown[]): Promise<unknown>
}

export interface Database extends Transactional {
  readonly session: { cache: unknown; prepareQuery(...args: unknown[]): Prepared }
}

export interface Hooks {
  readonly cache: TableCache
  cascades(tables: readonly string[]): string[]
  /** The part of a driver's result that Drizzle reads, as plain data. */
  plain(result: unknown): unknown
}

/** For each session, the tables written by each transaction that is open on it. A lone connection has one session for all. */
const transactions = new WeakMap<object, Set<Set<string>>>()

export function hookDatabase(db: Database, hooks: Hooks): void {
  hookSession(db, hooks)
  const begin = db.transaction.bind(db)
  db.transaction = async (work, ...rest) => {
    const written = new Set<string>()
    const joined: Set<Set<string>>[] = []
    const enter = (tx: Database): Database => {
      joined.push(hookSession(tx, hooks).add(written))
      // Some drivers give a savepoint a session of its own.
      const nest = tx.transaction.bind(tx)
      tx.transaction = (inner, ...more) => nest((nested) => inner(enter(nested)), ...more)
      return tx
    }
    try {
      return await begin((tx) => work(enter(tx)), ...rest)
    } finally {
      for (const open of joined) open.delete(written)
      await hooks.cache.onMutate({ tables: [...written] })
    }
  }
}

function hookSession({ session }: Database, { cache, cascades, plain }: Hooks): Set<Set<string>> {
  const known = transactions.get(session)
  if (known !== undefined) return known
  const open = new Set<Set<string>>()
  transactions.set(session, open)
  const prepare = session.prepareQuery.bind(session)
  session.cache = cache
  session.prepareQuery = (...args) => {
    const prepared = prepare(...args)
    const { queryMetadata: metadata, cacheConfig } = prepared
    const direct = prepared.queryWithCache.bind(Object.create(prepared, { cache: { value: undefined } }))
    prepared.queryWithCache = async (sql, params, run) => {
      const isBuilt =
        metadata !== undefined &&
        metadata.type !== 'select' &&
        metadata.tables.length > 0 &&
        !/^\s*with\b/i.test(sql)
      if (isBuilt || mayWrite(sql)) {
        const names = isBuilt ? metadata.tables.map(bareName) : [ALL_TABLES]
        const tables = metadata?.type === 'insert' && !/\bupdate\b/i.test(sql) ? names : cascades(names)
        // Even a write that fails may have committed.
        return direct(sql, params, run).finally(() => {
          for (const written of open) for (const table of tables) written.add(table)
          return open.size > 0 ? undefined : cache.onMutate({ tables })
        })
      }
      if (metadata?.type !== 'select' || !cacheConfig?.enable || open.size > 0)
        return direct(sql, params, run)
      return cache.select(sql, params, metadata.tables, cacheConfig, async ({ skipCache }) => {
        const result = await direct(sql, params, run)
        // On a lone connection, a transaction may have begun since the query was asked for.
        if (open.size > 0) skipCache()
        return plain(result)
      })
    }
    return prepared
  }
  return open
}
