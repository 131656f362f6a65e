import type { Position } from '@tiercel/invalidation'
import { cacheTag } from '../keys/tags.js'
import { ignore } from '../report/reporter.js'
import type { Clock } from '../time/clock.js'
import type { Standing } from './judge.js'
import { syncScript } from './scripts/sync.js'
import { listSettings } from './settings.js'
import type { Stamps } from './stamps.js'
import type { Member, Terms } from './tier.js'

/** Reading it renews the cache's tag in Redis, and shows a clear whose message went astray. */
const SYNC_AT_LEAST_EVERY = 20_000
const NEVER = Number.NEGATIVE_INFINITY

/** Where one cache stands. A sync reads that from Redis, and the bus then keeps it current. */
export class View implements Standing {
  epoch: number
  cleared = 0
  /** When the latest sync was sent. */
  syncedAt = NEVER
  /** When the cache's settings were first known to be recorded. */
  recordedAt = Number.POSITIVE_INFINITY
  readonly member: Member
  readonly terms: Terms
  readonly settingsKey: string
  readonly #stamps: Stamps
  readonly #clock: Clock
  readonly #declared: string[]
  readonly #recorded: () => void
  #syncing: Promise<void> | undefined

  constructor(stamps: Stamps, member: Member, terms: Terms, recorded: () => void) {
    this.epoch = stamps.epoch
    this.member = member
    this.terms = terms
    this.settingsKey = stamps.home.keyspace.home('settings', terms.cache)
    this.#stamps = stamps
    this.#clock = stamps.home.router.environment.clock
    this.#declared = listSettings(terms.settings)
    this.#recorded = recorded
  }

  /** Whether it is recent enough to judge what a read that left at `sentAt` has brought. */
  serves(now: number, sentAt: number): boolean {
    if (this.syncedAt === NEVER) return false
    return (
      this.syncedAt >= sentAt || now - Math.max(this.syncedAt, this.#stamps.heardAt) < this.terms.maxStaleness
    )
  }

  /** Starts a sync if one will soon be needed, so that it travels beside a read. */
  prepare(now: number): void {
    const age = now - Math.max(this.syncedAt, this.#stamps.heardAt)
    if (age >= this.terms.maxStaleness / 2 || now - this.syncedAt >= SYNC_AT_LEAST_EVERY) this.sync()
  }

  /** Resolves once `serves` holds; rejects if Redis is away. */
  async catchUp(sentAt: number): Promise<void> {
    while (!this.serves(this.#clock.now(), sentAt)) await this.sync()
  }

  /** Redis may evict the settings, so those who declare any record them again and again. */
  record(): void {
    if (this.#declared.length > 0) this.sync()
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
    if (epoch !== this.epoch || tick <= this.cleared) return
    this.cleared = tick
    this.member.dropAll(cause)
  }

  forget(): void {
    if (this.epoch !== this.#stamps.epoch) this.cleared = 0
    this.epoch = this.#stamps.epoch
    this.syncedAt = NEVER
    this.member.gap()
  }

  async #sync(): Promise<void> {
    const stamps = this.#stamps
    const tag = cacheTag(this.terms.cache)
    const keys = [stamps.home.keyspace.home('tag', tag), this.settingsKey]
    const { gaps } = stamps
    const sentAt = this.#clock.now()
    const args = [tag, stamps.tagsMessage([tag]), ...this.#declared]
    const reply = await stamps.home.run<[number]>(syncScript, keys, args)
    // A clear between this sync and a new subscription would be in neither.
    if (gaps !== stamps.gaps) return
    stamps.observe(reply)
    const [cleared] = reply.rest
    if (cleared > this.cleared) {
      this.cleared = cleared
      this.member.gap()
    }
    this.syncedAt = sentAt
    if (this.recordedAt !== Number.POSITIVE_INFINITY) return
    this.recordedAt = this.#clock.now()
    this.#recorded()
  }
}
