import type { CacheStats, FeedStats, Tiercel, WriteBehindStats } from 'tiercel'

export type Labels = Record<string, string>
export type Sample = readonly [value: number, labels?: Labels]

/** No metric is ever labelled by key. */
export interface Metric {
  /** In words joined by dots, without a unit. */
  readonly name: string
  readonly kind: 'counter' | 'gauge'
  readonly unit?: 's'
  readonly help: string
  readonly labels: readonly string[]
  read(tiercel: Tiercel): Sample[]
}

type Invalidations = Pick<CacheStats, 'invalidationsSent' | 'invalidationsReceived' | 'totalArrivalMs'>
type Head = Pick<Metric, 'name' | 'kind' | 'help' | 'unit'>

const counter = (name: string, help: string): Head => ({ name, kind: 'counter', help })
const gauge = (name: string, help: string): Head => ({ name, kind: 'gauge', help })
const seconds = (name: string, help: string): Head => ({ ...gauge(name, help), unit: 's' })

function by<T>(label: string, parts: (tiercel: Tiercel) => Readonly<Record<string, T>>) {
  return (head: Head, read: (part: T) => number): Metric => ({
    ...head,
    labels: [label],
    read: (tiercel) => Object.entries(parts(tiercel)).map(([name, part]) => [read(part), { [label]: name }]),
  })
}

const ofCache = by<CacheStats>('cache', (tiercel) => tiercel.stats().caches)
const ofFeed = by<FeedStats>('feed', (tiercel) => tiercel.stats().feeds)
const ofQueue = by<WriteBehindStats>('queue', (tiercel) => {
  const { caches, counters } = tiercel.stats()
  const behind = Object.entries(caches).flatMap(([name, { writeBehind }]) =>
    writeBehind ? [[`cache:${name}`, writeBehind]] : [],
  )
  return Object.fromEntries([
    ...behind,
    ...Object.entries(counters).map(([name, stats]) => [`counter:${name}`, stats]),
  ])
})
const ofHealth = (head: Head, read: (health: ReturnType<Tiercel['health']>) => number): Metric => ({
  ...head,
  labels: [],
  read: (tiercel) => [[read(tiercel.health())]],
})

/** Tags belong to no cache. They are what the totals have beyond the caches, and get an empty `cache` label. */
const ofInvalidations = by<Invalidations>('cache', (tiercel) => {
  const { caches, ...totals } = tiercel.stats()
  const rest = (field: keyof Invalidations): number =>
    Math.max(0, totals[field] - Object.values(caches).reduce((sum, stats) => sum + stats[field], 0))
  const tags = {
    invalidationsSent: rest('invalidationsSent'),
    invalidationsReceived: rest('invalidationsReceived'),
    // Rounding errors in the difference would look like a counter that was reset.
    totalArrivalMs: Math.round(1000 * rest('totalArrivalMs')) / 1000,
  }
  return { ...caches, '': tags }
})

const RESULTS = { local: 'localHits', redis: 'redisHits', coalesced: 'coalesced', miss: 'misses' } as const

