import type { ResolvedPolicy } from '../api/policy.js'
import { Counts } from '../api/stats.js'
import type { Environment } from '../client/connection.js'
import type { Party } from '../dependencies/parties.js'
import { Sample } from '../features/advice/sample.js'
import { Auditor } from '../features/audit/auditor.js'
import { Audits } from '../features/audit/audits.js'
import { Explainer } from '../features/explain/explainer.js'
import { KeyFilter } from '../features/filter/filter.js'
import { MemoryFilter } from '../features/filter/memory.js'
import { RedisFilter } from '../features/filter/redis.js'
import type { Locks } from '../features/lock/locks.js'
import { Shadow } from '../features/shadow/shadow.js'
import type { PendingWrites } from '../features/write-behind/pending.js'
import { pendingWrites, WriteBehind } from '../features/write-behind/write-behind.js'
import { Addressing, splitId } from '../keys/address.js'
import type { KeyId } from '../keys/key.js'
import { History } from '../local/history.js'
import { type LocalOptions, LocalTier } from '../local/local-tier.js'
import type { MemoryBudget } from '../local/memory.js'
import type { LocalTags } from '../local/tags.js'
import { Trust } from '../local/trust.js'
import { Entries } from '../read/entries.js'
import type { Load } from '../read/load.js'
import { LocalState } from '../read/local-state.js'
import { MissRate } from '../read/miss-rate.js'
import type { LoadParts } from '../read/parts.js'
import { Reader } from '../read/reader.js'
import { InProgress } from '../runtime/in-progress.js'
import type { Reporter } from '../runtime/reporter.js'
import { outside } from '../runtime/timers.js'
import { Limiter } from '../source/limit/limiter.js'
import { LoadBatches } from '../source/load-batch.js'
import { LoaderCalls } from '../source/loader-calls.js'
import { createSource } from '../source/loaders.js'
import type { Source } from '../source/source.js'
import { variantOf } from '../store/record.js'
import type { RedisAccess } from '../store/redis/access.js'
import type { Fleet, StoreOptions } from '../store/store.js'
import { createValues } from '../values/values.js'
import { Invalidator } from '../write/invalidator.js'
import { MarkedTags } from '../write/marked-tags.js'
import type { Outbox } from '../write/outbox.js'
import { Writer } from '../write/writer.js'
import { whereOf } from './policy-schema.js'

/** What an instance's caches share. */
export interface Shared extends Environment {
  readonly fleet: Fleet
  /** `undefined` without Redis. */
  readonly redis: RedisAccess | undefined
  readonly tags: LocalTags
  readonly memory: MemoryBudget
  readonly outbox: Outbox
  readonly keyLocks: Locks
  /** By the name of their `source`. */
  readonly limiters: Map<string, Limiter>
  /** By the name of their cache. */
  readonly histories: Map<string, History>
  readonly reporter: Reporter
  readonly closing: AbortSignal
}

/** What the facade hands its calls to. */
export interface CacheParts
  extends Pick<
    LoadParts,
    'where' | 'policy' | 'clock' | 'counts' | 'reporter' | 'entries' | 'state' | 'store'
  > {
  readonly name: string
  readonly addressing: Addressing
  readonly calls: LoaderCalls
  readonly reader: Reader
  readonly invalidator: Invalidator
  readonly writer: Writer
  readonly auditor: Auditor
  readonly audits: Audits
  readonly locks: Locks
  readonly sample: Sample
  readonly explainer: Explainer
  /** Made when the cache first enters shadow mode. */
  openShadow(): Shadow
  readonly filter: KeyFilter | undefined
  readonly behind: WriteBehind | undefined
  /** For a write that may change any row. */
  markClear(): MarkedTags
}

