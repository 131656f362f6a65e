import type { EventEmitter } from 'node:events'
import type { Position } from '@tiercel/invalidation/internal'
import type { Mode, RemovalCause, ResolvedPolicy } from '../api/policy.js'
import type { KeyId } from '../keys/key.js'
import type { Lease, Stamp } from './lease.js'
import type { EntryContents, StoredEntry } from './record.js'
import type { SharedSettings } from './settings.js'

/** `due` is good to serve, but old enough to refresh. `expired` may still stand in for a failed load. */
export type EntryStatus = 'fresh' | 'due' | 'expired' | 'invalid'

/** What a read found under a key. `junk` is bytes that are not a record. */
export type ReadResult = Found | { readonly status: 'away' | 'missing' | 'junk'; readonly entry: undefined }

export interface Found {
  readonly status: EntryStatus
  readonly entry: StoredEntry
  /** The server's time less ours. */
  readonly offset: number
  /** The status takes in every invalidation that was delivered before this time. */
  readonly asOf: number
  /** When it was judged. */
  readonly now: number
}

export const AWAY: ReadResult = { status: 'away', entry: undefined }
export const MISSING: ReadResult = { status: 'missing', entry: undefined }
/** Missing too, but the key may be in the middle of a write, whose value will come with no broadcast. */
export const UNSETTLED: ReadResult = { status: 'missing', entry: undefined }
export const JUNK: ReadResult = { status: 'junk', entry: undefined }

/** One key of a batched read. It is answered by a call, which costs less than a promise. */
export interface ReadRequest {
  readonly id: KeyId
  sent?(at: number): void
  answer(result: ReadResult): void
}

/** What a claim has seen under its key and rejected, if that is not one entry, which is named by its id. */
export const Seen = {
  nothing: '-',
  /** Whatever entry is there will not do. */
  anything: '*',
  /** Nor will a load that is already running. */
  everything: '!',
} as const

export type ClaimResult =
  | { readonly kind: 'granted'; readonly lease: Lease }
  | { readonly kind: 'held'; readonly holder: string }
  | { readonly kind: 'filled'; readonly result: ReadResult }
  | { readonly kind: 'marked' | 'away' }

export interface LeaseWait {
  readonly id: KeyId
  readonly holder: string
  /** When the claim was made that found the lease taken. */
  readonly claimedAt: number
  /** How often this holder has been waited for. */
  readonly waits: number
  readonly mostMs: number
}

/** `marked` if one of the entry's tags, or its whole cache, is being written. */
export type FillResult = 'stored' | 'leaseGone' | 'tooOld' | 'marked' | 'away'

/** All but `notify` remove the key's entries and its lease. That keeps the latest entry. */
export const Operation = {
  invalidate: 'i',
  /** Leaves a lease for a value that is known. */
  take: 't',
  mark: 'm',
  unmark: 'u',
  /** Unmarks, and leaves a lease if nothing else touched the key since it was marked. */
  handOver: 'h',
  notify: 'n',
} as const

/** In place of a broadcast's operations, where it repeats one. It is obeyed, and not counted or shown. */
export const REPEATED = 'r'

export interface Change {
  readonly operation: (typeof Operation)[keyof typeof Operation]
  readonly id: KeyId
  readonly token?: string | undefined
  readonly version?: number | undefined
  /** Set where the key is changed under both ids: with a tenant, for readers that have `scope`, and without. */
  readonly isForBoth?: boolean | undefined
  /** Set by a store that could not change the record, but has had every local tier drop the key. */
  wasBroadcast?: boolean
}

/** A marker that is not renewed lapses after this long. */
export const MARKER_MS = 5000

/** Places a writer's marker on the tags that are invalidated, or renews it, or removes it. */
export interface TagMarker {
  readonly operation: typeof Operation.mark | typeof Operation.unmark
  readonly token: string
}

/** The position of an instance that has heard nothing from its present server. */
export const UNHEARD: Position = { epoch: 0, tick: -1 }

/** For so long after a change with a version, nothing older is stored. */
export const FLOOR_MS = 60_000
/** So many invalidations of tags are remembered one by one. The rest count as one, the latest of them. */
export const MOST_RECENT = 20_000

export interface Offer {
  readonly bytes: number
  contents(lease: Lease): EntryContents
}

export interface ChangeResult {
  /** Where things stood when the change was broadcast. */
  readonly stamp: Stamp
  readonly lease?: Lease | undefined
}

