import { LONGEST_DELAY } from '@tiercel/invalidation'
import type { LocalEntry } from '../local/entry.js'
import type { Load } from './load.js'
import type { Parts } from './parts.js'

/** Gives a load an expired entry to fall back on, or takes it away. */
export function offerStandby(parts: Parts, load: Load, entry: LocalEntry | undefined): void {
  const { softTimeout } = parts.policy
  load.standby = load.call?.minVersion === undefined ? entry : undefined
  if (load.standby === undefined || softTimeout === undefined) return
  load.softTimer ??= setTimeout(
    () => {
      load.isOverdue = true
      serveStandby(parts, load)
    },
    Math.min(softTimeout, LONGEST_DELAY),
  ).unref()
}

/** Answers the load's present callers with its standby, unless an invalidation may have reached that. */
export function serveStandby({ holdings, clock, counts }: Parts, load: Load): boolean {
  const { standby } = load
  if (standby?.extra === undefined || !load.isRegistered || !load.hasWaiters) return false
  const now = clock.now()
  if (now >= standby.extra.keepUntil || !holdings.trust.covers(standby.startedAt, now)) return false
  counts.staleServed += load.settle(standby, 'stale')
  return true
}
