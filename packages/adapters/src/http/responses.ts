import { type Cache, type CacheEntry, type GetOptions, OverloadError } from 'tiercel'
import { runningFor } from './context.js'
import type { Exchange, Next, Reply } from './exchange.js'
import { type Entry, HandlerFailure, Handlers, type Read } from './handlers.js'
import { responseKey, variantOf } from './key.js'
import { checkResponseOptions, checkResult, type ResponseCacheOptions } from './options.js'
import { isGone } from './recording.js'
import { hasCredentials, isUnusual } from './sharing.js'
import { isStored, markForwarded, replay, type StoredResponse, suits } from './stored.js'

/*
 * A request offers its own handler as the loader of its key. So the core runs one handler for the fleet, fences its
 * response against invalidations, and sees what it reads. The loader gives those who wait:
 *
 *   a response   which they send, if it suits their request
 *   undefined    if the response is its own client's alone; each runs its own handler
 *   null         if its request is over; they ask again
 *
 * A URL's key holds the first response that was made for it. If that has `Vary`, the other variants are under longer keys.
 */

/** Any cache will do, whatever types it was declared with. */
// biome-ignore lint/suspicious/noExplicitAny: its values are this module's own
export type AnyCache = Cache<any, any, any>

type Life = GetOptions<string>['expireAfterWrite']

const MAX_BYTES = 1024 * 1024
const MOST_READS = 6
/** For a client that has gone, as in nginx's logs. */
const CLIENT_CLOSED: Reply = { status: 499, body: undefined }

/** Answers requests from one cache, for any framework. */
export class Responses<Request> {
  readonly #cache: Cache<string, unknown, unknown>
  readonly #options: ResponseCacheOptions<Request>
  readonly #where: string
  readonly #policy: AnyCache['policy']
  readonly #handlers: Handlers
  readonly #life: Life
  readonly #refreshing = new Map<string, Promise<unknown>>()

