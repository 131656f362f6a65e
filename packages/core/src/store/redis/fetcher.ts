import type { Serial } from '@tiercel/invalidation/internal'
import type { Connection } from '../../client/connection.js'
import { InterruptedError } from '../../client/held-up.js'
import { realClock } from '../../runtime/clock.js'
import type { StoreOptions } from '../store.js'
import type { RedisAccess } from './access.js'
import type { Opening } from './roll/roll.js'
import { surveyScript, type Withheld } from './scripts/large.js'
import { readScript } from './scripts/read.js'

/*
 * Some services answer a plain read from a replica, and a proxy may hide a failover. So wherever a command may name
 * keys of any slot, a read brings the bus's serial with it, which shows the invalidations that its server has.
 */

export type Fetched = Buffer | Withheld | null

/** A plain `MGET` costs Redis least. A script always reaches the primary, and a survey also leaves out large values. */
export type Method = 'mget' | 'script' | 'survey'

/** For how long scripts do the reading after an `MGET` whose serial was behind, or could not be compared. */
const DISTRUST_FOR = { behind: 10_000, unknown: 100 }

/** Reads come in runs with the same serial, and its series is slow to parse. */
let latest = { text: '', series: Number.NaN, count: 0 }

function compareSerial(stored: unknown, known: Serial): 'current' | 'behind' | 'unknown' {
  const text = String(stored)
  if (text !== latest.text) {
    const [series, count] = text.split(' ')
    latest = { text, series: Number(series), count: Number(count) }
  }
  if (latest.series !== known.series) return 'unknown'
  return latest.count < known.count ? 'behind' : 'current'
}

/** Has a request repeated if its primary lacked invalidations that were `known` when it was sent. */
export function checkSerial({ bus }: RedisAccess, stored: unknown, known: Serial): void {
  if (compareSerial(stored, known) !== 'behind') return
  // The heartbeat finds the same, and has the server emptied.
  bus.beat()
  throw new InterruptedError('Redis has lost invalidations')
}

/** Has a request repeated if a roll call has begun since it was sent under `opening`. */
export function checkOpening({ rolls }: RedisAccess, connection: Connection, opening: Opening): void {
  if (rolls.openingOn(connection) !== opening) throw new InterruptedError('Redis may have changed servers')
}

/** Gets one cache's records, from a server that has every invalidation that this instance knows of. */
export class Fetcher {
  #distrustedUntil = 0

  constructor(
    private readonly redis: RedisAccess,
    private readonly options: StoreOptions,
  ) {}

  get method(): Method {
    const { router } = this.redis
    // The nodes of a real Cluster are the primaries themselves. One that stands alone may be a proxy.
    if (router.isCluster && router.primaries.length > 1) return 'mget'
    // A strong read must also see the invalidations that its instance does not know of.
    if (router.isSharded || this.options.settings.strong > 0) return 'script'
    return this.#distrustedUntil === 0 || realClock.now() >= this.#distrustedUntil ? 'mget' : 'script'
  }

  /** Gives `undefined` if a replica may have answered. `method` has then changed. */
  async fetch(connection: Connection, keys: string[], method: Method): Promise<Fetched[] | undefined> {
    const { serial, serialKey } = this.redis.stamps.home
    const hasSerial = !this.redis.router.isSharded
    const all = hasSerial ? [serialKey, ...keys] : keys
    const records = await (method === 'mget'
      ? connection.callBinary<Fetched[]>('mget', all)
      : connection.run<Fetched[]>(
          method === 'script' ? readScript : surveyScript,
          all,
          [this.options.variant],
          null,
        ))
    if (!hasSerial) return records
    const stored = records.shift()
    if (method !== 'mget') checkSerial(this.redis, stored, serial)
    const state = method === 'mget' ? compareSerial(stored, serial) : 'current'
    if (state === 'current') return records
    this.#distrustedUntil = realClock.now() + DISTRUST_FOR[state]
    return undefined
  }
}
