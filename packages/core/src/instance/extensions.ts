import type { Extension, FeedStats } from '@tiercel/invalidation'
import type { Redis } from 'ioredis'
import { dial } from '../redis/dial.js'
import type { Link } from '../remote/link.js'
import type { Logger, Reporter } from '../report/reporter.js'

const CONNECT_WITHIN = 10_000

/** The feeds that run on an instance, and what they use of it. */
export class Extensions implements Extension {
  readonly logger: Logger
  readonly cache: Extension['cache']
  readonly invalidateAll: Extension['invalidateAll']
  readonly #link: Link | undefined
  readonly #reporter: Reporter
  readonly #stops = new Set<() => Promise<unknown>>()
  readonly #feeds = new Map<string, () => FeedStats>()

  constructor(
    link: Link | undefined,
    reporter: Reporter,
    caches: Pick<Extension, 'cache' | 'invalidateAll'>,
  ) {
    this.cache = caches.cache
    this.invalidateAll = caches.invalidateAll
    this.logger = reporter.logger
    this.#link = link
    this.#reporter = reporter
  }

  key(name: string): string {
    return this.#required().keyspace.apart('feed', name)
  }

  async command(name: string, key: string, args: (string | number)[]): Promise<unknown> {
    return this.#required().router.send(key, (connection) => connection.call(name, args))
  }

  async connect(key: string): Promise<Redis> {
    const { options } = await this.#required().router.locate(key)
    const attempt = new AbortController()
    const limit = setTimeout(() => attempt.abort(), CONNECT_WITHIN).unref()
    return dial(options, attempt.signal, () => {}).finally(() => clearTimeout(limit))
  }

  report(summary: string, cause: unknown): void {
    this.#reporter.error(summary, cause)
  }

  onClose(stop: () => Promise<unknown>): () => void {
    this.#stops.add(stop)
    return () => this.#stops.delete(stop)
  }

  registerFeed(name: string, stats: () => FeedStats): () => void {
    if (this.#feeds.has(name)) {
      throw new TypeError(
        `feed ${JSON.stringify(name)} already runs on this instance; give this one another name`,
      )
    }
    this.#feeds.set(name, stats)
    return () => this.#feeds.get(name) === stats && this.#feeds.delete(name)
  }

  stats(): Record<string, FeedStats> {
    return Object.fromEntries(Array.from(this.#feeds, ([name, stats]) => [name, stats()]))
  }

  /** `undefined` if nothing has to be stopped. */
  stop(): Promise<unknown> | undefined {
    return this.#stops.size === 0
      ? undefined
      : Promise.allSettled(Array.from(this.#stops, async (stop) => stop()))
  }

  #required(): Link {
    if (this.#link === undefined)
      throw new TypeError('a feed needs Redis, and the instance was made with redis: false')
    return this.#link
  }
}
