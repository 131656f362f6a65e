import { cacheTag, isUnrecordedTag, isUsersTag } from '../../keys/tags.js'
import { ignore } from '../../runtime/reporter.js'
import type { Lease } from '../lease.js'
import type { EntryContents } from '../record.js'
import type { FillResult } from '../store.js'
import type { CacheSync } from './cache-sync.js'
import type { Stamps } from './stamps.js'

/** A claim knows nothing of the entry's tags, so their hold-offs and markers are looked up just before its fill. */
export class TagFence {
  /** The inner caches whose writers we have told to record their keys. */
  readonly #followed = new Set<string>()

  constructor(
    private readonly stamps: Stamps,
    private readonly sync: CacheSync,
  ) {}

  /** Notes the hold-offs on the lease. It gives a promise only if the fill must wait, of a result only if it must not be sent. */
  check(lease: Lease, contents: EntryContents): Promise<FillResult | undefined> | undefined {
    const life = contents.keepUntil - contents.writtenAt
    const { tags } = contents.metadata
    const remembering = this.remember(contents)
    return this.#lookUp(lease, tags, life) ?? remembering
  }

  /** A tag without a key of its own is judged by a floor, which rises as others are invalidated. */
  remember({ metadata: { tags }, keepUntil, writtenAt }: EntryContents): Promise<undefined> | undefined {
    if (tags.length === 0) return undefined
    this.stamps.recent.follow(tags)
    const remembering = this.stamps.tags.remember(tags, keepUntil - writtenAt).then(ignore, ignore)
    const known = this.#followed.size
    for (const tag of tags) if (isUnrecordedTag(tag)) this.#followed.add(tag)
    // Until Redis has it, a write of any key of the inner cache would end the entry.
    return this.#followed.size > known ? remembering.then(() => undefined) : undefined
  }

  #lookUp(lease: Lease, tags: readonly string[], life: number): Promise<FillResult | undefined> | undefined {
    const { stamps, sync } = this
    const { home } = stamps
    const { claimedAt } = lease
    const since = claimedAt ?? home.router.environment.clock.now()
    // An invalidation after the stamp ends the entry anyway.
    const latest = Math.min(lease.stamp.tick, stamps.tagTick)
    const mayBeHeldOff = claimedAt !== undefined && sync.holdOffEnd(latest) > claimedAt
    const mayBeMarked = stamps.markedUntil - home.offset > since
    if (!mayBeHeldOff && !mayBeMarked) return undefined
    const given = tags.filter(isUsersTag)
    // The message of a clear may still be on its way.
    if (given.length === 0 && sync.knowsUpTo(latest) && !(mayBeMarked && sync.markedUntil > since)) {
      lease.holdOff(sync.heldUntil)
      return undefined
    }
    return stamps.tags.remember([cacheTag(sync.options.cache), ...given], life).then(
      ({ tick, markedUntil }) => {
        lease.holdOff(sync.holdOffEnd(tick))
        return markedUntil - home.offset > since ? 'marked' : undefined
      },
      () => {
        lease.holdOff(sync.holdOffEnd(latest))
        return mayBeMarked ? 'away' : undefined
      },
    )
  }
}
