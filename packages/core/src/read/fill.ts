import type { Address } from '../keys/address.js'
import type { LocalEntry } from '../local/entry.js'
import type { Lease } from '../store/lease.js'
import type { FillResult } from '../store/store.js'
import type { Answers } from './answers.js'
import { type Call, isOlder } from './call.js'
import type { Draft } from './entries.js'
import type { Fence } from './fence.js'
import { isShared, type LoadParts, type Purpose } from './parts.js'

/** The load whose value is stored. */
export interface Filler extends Address {
  readonly purpose: Purpose
  readonly call: Call | undefined
  readonly fence: Fence
  readonly answers: Answers
  /** Set where misses are common or Redis is far, so that the wait for its answer would count. */
  readonly isHurried: boolean
  /** Set once its callers have their answer and only Redis's is awaited. Each is called when the load has ended. */
  unconfirmed: ((loaded: LocalEntry | undefined) => void)[] | undefined
  /** `isLastWord` if those cannot ask Redis again, and so are given the entry even if it is not kept. */
  end(entry?: LocalEntry, isLastWord?: boolean): void
}

export interface FillOutcome {
  /** `undefined` if Redis was not asked. */
  readonly result: FillResult | undefined
  /** False if an invalidation may have come since the load began. */
  readonly wasCurrent: boolean
}

/** On a slow link, the fill of more bytes than this may outlast `redisTimeout` without failing. */
const LARGE = 8192

/** Stores the value and ends the load. Unless `isPatient`, its callers do not wait for Redis at all. */
export async function fill(
  parts: LoadParts,
  load: Filler,
  given: Draft,
  isPatient: boolean,
): Promise<FillOutcome> {
  const { store, entries, clock, policy, counts, redisTimeout } = parts
  const { fence, answers, purpose } = load
  const now = clock.now()
  const draft = fence.derive(given, now)
  if (purpose === 'set') fence.checkStamp(draft.metadata.tags)
  if (fence.learn(draft.metadata.tags)) answers.sendGuestsAway()
  const { lease, unfencedUntil } = fence
  const startedAt = Math.min(fence.startedAt, fence.dependencies?.startedAt ?? now)
  const entry = entries.ofDraft(load, draft, now, startedAt, lease?.holdUntil ?? unfencedUntil)
  fence.isSkipped ||= draft.life <= 0 || isOlder(draft.version, load.call?.minVersion)
  const isWanted = !fence.isSkipped
  const isStrong = policy.consistency === 'strong'
  let result: FillResult | undefined
  if (isWanted && lease !== undefined) {
    fence.lease = undefined
    const mayBeSlow = !isPatient || (isShared(purpose) && draft.payload.length > LARGE)
    const sent =
      purpose === 'read' && load.isHurried && !mayBeSlow && !isStrong
        ? () => answerAhead(parts, load, entry, lease)
        : undefined
    const filling = store.fill(lease, entries.contents(draft, lease, now), sent)
    const cancel = mayBeSlow ? answers.settleWithin(isPatient ? redisTimeout : 0, entry) : undefined
    result = await filling
    cancel?.()
    answers.early = undefined
  }
  const wasCurrent = fence.isRegistered
  const wasOvertaken = result === 'leaseGone' || result === 'tooOld' || (!result && fence.hasLostLease)
  if (isWanted && wasOvertaken) counts.rejectedFills++
  if (lease !== undefined) entry.shorten(lease.holdUntil)
  // Without a reply, nobody knows whether the lease still stood.
  if (result === 'away' || result === 'marked') entry.shorten(unfencedUntil)
  const needsLease = isWanted && (isStrong || purpose === 'set')
  if (wasOvertaken || (needsLease && result !== 'stored')) fence.unregister()
  if (isStrong && result === 'marked') answers.sendGuestsAway()
  answers.settle(entry, 'source')
  if (!isWanted) fence.unregister()
  load.end(entry, result === 'away' || (parts.state.isClosed && !wasOvertaken))
  return { result, wasCurrent }
}

/**
 * Once the fill is on the socket, those who wait have the answer that they would get whatever Redis says. Later reads
 * must not have it if Redis refuses, so they wait for that, though the entry takes its place in the local tier.
 */
function answerAhead(parts: LoadParts, load: Filler, entry: LocalEntry, lease: Lease): void {
  const { fence, answers } = load
  // What a loader builds from the value depends on Redis's answer.
  if (answers.waiters.callers !== undefined || load.unconfirmed !== undefined) return
  entry.shorten(lease.holdUntil)
  load.unconfirmed = []
  if (fence.isRegistered) parts.state.local.putUnconfirmed(entry)
  answers.settle(entry, 'source')
}
