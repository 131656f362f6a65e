import type { AnyPolicy } from 'tiercel'
import { checkOptions } from '../options.js'

const POLICY = {
  ...{
    expireAfterWrite: undefined,
    jitter: undefined,
    localExpireAfterWrite: undefined,
    expireAfterAccess: undefined,
  },
  ...{
    maxSize: undefined,
    maxWeight: undefined,
    eviction: undefined,
    compressAbove: undefined,
    shards: undefined,
  },
  ...{ maxStaleness: undefined, consistency: undefined, doubleDelete: undefined },
  ...{ staleIfError: undefined, softTimeout: undefined, refreshAfterWrite: undefined },
} satisfies { [Name in keyof AnyPolicy]: undefined }

/** How the results of one table's queries are cached. */
export type TablePolicy = Omit<Pick<AnyPolicy, keyof typeof POLICY>, 'expireAfterWrite'> & {
  /** Default: `'5m'`. */
  readonly expireAfterWrite?: AnyPolicy['localExpireAfterWrite']
}

export interface QueryCacheOptions {
  /** The tables and views to cache, as `products` or `shop.products`. A service that only writes lists none. */
  readonly tables: Readonly<Record<string, TablePolicy>>
  /** Each table has a cache named `NAME:TABLE`. Default: `'sql'`. */
  readonly name?: string | undefined
  /** A larger result is not stored. Default: 1 MiB. */
  readonly maxBytes?: number | undefined
}

export const WHERE = 'withCache'

export function checkQueryCacheOptions(tiercel: unknown, options: QueryCacheOptions): void {
  if (typeof Object(tiercel).invalidateAfter !== 'function')
    throw new TypeError(`${WHERE}: its second argument is the instance, as createTiercel() returns it`)
  if (!isRecord(options) || !isRecord(options.tables))
    throw new TypeError(
      `${WHERE}: tables must be an object of policies, such as { tables: { products: {} } }`,
    )
  checkOptions(WHERE, options, { tables: 'object', name: 'string', maxBytes: 'number' })
  if (options.maxBytes !== undefined && !(options.maxBytes > 0))
    throw new TypeError(`${WHERE}: maxBytes must be a positive number; got ${options.maxBytes}`)
  for (const [table, policy] of Object.entries(options.tables)) {
    const where = `${WHERE}: table ${JSON.stringify(table)}`
    if (!isRecord(policy))
      throw new TypeError(`${where}: its policy must be an object; {} gives the defaults`)
    checkOptions(where, policy, POLICY)
    if (typeof policy.expireAfterWrite === 'function')
      throw new TypeError(`${where}: expireAfterWrite must be a duration such as "5m"`)
  }
}

function isRecord(value: unknown): boolean {
  return typeof value === 'object' && value !== null && !Array.isArray(value)
}