export const METRICS: readonly Metric[] = [
  {
    ...counter('requests', 'Reads, by what answered them: local, redis, coalesced or miss'),
    labels: ['cache', 'result'],
    read: (tiercel) =>
      Object.entries(tiercel.stats().caches).flatMap(([cache, stats]) =>
        Object.entries(RESULTS).map(([result, field]): Sample => [stats[field], { cache, result }]),
      ),
  },
  ofCache(counter('loads', 'Calls of a loader'), (stats) => stats.loads),
  ofCache(counter('loaded_keys', 'Keys asked of the source'), (stats) => stats.loadedKeys),
  ofCache(
    counter('load_failures', 'Calls of a loader that failed or timed out'),
    (stats) => stats.loadFailures,
  ),
  ofCache(gauge('active_loads', 'Calls of a loader that have not settled'), (stats) => stats.activeLoads),
  {
    ...gauge('load_limit', "How many loads the cache's source may have at once"),
    labels: ['cache'],
    // A limit that is switched off has no sample, since OTLP's JSON cannot carry Infinity.
    read: (tiercel) =>
      Object.entries(tiercel.stats().caches)
        .filter(([, { loadLimit }]) => Number.isFinite(loadLimit))
        .map(([cache, { loadLimit }]) => [loadLimit, { cache }]),
  },
  ofCache(gauge('queued_loads', 'Loads that wait for their turn'), (stats) => stats.queuedLoads),
  ofCache(counter('delayed_loads', 'Loads that had to wait for their turn'), (stats) => stats.delayedLoads),
  ofCache(
    { ...counter('load_wait', 'The time that loads have waited for their turn'), unit: 's' },
    (stats) => stats.totalQueueMs / 1000,
  ),
  ofCache(counter('shed_loads', 'Loads refused to protect the source'), (stats) => stats.shed),
  ofCache(counter('filtered_keys', 'Keys that the filter turned away'), (stats) => stats.filtered),
  ofCache(counter('refreshes', 'Loads that replaced a live entry'), (stats) => stats.refreshes),
  ofCache(
    counter('rejected_fills', 'Loaded values that an invalidation overtook'),
    (stats) => stats.rejectedFills,
  ),
  ofCache(
    counter('expired_served', 'Expired values served for a failed or slow load'),
    (stats) => stats.staleServed,
  ),
  ofCache(counter('evictions', 'Local entries removed for lack of room'), (stats) => stats.evictions),
  ofCache(counter('audited_entries', 'Entries compared with the source'), (stats) => stats.audited),
  ofCache(counter('stale_entries', 'Entries that differed from the source'), (stats) => stats.staleFound),
  ofCache(gauge('local_entries', 'Entries in the local tier'), (stats) => stats.size),
  ofCache(counter('shadow.requests', 'Reads in shadow mode'), ({ shadow }) => shadow.requests),
  ofCache(
    counter('shadow.hits', 'Reads in shadow mode that would not have reached the source'),
    ({ shadow }) => shadow.wouldHit,
  ),
  ofCache(
    counter('shadow.stale_reads', 'Reads in shadow mode that would have had an old value'),
    ({ shadow }) => shadow.wouldBeStale,
  ),
  ofInvalidations(
    counter('invalidations.sent', 'Keys, clears and tags that this instance has invalidated'),
    (stats) => stats.invalidationsSent,
  ),
  ofInvalidations(
    counter('invalidations.received', 'Invalidations from other instances'),
    (stats) => stats.invalidationsReceived,
  ),
  ofInvalidations(
    { ...counter('invalidations.arrival', 'The time that invalidations have taken to arrive'), unit: 's' },
    (stats) => stats.totalArrivalMs / 1000,
  ),
  ofHealth(gauge('degraded', '1 while Redis fails in any way'), ({ status }) =>
    Number(status === 'degraded'),
  ),
  ofHealth(gauge('breaker_open', '1 while a primary is not connected'), ({ redis }) =>
    Number(redis === 'down'),
  ),
  ofHealth(gauge('bus_down', '1 while invalidations are not heard'), ({ bus }) => Number(bus === 'down')),
  ofHealth(gauge('outbox.size', 'Invalidations that await Redis'), ({ outbox }) => outbox.size),
  ofHealth(seconds('outbox.age', 'The age of the oldest of them'), ({ outbox }) => outbox.oldestMs / 1000),
  ofQueue(
    gauge('write_behind.pending', 'Writes of the fleet that are not in the source'),
    (stats) => stats.pending,
  ),
  ofQueue(seconds('write_behind.lag', 'The age of the oldest of them'), (stats) => stats.lagMs / 1000),
  ofQueue(
    gauge('write_behind.set_aside', 'Writes that the source keeps refusing'),
    (stats) => stats.setAside,
  ),
  ofFeed(gauge('feed.leading', '1 on the instance that reads the feed'), (stats) => Number(stats.leading)),
  ofFeed(seconds('feed.lag', 'The age of the oldest undelivered change'), (stats) => stats.lagMs / 1000),
  ofFeed(counter('feed.changes', 'Changes delivered'), (stats) => stats.changes),
  ofFeed(counter('feed.set_aside', 'Messages that could not be decoded'), (stats) => stats.setAside),
]

export const LOAD_DURATION = {
  help: 'The time that a call of a loader takes',
  buckets: [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10],
}
