/** Counts since the cache was made, or since `resetStats()`. */
export class Counts {
  /** Reads answered from process memory. */
  localHits = 0
  /** Reads answered from Redis, also after waiting for another instance's load. */
  redisHits = 0
  /** Reads that joined a load already running in this process. */
  coalesced = 0
  /** Reads that found the key in neither tier. */
  misses = 0
  /** Calls of `loader` or `batchLoader`. */
  loads = 0
  /** Keys that those calls asked for. */
  loadedKeys = 0
  loadFailures = 0
  totalLoadMs = 0
  /** Loads that had to wait for a place, and for how long in all. */
  delayedLoads = 0
  totalQueueMs = 0
  /** Local entries removed for lack of room. */
  evictions = 0
  /** Loaded values that were not stored because an invalidation overtook them. */
  rejectedFills = 0
  /** Loads that readers waited for, and that were refused a place. */
  shed = 0
  /** Keys that the filter turned away. */
  filtered = 0
  refreshes = 0
  /** Expired values returned under `staleIfError` or `softTimeout`. */
  staleServed = 0
  /** Entries that audits and verified writes compared with the source. */
  audited = 0
  /** Those among them that differed. */
  staleFound = 0
  /** Keys that this instance has invalidated or written, and its clears. An instance's totals count tags too. */
  invalidationsSent = 0
  /** Those of other instances, and how long they took in all from their sender to this one. */
  invalidationsReceived = 0
  totalArrivalMs = 0
}

/** What the cache would have done with the reads that it saw in shadow mode. */
export interface ShadowStats {
  readonly requests: number
  /** Reads that would not have reached the source. */
  readonly wouldHit: number
  /** Those among them that would have had an old value, which no invalidation came to end. They count about 2 s later. */
  readonly wouldBeStale: number
}

export interface WriteBehindStats {
  /** Writes not yet in the source, fleet-wide, as last seen by this instance. */
  readonly pending: number
  /** The age of the oldest of them. */
  readonly lagMs: number
  /** Writes that the source keeps refusing. */
  readonly setAside: number
}

/** How things stand at this moment. */
export interface Levels {
  /** Entries in the local tier. */
  readonly size: number
  /** Calls of the loader that are running, those past `loadTimeout` included. */
  readonly activeLoads: number
  /** Calls that wait for a place. */
  readonly queuedLoads: number
  /** How many calls may run at once. Caches of one `source` show the limit that they share. */
  readonly loadLimit: number
}

export interface CacheStats extends Readonly<Counts>, Levels {
  /** Local hits, Redis hits, coalesced reads and misses together. */
  readonly requests: number
  /** The share of requests that either tier answered. */
  readonly hitRate: number
  readonly localHitRate: number
  readonly averageLoadMs: number
  readonly averageArrivalMs: number
  readonly shadow: ShadowStats
  /** 1 − loadedKeys ÷ requests, and at most the share of requests that were hits, coalesced or filtered. */
  readonly sourceOffload: number
  readonly writeBehind?: WriteBehindStats
}
