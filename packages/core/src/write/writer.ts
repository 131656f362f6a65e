import type { Reservation, SetResult } from '../api/calls.js'
import { Caller } from '../dependencies/caller.js'
import { runWrite } from '../dependencies/transaction.js'
import type { Address } from '../keys/address.js'
import type { KeyId } from '../keys/key.js'
import { type Call, FILL, isOlder, refreshCall } from '../read/call.js'
import type { Draft } from '../read/entries.js'
import type { LoadParts } from '../read/parts.js'
import type { Reader } from '../read/reader.js'
import { awaitAnswer } from '../read/waiters.js'
import { checkOptions } from '../runtime/options.js'
import { ignore } from '../runtime/reporter.js'
import { after } from '../runtime/timers.js'
import { LEASE_MS, type Lease, type Stamp } from '../store/lease.js'
import type { EntryContents } from '../store/record.js'
import { type Change, type ChangeResult, Operation, readOne } from '../store/store.js'
import { newToken } from '../store/token.js'
import type { Invalidator } from './invalidator.js'
import type { Outbox } from './outbox.js'
import { confirmWrite, refuseWrite } from './strong.js'

export interface Marker {
  /** False if Redis was away. */
  readonly isPlaced: boolean
  /** Removes it and invalidates again. With a draft, it then stores that if nothing else touched the key. */
  unmark(draft?: Draft): Promise<void>
}

export interface WriterParts
  extends Pick<LoadParts, 'where' | 'clock' | 'entries' | 'state' | 'store' | 'tags'> {
  readonly loadTimeout: number
  readonly reader: Reader
  readonly invalidator: Invalidator
  readonly outbox: Outbox
  readonly closing: AbortSignal
  /** The cache's unflushed writes, while the fleet may have any. */
  pending(): { mayExist(id: KeyId): Promise<boolean>; drain(id: KeyId): Promise<void> } | undefined
}

/** One cache's writes. Whatever they store goes through the fill of a load, and is fenced like any other. */
export class Writer {
  constructor(private readonly parts: WriterParts) {}

  async set(address: Address, value: unknown, call: Call | undefined): Promise<SetResult> {
    const { entries, state, clock, tags, reader, invalidator } = this.parts
    const { id } = address
    // A life that is given to `set` is usually a token's or a session's own, so it has no jitter.
    const draft = entries.draft(
      address,
      value,
      call,
      undefined,
      call?.expireAfterWrite === undefined ? undefined : 0,
    )
    const { version } = draft
    if (version !== undefined && isOlder(version, reader.peek(id)?.details?.version)) return 'skipped'
    if (draft.life <= 0 || !state.mayKeep(id))
      return (await invalidator.invalidate(id, version)) === 'queued' ? 'queued' : 'skipped'
    const change = { operation: Operation.take, id, token: newToken(), version }
    const startedAt = clock.now()
    const drops = state.countDrops(id)
    const stored = ({ lease }: ChangeResult): SetResult | Promise<SetResult> => {
      // Two drops are its own. No fill will find out whether any other came after it.
      const isOvertaken = drops() > 2 && lease?.isFilled
      return lease === undefined
        ? 'skipped'
        : this.#store(address, draft, lease, startedAt, change, { isCacheOnly: true, isOvertaken })
    }
    const failed = (): SetResult => {
      drops()
      return invalidator.queue(change)
    }
    // Only a fill is checked against this instance's own writes of tags, and against pending writes.
    const mayOffer = tags.writing.isEmpty && this.parts.pending() === undefined
    const contents = (lease: Lease): EntryContents => entries.contents(draft, lease, clock.now())
    return invalidator.change(
      change,
      'replaced',
      stored,
      failed,
      mayOffer ? { bytes: draft.payload.length, contents } : undefined,
    )
  }

  /** Runs `write` under a marker. `isDirect` if it goes to the source. */
  async update<T>(
    address: Address,
    write: (marker: Marker) => T | PromiseLike<T>,
    draft?: Draft,
    isDirect = true,
  ): Promise<T> {
    const marker = await this.mark(address, isDirect)
    return runWrite(
      () => write(marker),
      (hasSucceeded) => marker.unmark(hasSucceeded ? draft : undefined),
    )
  }

