import { encodeMessage, type Position } from '@tiercel/invalidation/internal'
import { RedisUnavailableError } from '../../api/errors.js'
import type { Clock } from '../../api/instance.js'
import { cacheTag } from '../../keys/tags.js'
import { ignore } from '../../runtime/reporter.js'
import { exceedsDefaults, listSettings, STRONG_SHARE, strictest } from '../settings.js'
import type { StoreListener, StoreOptions } from '../store.js'
import { MARKER_MS } from '../store.js'
import type { Validity } from './judge.js'
import { TICKS_PER_MS } from './scripts/home.js'
import { syncScript } from './scripts/sync.js'
import type { Stamps } from './stamps.js'

/** Reading it renews the cache's tag in Redis, and shows a clear whose message went astray. */
const SYNC_AT_LEAST_EVERY = 20_000
const NEVER = Number.NEGATIVE_INFINITY
/** A stream of writes with another addressing can void every sync. Reads then go to the source. */
const MOST_SYNCS = 4

type Synced = [
  cleared: number,
  validFrom: number,
  heldUntil: number,
  taggedElsewhere: 0 | 1,
  recorded: string[],
  modes: string,
]

/** Where one cache stands. A sync reads that from Redis, and the bus then keeps it current. */
export class CacheSync implements Validity {
  epoch: number
  validFrom = 0
  /** Whether other instances give this cache's entries tags that this one does not. */
  isTaggedElsewhere = false
  /** Whether any instance declares `writeBehind` for it. */
  isWrittenBehind = false
  /** When the latest sync was sent. */
  syncedAt = NEVER
  /** When the cache's settings were first known to be recorded. */
  recordedAt: number | undefined
  /** Whether its addressing is recorded, as it must be before an entry is read or stored. A mere writer's never is. */
  isReader = false
  readonly settingsKey: string
  /** Whether an instance on its defaults would do too little for this one. */
  readonly concernsOthers: boolean
  readonly #clock: Clock
  #wantsToRead = false
  /** The longest `doubleDelete` in the fleet. */
  #holdOff: number
  #syncing: Promise<void> | undefined
  /** The ticks of the last clear, and of the latest sync. */
  #cleared = 0
  #syncedTick = 0
  /** On the home's clock, the end of the hold-off of writers with another addressing. */
  #othersHold = 0
  #forgotten = 0

  constructor(
    private readonly stamps: Stamps,
    readonly listener: StoreListener,
    readonly options: StoreOptions,
    private readonly recorded: () => void,
  ) {
    this.epoch = stamps.epoch
    this.settingsKey = stamps.home.keyspace.home('settings', options.cache)
    this.#clock = stamps.home.router.environment.clock
    this.#holdOff = options.settings.doubleDelete
    this.concernsOthers = exceedsDefaults(options.settings) || options.settings.tags > 0
  }

  get isSynced(): boolean {
    return this.isReader && this.syncedAt !== NEVER
  }