/** Builds a cache's parts, each from those before it. Only here is it decided which features exist. */
export function assemble(name: string, policy: ResolvedPolicy, shared: Shared): CacheParts {
  const { clock, reporter, closing, tags, memory, redis, outbox, namespace } = shared
  const where = whereOf(name)
  const counts = new Counts()
  const addressing = new Addressing(where, policy)
  const entries = new Entries(where, policy, addressing, createValues({ ...policy, cache: name }))

  const removed = removalListener(where, policy, reporter)
  const sample = new Sample({ name, policy, clock, memory, hasRedis: redis !== undefined })
  const history = new History(clock, counts, sample)
  shared.histories.set(name, history)
  const local = new LocalTier({
    ...policy,
    absentApart: policy.filter !== undefined,
    clock,
    counts,
    tags,
    memory,
    removed,
  })
  const state = new LocalState<Load>(
    local,
    new Trust(policy.maxStaleness, policy.consistency === 'strong'),
    history,
    counts,
    { name, tags, mode: policy.mode },
  )
  // A service that only writes has no filter of its own, and still admits its keys to the fleet's.
  const storage = redis ? new RedisFilter(redis, name) : new MemoryFilter(clock)
  const admit = (ids: readonly KeyId[]): Promise<void> => storage.admit(ids.map((id) => splitId(id).bare))
  const store = shared.fleet.openStore(state, {
    ...storeOptions(name, policy),
    addressing: addressing.name,
    admit,
  })
  const invalidator = new Invalidator(name, where, state, store, outbox)
  const party: Party = { name, policy, clock, reporter, tags, state, store, nesting: new InProgress() }

  const filter =
    policy.filter && new KeyFilter({ where, policy, entries, storage, store, addressing, reporter, closing })
  // Without Redis nothing would keep a pending write through a crash, so `put` writes through.
  const behindParts = redis && { name, where, policy, redis, entries, admit: filter && admit }
  const behind = policy.writeBehind && behindParts && new WriteBehind(policy.writeBehind, behindParts)
  // A service without `writeBehind` heeds the pending writes of those that have it.
  let others: PendingWrites | undefined
  const pending = (): PendingWrites | undefined => {
    if (behind !== undefined || behindParts === undefined || !store.isWrittenBehind) return behind?.pending
    others ??= pendingWrites(behindParts)
    return others
  }
  const mayExist = filter && (async (id: KeyId) => (await pending()?.mayExist(id)) || filter.mayExist(id))

  const { loadTimeout } = policy
  const limiter = limiterFor(policy, shared)
  const calls = new LoaderCalls({ namespace, party, where, loadTimeout, clock, counts, limiter })
  const batches = new LoadBatches()
  const loaders = createSource({ where, addressing, calls, policy, batches, clock, reporter })
  const source: Source = redis ? (request) => pending()?.load(request, loaders) ?? loaders(request) : loaders

  const own = { where, policy, clock, counts, reporter, entries, state, store }
  const [redisTimeout, misses] = [shared.timeout, new MissRate()]
  const reading = {
    ...own,
    party,
    redisTimeout,
    tags,
    misses,
    outbox: invalidator,
    source,
    batches,
    mayExist,
    sample,
  }
  const reader = new Reader(reading)
  const writer = new Writer({
    where,
    clock,
    entries,
    state,
    store,
    tags,
    loadTimeout,
    reader,
    invalidator,
    outbox,
    closing,
    pending,
  })
  const auditor = new Auditor({ name, policy, counts, reporter, entries, store, source, reader, invalidator })
  const audits = new Audits({ where, policy, reporter, closing, local, store, auditor })
  return {
    ...own,
    name,
    addressing,
    calls,
    reader,
    invalidator,
    writer,
    auditor,
    audits,
    sample,
    explainer: new Explainer({ ...reading, redis, histories: shared.histories }),
    openShadow: () => new Shadow(reading, reader, invalidator),
    locks: shared.keyLocks,
    filter,
    behind,
    markClear: () =>
      new MarkedTags({
        ...{ where, tags, outbox, closing },
        strong: () => store.settings.strong,
        invalidate: (_tags, marker) => invalidator.clear(marker),
      }),
  }
}

function limiterFor(policy: ResolvedPolicy, { limiters }: Shared): Limiter {
  const { source } = policy
  const limiter = (source !== undefined && limiters.get(source)) || new Limiter()
  if (source !== undefined) limiters.set(source, limiter)
  limiter.obey(policy)
  return limiter
}

function storeOptions(cache: string, policy: ResolvedPolicy): Omit<StoreOptions, 'addressing' | 'admit'> {
  const { maxStaleness, refreshAfterWrite, doubleDelete } = policy
  const strong = policy.consistency === 'strong' ? maxStaleness : 0
  return {
    ...{ cache, maxStaleness, refreshAfterWrite },
    variant: variantOf(policy),
    versioned: policy.version !== undefined,
    settings: {
      strong,
      doubleDelete,
      shards: policy.shards - 1,
      filter: policy.filter ? 1 : 0,
      behind: policy.writeBehind ? 1 : 0,
      tags: policy.tags ? 1 : 0,
    },
  }
}

function removalListener(where: string, policy: ResolvedPolicy, reporter: Reporter): LocalOptions['removed'] {
  if (policy.onRemoval === undefined) return undefined
  return (entry, cause) => {
    if (entry.value === undefined) return
    // Later, so that the listener may use the cache.
    outside(() => Promise.resolve().then(() => policy.onRemoval?.(entry.key, entry.take(), cause))).catch(
      (error) => reporter.error(`${where}: onRemoval threw`, error),
    )
  }
}
