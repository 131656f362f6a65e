import { setTimeout as sleep } from 'node:timers/promises'
import type { Cache, PlainPolicy, Tiercel } from 'tiercel'
import type { Hits, Versions } from './history.js'
import { MAX_STALENESS } from './members.js'
import type { Random } from './random.js'

/** A card is built from a row, a list from two cards, and a page from two lists. Each has its first row's name as its key. */
const LEVELS = ['cards', 'lists', 'pages'] as const

export type DerivedCache = Cache<string, Versions, Versions>

/** A `maxSize` of 0 sends every read to Redis, whose entries a local tier would mostly hide. */
type Tiers = Pick<PlainPolicy, 'consistency' | 'maxSize'>

/** The entity caches under a set of derived ones. */
export interface Entities {
  read(row: string): Promise<number>
  /** The row after this one in its cache. */
  next(row: string): string
  /** A row of another cache, which the page of this row shows too. */
  aside(row: string): string
}

const join = (parts: readonly (Versions | undefined)[]): Versions => parts.flatMap((part) => part ?? [])

function define(
  tiercel: Tiercel,
  level: (typeof LEVELS)[number],
  tiers: Tiers,
  loaders?: { loader: (row: string) => Promise<Versions> } | { batchLoader: BatchBuilder },
): DerivedCache {
  return tiercel.cache(tiers.consistency === 'strong' ? `strong-${level}` : level, {
    ...tiers,
    maxStaleness: MAX_STALENESS,
    expireAfterWrite: '1h',
    ...loaders,
  })
}

type BatchBuilder = (rows: string[]) => Promise<Map<string, Versions>>

/** One way to read a derived cache. */
export interface DerivedReader {
  readonly cache: DerivedCache
  read(row: string): Promise<Versions | undefined>
}

/** Three levels of caches with no tags and no word of their dependencies, each with another kind of loader. */
export function defineDerived(
  tiercel: Tiercel,
  tiers: Tiers,
  entities: Entities,
  random: Random,
): DerivedReader[] {
  const { next, aside } = entities
  const versionsOf = async (row: string): Promise<Versions> => [[row, await entities.read(row)]]

  /** A write may come between a loader's reads and its end. */
  async function render(parts: readonly (Versions | undefined)[]): Promise<Versions> {
    if (random.chance(0.3)) await sleep(random.between(0, 15))
    return join(parts)
  }

  const cards = define(tiercel, 'cards', tiers, {
    loader: async (row) => render([await versionsOf(row)]),
  })
  const lists = define(tiercel, 'lists', tiers, {
    async batchLoader(rows) {
      const built = await Promise.all(rows.map((row) => cards.getMany([row, next(row)]).then(render)))
      return new Map(rows.map((row, n) => [row, built[n] as Versions]))
    },
  })
  const pages = define(tiercel, 'pages', tiers)
  const loader = async (row: string): Promise<Versions> =>
    render([await lists.get(row), ...(await Promise.all([lists.get(next(row)), versionsOf(aside(row))]))])

  return [cards, lists, pages].map((cache) => {
    const options = cache === pages ? { loader } : undefined
    const readTwo = async (row: string): Promise<Versions> =>
      join(await cache.getMany([row, next(row)], options))
    return { cache, read: (row) => (random.chance(0.2) ? readTwo(row) : cache.get(row, options)) }
  })
}

/** The lists and pages of an instance that knows nothing of what they are built from, and so cannot load them. */
export function defineOuter(tiercel: Tiercel, consistency: Tiers['consistency']): DerivedReader[] {
  return LEVELS.slice(1).map((level) => {
    const cache = define(tiercel, level, { consistency, maxSize: level === 'lists' ? 0 : undefined })
    return { cache, read: (row) => cache.getIfPresent(row) }
  })
}

/** Since the last call. */
export function takeHits(cache: DerivedCache): Pick<Hits, 'cache' | 'local' | 'redis'> {
  const { localHits, redisHits } = cache.stats()
  cache.resetStats()
  return { cache: cache.name, local: localHits, redis: redisHits }
}
