import type { CacheStats, Counts, Levels, ShadowStats } from '../api/stats.js'

export const NO_SHADOW: ShadowStats = { requests: 0, wouldHit: 0, wouldBeStale: 0 }

export function summarise(counts: Counts, levels: Levels, shadow: ShadowStats): CacheStats {
  const requests = counts.localHits + counts.redisHits + counts.coalesced + counts.misses
  // A miss that loads nothing has spared the source nothing: its caller goes there, or has failed.
  const spared = Math.min(requests - counts.loadedKeys, requests - counts.misses + counts.filtered)
  return {
    requests,
    ...counts,
    hitRate: share(counts.localHits + counts.redisHits, requests),
    localHitRate: share(counts.localHits, requests),
    averageLoadMs: share(counts.totalLoadMs, counts.loads),
    sourceOffload: share(Math.max(0, spared), requests),
    averageArrivalMs: share(counts.totalArrivalMs, counts.invalidationsReceived),
    ...levels,
    shadow: { ...shadow },
  }
}

/** Caches may share a limit, so the sum of those is given. `own` is what the instance has counted apart from them. */
export function summariseAll(caches: readonly CacheStats[], own: Counts, loadLimit: number): CacheStats {
  const levels = addUp({ size: 0, activeLoads: 0, queuedLoads: 0 }, caches)
  const shadow = addUp(
    NO_SHADOW,
    caches.map((stats) => stats.shadow),
  )
  return summarise(addUp(own, caches), { ...levels, loadLimit }, shadow)
}

/** Adds to each of the figures of `first` those of the same name. */
function addUp<Name extends string>(
  first: Record<Name, number>,
  others: readonly Record<NoInfer<Name>, number>[],
): Record<Name, number> {
  const total = { ...first }
  for (const other of others) for (const name in total) total[name] += other[name]
  return total
}

function share(part: number, whole: number): number {
  return whole === 0 ? 0 : part / whole
}
