import { hash } from 'node:crypto'
import { type Cache, type LoadContext, OverloadError, type Tiercel } from 'tiercel'
import { EVERYTHING, type Read } from './dialect.js'
import type { QueryCacheOptions } from './options.js'
import { unlessSlow } from './patience.js'

const MOST_BYTES = 1024 * 1024
const MOST_RETRIES = 3
/** Stored in place of a result that is too large, so that what is built from that still follows its rows. */
const TOO_LARGE = false

export interface Lookup<V, R> {
  readonly read: Read<V, R>
  readonly values: V
  /** All that decides the result. */
  readonly key: string
  /** For how long it may wait for another's query, if less than `loadTimeout`. */
  readonly patience: number | undefined
  /** Asks the database, or gives `undefined` if it cannot at present. A refresh calls it after `answer` has resolved. */
  fetch(): Promise<R | undefined>
}

export interface Answer<R> {
  /** Without one, the caller asks the database itself. */
  readonly result: R | undefined
  /** `true` for a hit, or the reason why there could be none. */
  readonly outcome: boolean | string
}

interface Choice {
  readonly caches: readonly Cache<string, unknown, unknown>[]
  readonly strictest: Cache<string, unknown, unknown>
  readonly expireAfterWrite: number | undefined
}

const MODES = { normal: 0, shadow: 1, bypass: 2 }

/** The caches of the listed tables. */
export class Tables<V, R> {
  readonly isAnyStrong: boolean
  readonly #caches = new Map<string, Cache<string, unknown, unknown>>()
  readonly #maxBytes: number

  constructor(
    tiercel: Tiercel,
    { tables, name = 'sql', maxBytes = MOST_BYTES }: QueryCacheOptions,
    private readonly sizeOf: (result: R) => number,
  ) {
    // The driver's pool already limits these queries, and a replay never changes a stored result.
    const own = {
      maxConcurrentLoads: Number.POSITIVE_INFINITY,
      values: 'shared',
    } as const
    for (const [table, policy] of Object.entries(tables))
      this.#caches.set(
        table,
        tiercel.cache<string, unknown, 'shared'>(`${name}:${table}`, { ...policy, ...own }),
      )
    this.isAnyStrong = [...this.#caches.values()].some(({ policy }) => policy.consistency === 'strong')
    this.#maxBytes = maxBytes
  }

  /** Rejects only with the error of the lookup's own query, or if that was shed. */
  async answer({ read, values, key, patience, fetch }: Lookup<V, R>): Promise<Answer<R>> {
    const { caches, strictest, expireAfterWrite } = this.#choose(read)
    // A table that is turned off is so in its joins too.
    const cache = caches.reduce(
      (one, other) => (MODES[other.mode] > MODES[one.mode] ? other : one),
      strictest,
    )
    let own: Promise<R | undefined> | undefined
    let outcome: Answer<R>['outcome'] = false
    const loader = async (
      _key: string,
      { tag, skipCache }: LoadContext,
    ): Promise<R | typeof TOO_LARGE | undefined> => {
      own = fetch()
      const result = await own
      if (result === undefined) return void skipCache()
      tag(EVERYTHING, ...read.tags(values, result))
      return this.sizeOf(result) > this.#maxBytes ? TOO_LARGE : result
    }
    const id = hash('sha256', key, 'base64url')
    const get = async (tries: number): ReturnType<typeof cache.getEntry> => {
      const entry = await cache.getEntry(id, { loader, expireAfterWrite })
      // The load that it joined had no connection to ask on.
      return entry === undefined && own === undefined && tries < MOST_RETRIES ? get(tries + 1) : entry
    }
    try {
      const entry = await (patience ? unlessSlow(get(0), patience, () => own !== undefined) : get(0))
      if (entry?.value === TOO_LARGE) outcome = 'its result is larger than maxBytes'
      else if (
        entry !== undefined &&
        entry.tier !== 'fallback' &&
        (entry.tier !== 'source' || own === undefined)
      )
        return { result: entry.value as R, outcome: true }
    } catch (error) {
      if (error instanceof OverloadError) throw error
      // An error of the database may quote a value.
      outcome = own === undefined && error instanceof TypeError ? error.message : false
    }
    return { result: await own, outcome }
  }

  readonly #chosen = new WeakMap<Read<V, R>, Choice>()

  /** A result from several tables goes in the strictest one's cache, with the shortest life. */
  #choose(read: Read<V, R>): Choice {
    const known = this.#chosen.get(read)
    if (known !== undefined) return known
    const caches = read.tables.flatMap((table) => this.#caches.get(table) ?? [])
    const strictest = caches.reduce((one, other) => (isStricter(other, one) ? other : one))
    const lives = caches
      .map(({ policy }) => policy.expireAfterWrite)
      .filter((life) => typeof life === 'number')
    const life = Math.min(...lives)
    const chosen = {
      caches,
      strictest,
      expireAfterWrite: lives.length > 0 && life !== strictest.policy.expireAfterWrite ? life : undefined,
    }
    this.#chosen.set(read, chosen)
    return chosen
  }
}

function isStricter(
  { policy: one }: Cache<string, unknown, unknown>,
  { policy: other }: Cache<string, unknown, unknown>,
): boolean {
  const order =
    Number(one.consistency === 'strong') - Number(other.consistency === 'strong') ||
    other.maxStaleness - one.maxStaleness ||
    one.doubleDelete - other.doubleDelete ||
    (other.staleIfError ?? 0) - (one.staleIfError ?? 0)
  return order > 0
}