/** What one cache shares with the fleet. Only `change`, `clear` and `generation` reject when Redis is away. */
export interface Store {
  /** The strictest settings that are known to be in use. */
  readonly settings: SharedSettings
  /** Whether the fleet may hold writes of this cache that the source lacks. */
  readonly isWrittenBehind: boolean
  /** Whether other instances give this cache's entries tags that this one does not. */
  readonly isTaggedElsewhere: boolean
  /** For a write to the source. It is higher than any that the fleet gave before `confirmed`, or as far as is known without. */
  sequence(confirmed: boolean): number
  /** False without Redis, where the local tier alone has them. */
  readonly keepsEntries: boolean
  /** In milliseconds, the time that a claim would save over a read and then a claim. */
  readonly roundTrip: number
  /** Keeps the local tier trusted for a read that does not come here. */
  wake(): void
  /** Keys with the same part are always on the same server. */
  partOf(id: KeyId): number
  read(request: ReadRequest): void
  /** Whether none of the tags was invalidated since the entry's stamp; `undefined` if Redis is away. */
  tagsHold(entry: StoredEntry, tags: readonly string[]): true | Promise<boolean | undefined>
  claim(id: KeyId, seen: string): Promise<ClaimResult>
  /** Resolves when another's lease may have ended, with its entry if its holder has handed that over. */
  awaitLease(wait: LeaseWait): Promise<ReadResult | undefined>
  /** `sent` is called if the fill goes on a network, once it has. By then the lease knows of every hold-off. */
  fill(lease: Lease, contents: EntryContents, sent?: () => void): Promise<FillResult>
  /** Lets a lease end after `ms`. */
  release(lease: Lease, ms?: number): void
  /** Keeps a marker standing until the returned function is called. */
  sustain(id: KeyId, token: string): () => void
  /** Whether it is known, without asking, that neither these tags nor the cache were invalidated since `stamp`. */
  isCurrent(stamp: Stamp, tags: readonly string[]): boolean
  /** Whether any tag at all may be in its hold-off. */
  mayHoldOff(): boolean
  /** A `take` may be offered its value, and then give a lease that is filled already. */
  change(change: Change, offer?: Offer): Promise<ChangeResult>
  clear(marker?: TagMarker): Promise<void>
  /** Text that changes whenever all of the cache's entries are invalidated. */
  generation(): Promise<string>
  /** The ids of the entries, as text, in no order and perhaps more than once. */
  ids(): AsyncIterableIterator<string>
}

export function readOne(store: Store, id: KeyId): Promise<ReadResult> {
  return new Promise((answer) => store.read({ id, answer }))
}

/** How another instance's message came. `sentAt` is on our clock. */
export interface Arrival {
  readonly sender: string
  readonly sentAt: number
  readonly tookMs: number
}

export interface HistoryListener {
  /** Without an id, it is the whole cache that was invalidated. */
  received(id: KeyId | undefined, operation: string, arrival: Arrival, isCounted?: boolean): void
}

/** How a store tells a cache of the fleet's invalidations. */
export interface StoreListener {
  readonly history: HistoryListener
  /** An operator has chosen the mode for the fleet, or has handed it back to the policy. */
  obey(mode: Mode | undefined): void
  drop(id: KeyId, cause: RemovalCause): void
  dropAll(cause: RemovalCause): void
  /** Invalidations may have been missed. */
  gap(): void
  /** Every invalidation delivered before `sentAt` has been applied. */
  heard(sentAt: number): void
  /** Whether the local tier has been hit since the last call. */
  wasRead(): boolean
}

/** How a fleet tells an instance of the invalidations that may concern any of its caches. */
export interface TagListener {
  readonly history: HistoryListener
  invalidate(tags: readonly string[], cause: 'explicit' | 'remote'): void
  /** Ends the entries that were built from these keys. */
  invalidateKeys(cache: string, ids: readonly KeyId[], cause: 'explicit' | 'remote'): void
}

export interface StoreOptions extends Pick<ResolvedPolicy, 'maxStaleness' | 'refreshAfterWrite'> {
  readonly cache: string
  /** Names the options that decide a key's id. */
  readonly addressing: string
  /** Tells apart the entries of releases with different `schemaVersion`s or formats. */
  readonly variant: number
  readonly versioned: boolean
  readonly settings: SharedSettings
  /** Lets keys past the cache's filter. Where the fleet has one, this precedes each change. */
  admit(ids: readonly KeyId[]): Promise<void>
}

/** All instances with the same Redis database and namespace; or, without Redis, this one alone. */
export interface Fleet {
  openStore(listener: StoreListener, options: StoreOptions): Store
  /**
   * Emits `connected` when what has failed is worth another try, and `deposed` when a Cluster's node has been replaced,
   * so that what was lately read from it may have been old.
   */
  readonly events: EventEmitter<{ connected: []; deposed: [] }>
  /** The position of the latest message. Other instances' invalidations up to it have reached the local tiers. */
  readonly heard: Position
  /** The longest `maxStaleness` of the strong caches that are known of, or 0. */
  readonly strong: number
  /** Whether changes have been made that a failover could lose unnoticed, because a replica is slow. */
  readonly isUnconfirmed: boolean
  /** Resolves once strong readers have dropped the entries. */
  invalidateTags(tags: readonly string[], marker?: TagMarker): Promise<void>
  /** Invalidates everything in the namespace. */
  newEpoch(): Promise<void>
  close(): Promise<void>
}