  /** Invalidates the key, and keeps it from being cached until the marker is removed or this process dies. */
  async mark(address: Address, isDirect = true): Promise<Marker> {
    const { state, store, clock, where, invalidator, outbox } = this.parts
    const { id } = address
    const token = newToken()
    const ends = [store.sustain(id, token), state.beginWrite(id), outbox.begin()]
    const end = (): void => ends.forEach((each) => void each())
    const change = { operation: Operation.mark, id, token }
    const startedAt = clock.now()
    const failed = (cause: unknown): undefined => {
      if (store.settings.strong === 0) return undefined
      end()
      // The marker may have been placed, though we had no reply.
      invalidator.queue(change)
      throw refuseWrite(where, cause)
    }
    const marked = ({ stamp }: ChangeResult): Stamp | undefined =>
      store.settings.strong > 0 && outbox.delivery() === 'queued'
        ? failed(new Error('a replica is stalled'))
        : stamp
    const stamp = await invalidator.change(change, 'explicit', marked, failed)
    const unmark: Marker['unmark'] = async (draft) => {
      end()
      const isStored = draft !== undefined && stamp !== undefined && draft.life > 0 && state.mode !== 'bypass'
      const closing = {
        operation: isStored ? Operation.handOver : Operation.unmark,
        id,
        token,
        version: draft?.version,
      }
      await invalidator.change<unknown>(
        closing,
        'explicit',
        ({ lease }) => {
          if (!isStored || lease === undefined) return
          // A tag that was invalidated during the write may concern this value.
          lease.stamp = { ...stamp, server: lease.stamp.server }
          return this.#store(address, draft, lease, startedAt, { operation: Operation.invalidate, id })
        },
        (cause) => (store.settings.strong === 0 ? invalidator.queue(closing) : this.#confirm(closing, cause)),
      )
    }
    // The write must see a pending value, and must not be overwritten by its flush. The marker's reply says if there may be one.
    const pending = isDirect ? this.parts.pending() : undefined
    if (pending !== undefined) {
      await pending.drain(id).catch(async (error: unknown) => {
        await unmark().catch(ignore)
        throw error
      })
    }
    return { isPlaced: stamp !== undefined, unmark }
  }

  /** Loads a key anew while its old value goes on being served, then has the fleet drop the old one. */
  async reload(address: Address, call: Call | undefined): Promise<unknown> {
    const { state, store, where, reader, invalidator, outbox } = this.parts
    const { id } = address
    const kept = refreshCall(state.local.peek(id)?.details?.metadata, call)
    // The entry may have been given its tags by a call on another instance.
    const stored = await readOne(store, id)
    const load = reader.open(address, 'reload', refreshCall(stored.entry?.metadata, kept))
    const caller = Caller.current()
    const answer = awaitAnswer(where, undefined, (waiter) =>
      load.join(reader.followed(waiter, load, caller), caller),
    )
    const [{ entry }, filled] = await Promise.all([answer, load.reload(stored.status !== 'away')])
    if (filled?.result === 'stored') {
      const change = { operation: Operation.notify, id }
      state.history.sent(id, change.operation)
      if (state.local.peek(id) !== entry) state.drop(id, 'replaced')
      await outbox.send(
        () => state.dropDependents(id, 'replaced'),
        () => store.change(change),
        outbox.delivery,
        () => invalidator.queue(change),
      )
      // If the source was behind the cache, the newer version stays.
    } else if (filled?.result !== 'tooOld') await invalidator.invalidate(id)
    return entry?.take()
  }

  /** A load whose loader is the caller's own code, between this call and `fill`. */
  async reserve(address: Address, call: Call | undefined): Promise<Reservation<unknown, unknown>> {
    const { entries, reader, loadTimeout, where } = this.parts
    const load = reader.open(address, 'reserve', call)
    const isLeased = await load.reserve()
    // What the caller reads from the source is then older than the key's truth.
    if (await this.parts.pending()?.mayExist(address.id)) load.skip()
    let isOpen = true
    const close = (): boolean => {
      const wasOpen = isOpen
      isOpen = false
      cancel()
      return wasOpen
    }
    const release = (): void => void (close() && load.end())
    const cancel = after(loadTimeout, release, { unref: true })
    return {
      isLeased,
      release,
      async fill(value, options) {
        const given = { ...call, ...checkOptions(where, FILL, options) }
        // One tenant's value must never go under another's reservation.
        if (entries.addressing.scope() !== address.scope || !close()) return false
        try {
          const { result, wasCurrent } = await load.fill(entries.draft(address, value, given))
          return wasCurrent && (!isLeased || result === 'stored')
        } finally {
          load.end()
        }
      },
    }
  }

  async #store(
    address: Address,
    draft: Draft,
    lease: Lease,
    startedAt: number,
    instead: Change,
    { isCacheOnly = false, isOvertaken = false } = {},
  ): Promise<SetResult> {
    const { state, store, clock, reader, invalidator, outbox } = this.parts
    const load = reader.open(address, 'set', undefined)
    load.adopt(lease, startedAt)
    if (isOvertaken) load.fence.unregister()
    try {
      // The pending write would reach the source, and this value would stay in the cache.
      const pending = isCacheOnly ? this.parts.pending() : undefined
      if (pending !== undefined && (await pending.mayExist(address.id))) return 'skipped'
      const { result } = await load.fill(draft)
      if (result === 'away') return invalidator.queue(instead)
      // A lease that is gone so soon was taken by a later write, which would have replaced the value a moment later.
      if (result === 'leaseGone' && clock.now() - startedAt > LEASE_MS / 2) return 'skipped'
      const isNowhere =
        !store.keepsEntries && result === 'stored' && state.local.peek(address.id) === undefined
      return result === undefined || result === 'tooOld' || result === 'marked' || isNowhere
        ? 'skipped'
        : outbox.delivery()
    } finally {
      load.end()
    }
  }

  #confirm(change: Change, cause: unknown): Promise<void> {
    const { store, where, closing, invalidator } = this.parts
    const landed = new Promise<void>((resolve) => invalidator.queue(change, resolve))
    return confirmWrite(landed, { where, closing, strong: store.settings.strong, cause })
  }
}
