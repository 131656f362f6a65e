import type { KeyId } from '../keys/key.js'
import { realClock } from '../runtime/clock.js'
import type { LoadBatch } from '../source/load-batch.js'
import { AWAY, type Found, type ReadResult, Seen, UNSETTLED } from '../store/store.js'
import type { Fence } from './fence.js'
import type { LoadParts, Purpose } from './parts.js'
import type { Waiters } from './waiters.js'

/** The load that a claim is made for, and the steps that may follow. */
export interface Claimant {
  readonly id: KeyId
  readonly purpose: Purpose
  readonly fence: Fence
  readonly waiters: Waiters
  wasHeld: boolean
  sent(at: number): void
  takeBatch(): LoadBatch | undefined
  consider(found: Found): Promise<'served' | 'away' | 'rejected'>
  load(isPatient: boolean): Promise<unknown>
  answerNothing(): void
  end(): void
}

/** A batch that needs other keys of its own cache holds leases itself, for which another instance's batch may be waiting. */
const BATCH_PATIENCE = 1000
/** After waiting for so many leases that came to nothing, a load goes ahead without one. */
export const MOST_FRUITLESS = 2
/** After rejecting so many entries in a row, a load claims whatever is there. */
const MOST_REJECTED = 3

/** Takes a load from what its read has found, if it made one, until it is served or may ask the source. */
export async function claim(
  parts: LoadParts,
  load: Claimant,
  first: ReadResult | undefined,
): Promise<unknown> {
  const { store, clock, policy, counts, misses, mayExist, redisTimeout } = parts
  const { id, purpose, fence } = load
  const began = realClock.now()
  let result = first
  let seen: string = Seen.nothing
  let holder: string | undefined
  let [rejected, holders, waits] = [0, 0, 0]
  if (
    first?.status === 'missing' &&
    purpose !== 'lookup' &&
    mayExist !== undefined &&
    !(await mayExist(id))
  ) {
    counts.filtered++
    return load.answerNothing()
  }
  for (;;) {
    if (result?.entry !== undefined) {
      seen = ++rejected < MOST_REJECTED ? result.entry.id : Seen.anything
      const outcome = await load.consider(result)
      if (outcome === 'served') return
      if (outcome === 'away') result = AWAY
    } else if (result?.status === 'junk') seen = Seen.anything
    if (purpose === 'lookup') {
      // To a loader, this is no proof that the key has no value.
      if (result === UNSETTLED || result === AWAY) fence.unregister()
      return load.answerNothing()
    }
    if (result?.status === 'away') return load.load(false)
    const claimedAt = clock.now()
    load.sent(claimedAt)
    const claimed = await store.claim(id, seen)
    result = claimed.kind === 'filled' ? claimed.result : undefined
    if (result !== undefined) continue
    if (claimed.kind === 'granted') {
      if (seen === Seen.nothing) misses.miss()
      fence.take(claimed.lease)
    } else if (claimed.kind === 'away') misses.reset()
    load.wasHeld = claimed.kind === 'held'
    const isOthers = load.wasHeld || claimed.kind === 'marked'
    if (isOthers && purpose === 'refresh' && load.waiters.isEmpty) return load.end()
    if (claimed.kind === 'marked' && policy.doubleDelete > 0) fence.isRecent = true
    const waited = realClock.now() - began
    if (claimed.kind === 'held' && claimed.holder !== holder)
      [holder, holders, waits] = [claimed.holder, holders + 1, 0]
    // A slow Redis has had its share of this read's time.
    if (claimed.kind !== 'held' || holders > MOST_FRUITLESS || waited >= patience(parts, load))
      return load.load(waited < redisTimeout / 2 || !store.keepsEntries)
    load.takeBatch()?.leave()
    const mostMs = patience(parts, load) - waited
    result = await store.awaitLease({ id, holder: claimed.holder, claimedAt, waits: waits++, mostMs })
  }
}

/** For how long a load waits for another's lease. */
function patience({ party, policy, isShadow }: LoadParts, { waiters }: Claimant): number {
  if (isShadow) return 0
  const isForBatch = waiters.callers?.some(({ loader }) => loader?.cache === party && loader.loads.length > 1)
  return isForBatch ? Math.min(BATCH_PATIENCE, policy.loadTimeout) : policy.loadTimeout
}
