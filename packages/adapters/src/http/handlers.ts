import type { Cache, CacheEntry, LoadContext } from 'tiercel'
import { setRunning } from './context.js'
import type { Exchange, Next } from './exchange.js'
import { variantOf } from './key.js'
import { isGone, Recording, type RecordingOptions } from './recording.js'
import { isStored, markForwarded, replay, type StoredResponse, suits } from './stored.js'
import { UnshareableKeys } from './unshareable.js'

export type Entry = CacheEntry<unknown> | undefined

/** One request's read of one key. */
export interface Read {
  readonly exchange: Exchange
  readonly next: Next
  /** The URL's key, and the variant's. */
  readonly base: string
  readonly key: string
  /** The key with the policy's scope, which the core adds for itself. */
  readonly id: string
  readonly tags: readonly string[] | undefined
  /** A loader may be called after its read has been answered, and a handler can run only once. */
  state: 'waiting' | 'handling' | 'over'
  /** What may stand in for a handler that fails. */
  standby: Promise<Entry> | undefined
}

export class HandlerFailure extends Error {
  /** The limit on loads takes 502, 503 and 504 to mean that the source is full. */
  constructor(readonly status: number) {
    super(`the handler answered with status ${status}`)
  }
}

/** Runs handlers, as loaders or outside the cache, and learns from their responses what can be shared. */
export class Handlers {
  readonly unshareable = new UnshareableKeys()
  /** The request headers that responses have varied by in shadow mode. */
  #varies: readonly string[] = []

  constructor(
    private readonly cache: Cache<string, unknown, unknown>,
    private readonly maxBytes: number,
  ) {}

  /** In shadow mode no stored response is given out to say what it varies by, and one variant must not be compared with another. */
  firstKey(base: string, { incoming }: Exchange): string {
    const isVaried = this.cache.mode === 'shadow' && this.#varies.length > 0
    return isVaried ? `${base}\n${variantOf(this.#varies, incoming.headers)}` : base
  }

  #learnVariants({ key, base, exchange }: Read, { vary }: StoredResponse, context: LoadContext): void {
    this.#varies = [...new Set([...this.#varies, ...vary])].sort()
    if (key !== this.firstKey(base, exchange)) context.skipCache()
  }

  isUnshareable({ id, key }: Read): boolean {
    return this.unshareable.has(id) || (this.unshareable.isEveryKey && this.cache.peek(key) === undefined)
  }

  load(read: Read, context: LoadContext): Promise<StoredResponse | null | undefined> | null {
    const { exchange, next, base } = read
    if (read.state !== 'waiting' || isGone(exchange) || exchange.outgoing.headersSent) {
      context.skipCache()
      return null
    }
    read.state = 'handling'
    return new Promise((resolve, reject) => {
      markForwarded(exchange.headers, 'miss')
      const options = { maxBytes: this.maxBytes, isForCache: true, standIn: standInFor(read) }
      const recording = new Recording(exchange, options, (outcome, status) => {
        setRunning(exchange.incoming, undefined)
        this.unshareable.note(read.id, outcome, status)
        if (typeof outcome !== 'string' && this.cache.mode === 'shadow')
          this.#learnVariants(read, outcome, context)
        if (typeof outcome !== 'string') return resolve(outcome)
        if (outcome === 'failed' && read.standby !== undefined) return reject(new HandlerFailure(status))
        context.skipCache()
        resolve(outcome === 'abandoned' ? null : undefined)
      })
      const tag = (...tags: string[]): void => context.tag(...tags)
      setRunning(exchange.incoming, {
        cache: this.cache,
        key: base,
        tag,
        skipCache: () => recording.giveUp(),
      })
      next.handle()
    })
  }

  /** Runs the handler outside the cache, and notes whether its response could have been shared. */
  pass({ exchange, next, id, base }: Read): void {
    markForwarded(exchange.headers, 'miss')
    if (exchange.incoming.method === 'GET') {
      const recording = new Recording(
        exchange,
        { maxBytes: this.maxBytes, isForCache: false },
        (outcome, status) => {
          setRunning(exchange.incoming, undefined)
          this.unshareable.note(id, outcome, status)
        },
      )
      const skipCache = (): void => recording.giveUp()
      setRunning(exchange.incoming, { cache: this.cache, key: base, tag() {}, skipCache })
    }
    next.handle()
  }
}

function standInFor({ standby, exchange }: Read): RecordingOptions['standIn'] {
  if (standby === undefined) return undefined
  return async () => {
    const entry = await standby.catch(() => undefined)
    const stored = entry?.value
    if (entry?.tier !== 'stale' || !isStored(stored) || !suits(stored, exchange.incoming.headers))
      return undefined
    return () => replay(exchange, stored, entry)
  }
}