  constructor(cache: AnyCache, options: ResponseCacheOptions<Request>) {
    if (typeof cache?.getEntry !== 'function')
      throw new TypeError("responseCache takes a cache, as in responseCache(tiercel.cache('pages'))")
    this.#where = `cache ${JSON.stringify(cache.name)}: responseCache`
    checkResponseOptions(this.#where, options)
    this.#cache = cache
    this.#options = options
    this.#policy = cache.policy
    this.#handlers = new Handlers(cache, options.maxBytes ?? MAX_BYTES)
    const { expireAfterWrite: life, staleIfError } = this.#policy
    // An entry whose life came from its value never stands in. Where this cannot be used, `#refresh` keeps to max-age.
    const bounded: Life =
      typeof life === 'number' && staleIfError === undefined
        ? (value) => (isStored(value) ? Math.min(life, value.maxAge) : life)
        : undefined
    this.#life = options.expireAfterWrite ?? bounded
  }

  /** `route` keeps apart handlers that have the same URL. */
  answer(request: Request, exchange: Exchange, next: Next, route?: string): void {
    const { method } = exchange.incoming
    if (method !== 'GET' && method !== 'HEAD') next.handle()
    else this.#answer(request, exchange, next, route).catch((error) => next.fail(error))
  }

  async #answer(request: Request, exchange: Exchange, next: Next, route: string | undefined): Promise<void> {
    const { incoming } = exchange
    const tenant = this.#policy.scope === undefined ? undefined : (this.#policy.scope() ?? '')
    const base = tenant === '' ? undefined : this.#keyOf(request, exchange, tenant !== undefined, route)
    const tags = base === undefined ? undefined : this.#options.tags?.(request)
    const outer = runningFor(incoming)
    if (outer?.cache === this.#cache && outer.key === base) {
      outer.tag(...(tags ?? []))
      return next.handle()
    }
    // The cache that is nearest to the handler knows best who may share its response.
    outer?.skipCache()
    if (base === undefined) {
      markForwarded(exchange.headers, 'bypass')
      return next.handle()
    }

    for (let key = this.#handlers.firstKey(base, exchange), reads = 1; ; reads++) {
      const id = tenant === undefined ? key : `${tenant}\n${key}`
      const read: Read = { exchange, next, base, key, id, tags, state: 'waiting', standby: undefined }
      if (reads > MOST_READS || this.#handlers.isUnshareable(read)) return this.#handlers.pass(read)
      let entry: Entry
      try {
        entry = await this.#ask(read)
      } catch (error) {
        return this.#recover(read, error)
      }
      if (read.state === 'handling') return
      read.state = 'over'
      // Other middleware has answered meanwhile, as for a timeout.
      if (exchange.outgoing.headersSent) return
      const stored = entry?.value
      if (stored === null && entry?.tier !== 'fallback') {
        if (isGone(exchange)) return next.send(CLIENT_CLOSED)
      } else if (entry === undefined || !isStored(stored)) return this.#handlers.pass(read)
      else if (!suits(stored, incoming.headers)) key = `${base}\n${variantOf(stored.vary, incoming.headers)}`
      else if (!this.#isDue(stored, entry)) {
        this.#handlers.unshareable.noteHit()
        return next.send(replay(exchange, stored, entry))
      } else if (await this.#refresh(read, stored, entry)) return
    }
  }

  /** `undefined` if the request may not use the cache. */
  #keyOf(request: Request, exchange: Exchange, hasTenant: boolean, route?: string): string | undefined {
    if (isUnusual(exchange.incoming)) return undefined
    const { key, scope } = this.#options
    const given = scope?.(request) ?? ''
    if (given === '' && (scope !== undefined || !hasTenant) && hasCredentials(exchange)) return undefined
    const apart = given === '' ? route : `${route ?? ''}\n${checkResult(this.#where, 'scope', given)}`
    return responseKey(exchange, key && checkResult(this.#where, 'key', key(request)), apart)
  }

  #ask(read: Read): Promise<Entry> {
    const { key, tags } = read
    const cache = this.#cache
    // A handler need not make a body for HEAD.
    if (read.exchange.incoming.method === 'HEAD') return cache.getEntry(key, { load: false, tags })
    // Without a loader a local hit costs less, and starts no refresh that would run when the request is over.
    if (cache.peek(key) === undefined) return this.#askOrLoad(read)
    if (tags === undefined) return cache.getEntry(key)
    // An entry that lacks one of the tags is a miss.
    return cache.getEntry(key, { load: false, tags }).then((entry) => entry ?? this.#askOrLoad(read))
  }

  #askOrLoad(read: Read): Promise<Entry> {
    const answer = this.#cache.getEntry(read.key, this.#loadOptions(read))
    if (this.#policy.staleIfError !== undefined) read.standby = answer
    return answer
  }

  #loadOptions(read: Read): GetOptions<string> {
    return {
      loader: (_key, context) => this.#handlers.load(read, context),
      tags: read.tags,
      expireAfterWrite: this.#life,
    }
  }

  #recover(read: Read, error: unknown): void {
    if (read.state === 'handling') {
      this.#report(error)
      return
    }
    read.state = 'over'
    if (read.exchange.outgoing.headersSent) return
    // Each framework takes the status from the error. The core gives one error to many callers, so this is a new one.
    if (error instanceof OverloadError)
      read.next.fail(Object.assign(new OverloadError(error.message), { statusCode: 503 }))
    else if (error instanceof TypeError) read.next.fail(error)
    else this.#handlers.pass(read)
  }

  /** The client has its answer, so the error has nobody to go to. */
  #report(error: unknown): void {
    if (!(error instanceof HandlerFailure))
      this.#cache.tiercel.extension.report(`${this.#where}: a load failed`, error)
  }

  #isDue({ maxAge }: StoredResponse, { tier, ageMs }: CacheEntry<unknown>): boolean {
    return tier !== 'stale' && ageMs >= Math.min(maxAge, this.#policy.refreshAfterWrite ?? maxAge)
  }

  /**
   * A handler needs a request, so one request of this instance refreshes the entry. The others get the old one meanwhile,
   * or wait if it is past its own max-age. Says whether the request has been dealt with.
   */
  async #refresh(looked: Read, stored: StoredResponse, entry: CacheEntry<unknown>): Promise<boolean> {
    const { exchange, next, key, id } = looked
    const overdue = entry.ageMs - stored.maxAge
    const mayStandIn = overdue < (this.#policy.staleIfError ?? 0)
    const standby = mayStandIn ? Promise.resolve<Entry>({ ...entry, tier: 'stale' }) : undefined
    const read: Read = { ...looked, state: 'waiting', standby }
    const running = this.#refreshing.get(id)
    if (running === undefined && exchange.incoming.method === 'GET') {
      const refreshing = this.#cache
        .refresh(key, this.#loadOptions(read))
        .catch((error) => read.state === 'handling' && this.#report(error))
      this.#refreshing.set(id, refreshing)
      await refreshing
      this.#refreshing.delete(id)
    } else if (overdue >= 0) await running
    if (read.state === 'handling' || exchange.outgoing.headersSent) return true
    read.state = 'over'
    if (overdue < 0) next.send(replay(exchange, stored, entry))
    return overdue < 0
  }
}
