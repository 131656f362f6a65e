import type { Extension, FeedStats, OwnCache, Transaction } from '@tiercel/invalidation'
import { type FeedRedis, REDIS } from '@tiercel/invalidation/internal'
import { RedisUnavailableError } from '../api/errors.js'
import type { Logger } from '../api/events.js'
import { dial } from '../client/dial.js'
import { Caller } from '../dependencies/caller.js'
import { SourceTransaction } from '../dependencies/transaction.js'
import { Locks } from '../features/lock/locks.js'
import { show } from '../runtime/options.js'
import { ignore, type Reporter } from '../runtime/reporter.js'
import { outside, withTimeout } from '../runtime/timers.js'
import type { RedisAccess } from '../store/redis/access.js'
import type { Outbox } from '../write/outbox.js'
import type { Caches } from './caches.js'

const DIAL_WITHIN = 10_000

/** The feeds and adapters that run on an instance, and what they use of it. */
export class Extensions implements Extension {
  readonly logger: Logger
  readonly cache: Extension['cache']
  readonly invalidateAll: Extension['invalidateAll']
  readonly report: Extension['report']
  readonly lead: Extension['lead']
  readonly #redis: RedisAccess | undefined
  readonly #stops = new Set<() => Promise<unknown>>()
  readonly #feeds = new Map<string, () => FeedStats>()

  constructor(
    redis: RedisAccess | undefined,
    reporter: Reporter,
    private readonly caches: Caches,
    outbox: Outbox,
    closing: AbortSignal,
  ) {
    // A second leader repeats invalidations, which does no harm.
    const locks = new Locks(redis, { kind: 'lock', mayBeEvicted: true }, closing)
    this.lead = (name, work, options) => locks.run(`lock ${show(name)}`, name, work, options)
    this.logger = reporter.logger
    this.cache = (name) => caches.find(name)
    this.invalidateAll = () => outbox.invalidateAll()
    this.report = (summary, cause) => reporter.error(summary, cause)
    this.#redis = redis
  }

  get [REDIS](): FeedRedis {
    if (this.#redis === undefined)
      throw new TypeError('a feed needs Redis, and the instance was made with redis: false')
    const { router, keyspace } = this.#redis
    return {
      key: (name) => keyspace.apart('feed', name),
      command: async (name, key, args) => router.send(key, (connection) => connection.call(name, args)),
      async connect(key) {
        const attempt = new AbortController()
        const dialling = dial((await router.locate(key)).options, attempt.signal, ignore)
        const late = (): Error =>
          attempt.abort() ?? new RedisUnavailableError('no answer to a new connection')
        return withTimeout(dialling, DIAL_WITHIN, late, { unref: true })
      },
    }
  }

  get hasCaller(): boolean {
    return Caller.current() !== undefined
  }

  transaction(): Transaction {
    return new SourceTransaction()
  }

  ownCache(name: string, expireAfterWrite: number): OwnCache {
    const policy = { expireAfterWrite, maxConcurrentLoads: Number.POSITIVE_INFINITY }
    const cache = outside(() => this.caches.openOwn(name, policy))
    return {
      peek: (key) => outside(() => cache.peek(key) as string | undefined),
      get: (key, loader, tags) =>
        outside(() => cache.get(key, { loader, tags }) as Promise<string | undefined>),
    }
  }

  onClose(stop: () => Promise<unknown>): () => void {
    this.#stops.add(stop)
    return () => this.#stops.delete(stop)
  }

  registerFeed(name: string, stats: () => FeedStats): () => void {
    if (this.#feeds.has(name))
      throw new TypeError(`feed ${show(name)} already runs on this instance; give this one another name`)
    this.#feeds.set(name, stats)
    return () => this.#feeds.get(name) === stats && this.#feeds.delete(name)
  }

  stats(): Record<string, FeedStats> {
    return Object.fromEntries(Array.from(this.#feeds, ([name, stats]) => [name, stats()]))
  }

  /** Names the first feed that is stalled, and says why. */
  get problem(): string | undefined {
    for (const [name, stats] of this.#feeds) {
      const { stalled } = stats()
      if (stalled !== undefined) return `feed ${show(name)} is stalled: ${stalled}`
    }
    return undefined
  }

  /** `undefined` if nothing has to be stopped. */
  stop(): Promise<unknown> | undefined {
    return this.#stops.size === 0
      ? undefined
      : Promise.allSettled(Array.from(this.#stops, async (stop) => stop()))
  }
}
