import { slotOf } from '../../client/slots.js'
import type { KeyId } from '../../keys/key.js'
import { cacheTag } from '../../keys/tags.js'
import { keepAlive } from '../../runtime/timers.js'
import type { Lease, Stamp } from '../lease.js'
import type { EntryContents, StoredEntry } from '../record.js'
import type { SharedSettings } from '../settings.js'
import {
  type Change,
  type ChangeResult,
  type ClaimResult,
  type FillResult,
  type LeaseWait,
  MARKER_MS,
  type Offer,
  Operation,
  type ReadRequest,
  type ReadResult,
  type Store,
  type TagMarker,
} from '../store.js'
import type { RedisAccess } from './access.js'
import type { CacheSync } from './cache-sync.js'
import { Changes } from './changes.js'
import { Copies, copyName, type Records } from './copies.js'
import { idOfRecord, recordKey } from './keyspace.js'
import { Leases } from './leases.js'
import { Reads } from './reads.js'

const SCAN_COUNT = 1000

/** One cache's tier in Redis. */
export class RedisStore implements Store {
  readonly keepsEntries = true
  readonly #prefix: string
  readonly #reads: { add(request: ReadRequest): void }
  readonly #leases: Leases
  readonly #changes: Changes

  constructor(
    private readonly redis: RedisAccess,
    private readonly sync: CacheSync,
  ) {
    const { cache, settings } = sync.options
    const originOf = (id: KeyId): number => redis.rolls.idFor(recordKey(this.#prefix, id))
    const open = (copy: number): Records => {
      const prefix = redis.keyspace.records(cache, copy)
      const reads = new Reads(
        redis,
        sync,
        prefix,
        copy === 0 ? undefined : (id, name) => copyName(name, originOf(id)),
      )
      return { reads, leases: new Leases(redis, sync, reads, prefix) }
    }
    const first = open(0)
    const copies = Array.from({ length: settings.shards }, (_, index) => open(index + 1))
    this.#prefix = redis.keyspace.records(cache)
    this.#reads = copies.length === 0 ? first.reads : new Copies(this, first, copies, originOf)
    this.#leases = first.leases
    this.#changes = new Changes(redis, sync)
  }

  get settings(): SharedSettings {
    return this.#changes.settings
  }

  get roundTrip(): number {
    // A claim passes the copies by.
    return this.sync.options.settings.shards > 0 ? 0 : this.redis.router.usualRoundTrip
  }

  get isWrittenBehind(): boolean {
    return this.sync.isWrittenBehind || this.#changes.settings.behind > 0
  }

  get isTaggedElsewhere(): boolean {
    return this.sync.isTaggedElsewhere
  }

  sequence(confirmed: boolean): number {
    return this.redis.stamps.sequences.next(confirmed)
  }

  async generation(): Promise<string> {
    const { router, starting } = this.redis
    await starting.closed
    await this.sync.catchUp(router.environment.clock.now())
    return `${this.sync.epoch}:${this.sync.validFrom}`
  }

  async *ids(): AsyncIterableIterator<string> {
    const { router, starting } = this.redis
    await starting.closed
    const pattern = `${this.#prefix.replace(/[\\*?[\]]/g, '\\$&')}*`
    for (const primary of router.primaries) {
      let cursor = '0'
      do {
        if (primary.connection === undefined) throw primary.cause
        const args = [cursor, 'MATCH', pattern, 'COUNT', SCAN_COUNT]
        const [next, keys] = await primary.connection.call<[string, string[]]>('scan', args)
        cursor = next
        for (const key of keys) yield idOfRecord(this.#prefix, key)
      } while (cursor !== '0')
    }
  }

  wake(): void {
    this.redis.activity.note()
  }

  partOf(id: KeyId): number {
    return slotOf(recordKey(this.#prefix, id))
  }

  read(request: ReadRequest): void {
    this.#reads.add(request)
  }

  tagsHold(entry: StoredEntry, tags: readonly string[]): true | Promise<boolean | undefined> {
    const { stamps, router } = this.redis
    const { heard } = entry.metadata
    const stamp = heard ?? entry.tick
    if (tags.length === 0 || stamp >= (heard === undefined ? stamps.tagTick : stamps.tick)) return true
    if (stamps.recent.stand(tags, stamp) && this.sync.isHeard(router.environment.clock.now())) return true
    return stamps.tags.look(tags, entry.keepUntil - entry.writtenAt).then(
      ({ epoch, tick }) => epoch === entry.epoch && tick <= stamp,
      () => undefined,
    )
  }

  claim(id: KeyId, seen: string): Promise<ClaimResult> {
    return this.#leases.claim(id, seen)
  }

  awaitLease(wait: LeaseWait): Promise<ReadResult | undefined> {
    return this.#leases.awaitLease(wait)
  }

  fill(lease: Lease, contents: EntryContents, sent?: () => void): Promise<FillResult> {
    return this.#leases.fill(lease, contents, sent)
  }

  release(lease: Lease, ms = 0): void {
    this.redis.renewals.release(lease, ms)
  }

  sustain(id: KeyId, token: string): () => void {
    const { markers } = this.redis.renewals
    const marker = { key: recordKey(this.#prefix, id), token }
    markers.add(marker)
    // Readers with another addressing cannot see the marker, so their hold-off is renewed instead.
    const stop = keepAlive(
      MARKER_MS,
      () => this.#changes.hasDisagreed && this.change({ operation: Operation.notify, id, token }),
    )
    return () => stop() ?? markers.delete(marker)
  }

  isCurrent(stamp: Stamp): boolean {
    return this.redis.stamps.isCurrent(stamp)
  }

  mayHoldOff(): boolean {
    const { stamps, router } = this.redis
    return this.sync.holdOffEnd(stamps.tagTick) > router.environment.clock.now()
  }

  change(change: Change, offer?: Offer): Promise<ChangeResult> {
    return offer === undefined ? this.#changes.apply(change) : this.#changes.offer(change, offer)
  }

  async clear(marker?: TagMarker): Promise<void> {
    const { connecting, activity } = this.redis
    activity.note()
    await connecting.closed
    this.sync.raise(
      await this.redis.stamps.invalidate([cacheTag(this.sync.options.cache)], { marker }),
      'explicit',
    )
  }
}