  /** On our clock, the end of the hold-off that covers every key. */
  get heldUntil(): number {
    return Math.max(
      this.holdOffEnd(this.isTaggedElsewhere ? this.validFrom : this.#cleared),
      this.#othersHold - this.stamps.home.offset,
    )
  }

  /** On our clock, the end of the hold-off of the invalidation with this tick. */
  holdOffEnd(tick: number): number {
    if (this.#holdOff === 0) return NEVER
    // A server's clock that was set back leaves ticks in the future.
    return Math.min(tick / TICKS_PER_MS - this.stamps.home.offset, this.#clock.now()) + this.#holdOff
  }

  /** On our clock, a time by which any marker on the whole cache has lapsed. Each renewal of one is a clear. */
  get markedUntil(): number {
    return this.#cleared / TICKS_PER_MS + MARKER_MS - this.stamps.home.offset
  }

  /** Whether we would know of a clear at or before this tick. */
  knowsUpTo(tick: number): boolean {
    return this.isSynced && tick <= Math.max(this.#syncedTick, this.stamps.heardTick)
  }

  /** Whether it is recent enough to judge what a read that left at `sentAt` has brought. */
  serves(now: number, sentAt: number): boolean {
    if (!this.isSynced) return false
    if (this.syncedAt >= sentAt) return true
    const { maxStaleness, settings } = this.options
    const { heardAt } = this.stamps
    if (settings.strong === 0) return now - Math.max(this.syncedAt, heardAt) < maxStaleness
    // Writers wait only for a reader whose heartbeat has registered it.
    return heardAt >= (this.recordedAt ?? now) && now - heardAt < maxStaleness * STRONG_SHARE
  }

  /** Whether the bus alone shows every invalidation that a read must know of. */
  isHeard(now: number): boolean {
    const { maxStaleness, settings } = this.options
    return settings.strong === 0 && now - this.stamps.heardAt < maxStaleness
  }

  /** What a read that left at `sentAt` has brought is judged by all that was delivered before this time. */
  asOf(now: number, sentAt: number): number {
    // Its tags may be judged by the bus alone.
    return Math.min(sentAt, this.syncedAt, this.isHeard(now) ? this.stamps.heardAt : sentAt)
  }

  /** Starts a sync if one will soon be needed, so that it travels beside a read. */
  prepare(now: number): void {
    const age = now - Math.max(this.syncedAt, this.stamps.heardAt)
    if (age >= this.options.maxStaleness / 2 || now - this.syncedAt >= SYNC_AT_LEAST_EVERY) this.sync()
  }

  /** Resolves once `serves` holds; rejects if Redis is away. */
  async catchUp(sentAt: number): Promise<void> {
    this.#wantsToRead = true
    for (let syncs = 0; !this.serves(this.#clock.now(), sentAt); syncs++) {
      if (syncs === MOST_SYNCS) throw new RedisUnavailableError('the cache is cleared too often to be read')
      await this.sync()
    }
  }

  /** Records the settings, if they concern others and Redis may lack them. */
  declare(): void {
    if (this.concernsOthers && this.syncedAt === NEVER) this.sync()
  }

  sync(): Promise<void> {
    if (this.#syncing === undefined) {
      this.#syncing = this.#sync().finally(() => {
        this.#syncing = undefined
      })
      this.#syncing.catch(ignore)
    }
    return this.#syncing
  }

  /** The cache was cleared at `position`, which the stamps have observed. */
  raise({ epoch, tick }: Position, cause: 'remote' | 'explicit'): void {
    if (epoch !== this.epoch || tick <= this.#cleared) return
    this.#cleared = tick
    this.validFrom = Math.max(this.validFrom, tick)
    this.listener.dropAll(cause)
  }

  forget(): void {
    if (this.epoch !== this.stamps.epoch) this.#cleared = this.validFrom = 0
    this.#forgotten++
    this.epoch = this.stamps.epoch
    this.syncedAt = NEVER
    this.listener.gap()
  }

  async #sync(): Promise<void> {
    const stamps = this.stamps
    const tag = cacheTag(this.options.cache)
    const keys = [stamps.home.keyspace.home('tag', tag), this.settingsKey]
    const forgotten = this.#forgotten
    const sentAt = this.#clock.now()
    const { cache, addressing, settings } = this.options
    const resync = encodeMessage({ kind: 'keys', from: stamps.instance, cache, keys: [], addressing: '' })
    const isReader = this.#wantsToRead
    const declared = isReader || this.concernsOthers ? listSettings(settings) : []
    const needsCopy = this.concernsOthers ? 1 : 0
    const clear = encodeMessage({ kind: 'tags', from: stamps.instance, tags: [tag] })
    const args = [tag, clear, resync, isReader ? addressing : '', needsCopy, ...declared]
    const reply = await stamps.home.run<Synced>(syncScript, keys, args)
    stamps.modes.observe(reply.rest[5])
    // A clear between this sync and a new subscription would be in neither.
    if (forgotten !== this.#forgotten) return
    stamps.observe(reply)
    const [cleared, validFrom, othersHold, taggedElsewhere, recorded] = reply.rest
    if (validFrom > this.validFrom) {
      this.validFrom = validFrom
      this.listener.gap()
    }
    this.#cleared = Math.max(this.#cleared, cleared)
    this.#othersHold = othersHold
    const { doubleDelete, behind } = strictest(settings, recorded)
    this.#holdOff = doubleDelete
    this.isWrittenBehind = behind > 0
    this.isReader = isReader
    this.isTaggedElsewhere = taggedElsewhere === 1
    this.#syncedTick = reply.tick
    this.syncedAt = sentAt
    if (this.recordedAt !== undefined) return
    this.recordedAt = this.#clock.now()
    this.recorded()
  }
}
