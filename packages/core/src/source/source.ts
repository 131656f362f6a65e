import type { ResolvedPolicy } from '../api/policy.js'
import type { CalledFor, Caller } from '../dependencies/caller.js'
import type { Address } from '../keys/address.js'
import { ignore } from '../runtime/reporter.js'
import { outside } from '../runtime/timers.js'
import type { LoadBatch } from './load-batch.js'

export type Loaders = Pick<ResolvedPolicy, 'loader' | 'batchLoader'>

/** The function that stands for these loaders, if there are any. */
export function ownLoader(loaders: Loaders | undefined): unknown {
  return loaders?.batchLoader ?? loaders?.loader
}

/** A call's own loaders take the place of all of the policy's. */
export function loadersFor(call: Loaders | undefined, policy: Loaders): Loaders | undefined {
  if (ownLoader(call) !== undefined) return call
  return ownLoader(policy) === undefined ? undefined : policy
}

/** Who waits for a key. */
export interface Demand {
  /** A warm-up is not one. */
  readonly readers: number
  /** The loaders and write functions among them. */
  readonly callers: readonly Caller[] | undefined
}

/** A request's call of the loader, whether it waits for a place or runs. */
export interface SourceCall {
  /** Its callers have had their error, and it may still answer. */
  readonly isOverdue: boolean
  joined(isReader: boolean, isNested: boolean): void
}

/** One key that is wanted from the source. */
export interface LoadRequest extends CalledFor {
  readonly call: Loaders | undefined
  readonly recentlyWritten: boolean
  readonly askedAt: number
  readonly waiters: Demand
  sourceCall: SourceCall | undefined
  /** Whether `enter` gives the context of a request. */
  readonly hasContext: boolean
  /** The batch that is waiting for this request, which the taker must `leave`. */
  takeBatch(): LoadBatch | undefined
  /** Called just before anything is read for it. */
  begin(): void
  /** Its entry is to carry these too. */
  tag(tags: readonly string[]): void
  /** Those who wait at present are to wait no longer. */
  timedOut(error: Error): void
}

/** A request that belongs to no load. Unless it has `waiters`, it yields to all that do. */
export function looseRequest({ id, key, scope }: Address, own?: Partial<LoadRequest>): LoadRequest {
  return {
    ...{ id, key, scope, call: undefined, recentlyWritten: true, hasContext: false, sourceCall: undefined },
    ...{
      askedAt: 0,
      waiters: { readers: 0, callers: undefined },
      enter: outside,
      takeBatch: () => undefined,
    },
    ...{ begin: ignore, skip: ignore, timedOut: ignore, abandon: ignore, tag: ignore },
    ...{ dependencies: undefined, follow: ignore, withhold: own?.skip ?? ignore },
    ...own,
  }
}

/** The user's database, behind whichever wrappers the policy asks for. */
export type Source = (request: LoadRequest) => Promise<unknown>
