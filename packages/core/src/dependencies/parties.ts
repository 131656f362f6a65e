import type { Clock } from '../api/instance.js'
import type { ResolvedPolicy } from '../api/policy.js'
import type { Address } from '../keys/address.js'
import type { KeyId } from '../keys/key.js'
import type { LocalTags } from '../local/tags.js'
import type { Trust } from '../local/trust.js'
import type { InProgress } from '../runtime/in-progress.js'
import type { Reporter } from '../runtime/reporter.js'
import type { Horizon } from './horizon.js'

/** A cache, as the one whose loader reads (the outer) or the one that is read (the inner). */
export interface Party {
  readonly name: string
  readonly policy: Pick<
    ResolvedPolicy,
    'dependencies' | 'expireAbsentAfter' | 'maxStaleness' | 'refreshAfterWrite' | 'scope'
  >
  readonly reporter: Reporter
  readonly clock: Clock
  /** The same for all caches of one instance. */
  readonly tags: LocalTags
  readonly state: { readonly trust: Trust; isFollowed: boolean }
  /** The keys whose loaders are running, and have asked for other loads. Only these can be part of a cycle. */
  readonly nesting: InProgress<KeyId>
  readonly store: { readonly isTaggedElsewhere: boolean }
}

/**
 * What a load's answer is worth to a loader that has read it.
 *
 * - `current`: no invalidation is known to have overtaken it.
 * - `unstored`: the same, but it is not to be cached, and so neither is what is built from it.
 * - `outdated`: it may be older than an invalidation, so nobody who came after that may be given what is built from it.
 * - `withheld`: it is for its own caller alone, and so is what is built from it.
 */
export const STANDINGS = ['current', 'unstored', 'outdated', 'withheld'] as const
export type Standing = (typeof STANDINGS)[number]

/** A load whose loader is running. */
export interface OuterLoad<D> extends Address {
  readonly dependencies: D | undefined
  /** Takes them as its own, until it ends. */
  follow(dependencies: D): void
  /** Its result is not to be stored. */
  skip(): void
  /** It gives up its lease. */
  abandon(): void
  /** Its result is for its first caller alone. */
  withhold(): void
  /** Runs `work` in the `AsyncLocalStorage` context of the call that started it. */
  enter<T>(work: () => T): T
}

/** A load that a loader is waiting for. */
export interface InnerLoad<D> extends Address {
  readonly dependencies: D | undefined
  readonly standing: Standing
  /** The tags that its entry was known to carry before it had a value. */
  readonly knownTags: readonly string[]
  /** Until when anything that it has read from the source may be used. */
  readonly validUntil: number
  /** Has `outer` shrink whenever this load becomes less fit to be joined, until it answers. */
  limit(outer: Horizon): void
}
