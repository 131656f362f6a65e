import type { Position } from '@tiercel/invalidation/internal'
import type { Clock } from '../api/instance.js'
import type { ResolvedPolicy } from '../api/policy.js'
import type { Counts } from '../api/stats.js'
import type { Party } from '../dependencies/parties.js'
import type { KeyId } from '../keys/key.js'
import type { LocalTags } from '../local/tags.js'
import type { Reporter } from '../runtime/reporter.js'
import type { LoadBatches } from '../source/load-batch.js'
import type { Source } from '../source/source.js'
import type { Store } from '../store/store.js'
import type { Entries } from './entries.js'
import type { LocalState } from './local-state.js'
import type { MissRate } from './miss-rate.js'
import type { ReadListener } from './read-listener.js'
import type { Interruptible } from './running-loads.js'

/**
 * - `read` gets a value from wherever it is, and `warm` does so without counting as a request.
 * - `lookup` asks only Redis, and `reload` asks the source whatever Redis holds.
 * - `refresh` replaces an entry that is due, unless another instance has done so or is doing so.
 * - `reserve` and `set` store a value that their caller brings.
 * - `direct` asks the source for its own caller alone, and stores nothing.
 */
export type Purpose = 'read' | 'warm' | 'lookup' | 'reload' | 'refresh' | 'reserve' | 'set' | 'direct'

/** The purposes that a caller may ask for. */
export type Wanted = Extract<Purpose, 'read' | 'warm' | 'lookup' | 'direct'>

/** Whether other reads may join such a load. */
export function isShared(purpose: Purpose): boolean {
  return purpose === 'read' || purpose === 'warm' || purpose === 'refresh'
}

/** What the loads of one cache work with. */
export interface LoadParts<L extends Interruptible = Interruptible> {
  readonly where: string
  readonly party: Party
  readonly policy: ResolvedPolicy
  readonly clock: Clock
  readonly counts: Counts
  readonly reporter: Reporter
  readonly redisTimeout: number
  /** Set for the loads of shadow mode, whose callers wait for no other instance and take no expired value. */
  readonly isShadow?: true
  readonly entries: Entries
  readonly state: LocalState<L>
  readonly tags: LocalTags
  readonly store: Store
  readonly misses: MissRate
  readonly sample: ReadListener
  /** This instance's undelivered invalidations. Redis must not be read for what they cover. */
  readonly outbox: {
    covers(id: KeyId): boolean
    coversTags(tags: readonly string[]): boolean
    readonly heard: Position
  }
  readonly source: Source
  readonly batches: LoadBatches
  /** Only with a filter. It never rejects. */
  readonly mayExist: ((id: KeyId) => Promise<boolean>) | undefined
}
