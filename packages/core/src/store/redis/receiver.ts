import type { Invalidation } from '@tiercel/invalidation/internal'
import { cacheOfTag, isPlainTag, isUnrecordedTag, isUsersTag, unrecordedTag } from '../../keys/tags.js'
import { MARKER_MS, Operation, REPEATED, type TagListener } from '../store.js'
import type { CacheSync } from './cache-sync.js'
import { TICKS_PER_MS } from './scripts/home.js'
import type { Stamps } from './stamps.js'

type Message<Kind> = Extract<Invalidation, { kind: Kind }>

/** Applies the invalidations that come over the bus to an instance's caches. */
export class Receiver {
  constructor(
    private readonly stamps: Stamps,
    private readonly syncs: ReadonlyMap<string, CacheSync>,
    private readonly localTags: TagListener,
  ) {}

  /** Says whether a request for acknowledgement concerns us. */
  receive(message: Invalidation): boolean {
    const { stamps } = this
    const isOwn = message.from === stamps.instance
    if (message.kind === 'keys') this.#keys(message)
    else {
      const { epoch, tick } = message
      const markedUntil = message.kind === 'tags' && message.isMarked ? tick / TICKS_PER_MS + MARKER_MS : 0
      if (!isOwn) stamps.observe({ epoch, tick, tagTick: tick, markedUntil })
      if (message.kind === 'tags') this.#tags(message, isOwn)
    }
    return stamps.strongFor > 0 && !isOwn
  }

  /** A tag that was invalidated may be one that other instances give to these caches' entries. */
  forgetUntagged(): void {
    for (const sync of this.syncs.values()) if (sync.isTaggedElsewhere) sync.forget()
  }

  #keys(message: Message<'keys'>): void {
    const { recent, tick: known, heardTick } = this.stamps
    // Release 0.1.0 raises no tick for a key.
    const tick = message.at === undefined ? known + 1 : heardTick
    recent.addKeys(message.cache, message.keys, tick)
    const sync = this.syncs.get(message.cache)
    const own = sync?.options.addressing ?? ''
    const { addressing = own, keys, operations = Operation.invalidate } = message
    if (sync === undefined || (addressing !== own && !addressing.split('|').includes(own))) {
      if (sync !== undefined) recent.add([unrecordedTag(message.cache)], tick)
      sync?.forget()
      this.localTags.invalidateKeys(message.cache, keys, 'remote')
      return
    }
    const arrival = this.stamps.home.arrivalOf(message)
    let index = 0
    for (const id of keys) {
      sync.listener.drop(id, 'remote')
      if (operations === REPEATED) continue
      sync.listener.history.received(id, operations.charAt(index++) || operations, arrival)
    }
  }

  #tags(message: Message<'tags'>, isOwn: boolean): void {
    const { tags } = message
    const cause = isOwn ? 'explicit' : 'remote'
    this.stamps.recent.add(tags, message.tick)
    const arrival = this.stamps.home.arrivalOf(message)
    const operation = message.isMarked ? Operation.mark : Operation.invalidate
    for (const tag of tags) {
      const cache = cacheOfTag(tag)
      const sync = cache === undefined ? undefined : this.syncs.get(cache)
      sync?.raise(message, cause)
      if (isOwn) continue
      if (cache === undefined) this.localTags.history.received(tag, operation, arrival, isPlainTag(tag))
      else sync?.listener.history.received(undefined, operation, arrival)
    }
    // Our own were applied when they were confirmed, unless `Changes` sent them. A late echo must undo nothing.
    this.localTags.invalidate(isOwn ? tags.filter(isUnrecordedTag) : tags, cause)
    if (!isOwn && tags.some(isUsersTag)) this.forgetUntagged()
  }
}
