import type { Address } from '../keys/address.js'
import type { Wave } from './waves.js'

/** What a loader is told besides its key. */
export interface LoadContext {
  /** Aborts at `loadTimeout`. Pass it on to the query. */
  readonly signal: AbortSignal
  /** Hands the result to those who wait for it, and stores it nowhere. */
  skipCache(): void
  /** The tenant, in a cache with `scope`. A refresh or a batch runs outside any request, so read it here. */
  readonly scope: string | undefined
  /** A replica may not have the latest write yet: read the primary. */
  readonly recentlyWritten: boolean
}

export type AnyLoader = (key: unknown, context: LoadContext) => unknown
export type AnyBatchLoader = (keys: unknown[], context: LoadContext) => unknown

/** One key that is wanted from the source. */
export interface Request extends Address {
  /** In place of the cache's own. */
  readonly loader: AnyLoader | undefined
  readonly recentlyWritten: boolean
  /** Set by `skipCache()`. */
  skipped: boolean
  /** The wave that is waiting for this request. Whoever clears this must leave the wave. */
  wave: Wave | undefined
  leaveWave(): void
  /** Called just before anything is read for it. */
  begin(): void
  /** Runs `work` in the `AsyncLocalStorage` context of the call that made the request. */
  enter<T>(work: () => T): T
}

/** The user's database, behind whichever wrappers the policy asks for. */
export type Source = (request: Request) => Promise<unknown>
