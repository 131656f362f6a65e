import type { KeyId } from '../keys/key.js'
import { isUsersTag, tagsOfKeys, unrecordedTag } from '../keys/tags.js'
import { InProgress } from '../runtime/in-progress.js'
import { RecentTags } from '../store/recent-tags.js'
import type { TagListener } from '../store/store.js'
import type { History } from './history.js'

/** Whatever must hear at once when a tag is invalidated, such as a load. */
export interface TagWatcher {
  abandon(): void
}

/** One tag, from its first use until it is invalidated. Whatever still holds it then is invalid. */
export class LocalTag {
  invalidatedBy: 'explicit' | 'remote' | undefined = undefined
  holders = 0
  watchers: Set<TagWatcher> | undefined

  constructor(readonly tag: string) {}
}

/** The tags of an instance's local entries and running loads. Invalidating one touches no entry. */
export class LocalTags implements TagListener {
  /** How many tags have been invalidated while they were held. Until it rises, no entry need look at its own again. */
  ended = 0
  /** The tags of what this instance is writing or bypassing. Nothing that carries one is kept or read from Redis. */
  readonly writing = new InProgress<string>()
  readonly #tags = new Map<string, LocalTag>()
  /** A load learns of its tags late, perhaps after their invalidation. */
  readonly #recent = new RecentTags({ tick: 0 })

  constructor(readonly history: History) {}

  /** Rises with each invalidation of users' tags. */
  get sequence(): number {
    return this.#recent.latest.tick
  }

  hold(name: string, watcher?: TagWatcher): LocalTag {
    const tag = this.#tags.get(name) ?? new LocalTag(name)
    if (tag.holders++ === 0) this.#tags.set(name, tag)
    if (watcher !== undefined) tag.watchers = (tag.watchers ?? new Set()).add(watcher)
    return tag
  }

  release(tags: Iterable<LocalTag>, watcher?: TagWatcher): void {
    for (const tag of tags) {
      if (watcher !== undefined) tag.watchers?.delete(watcher)
      if (--tag.holders === 0 && tag.invalidatedBy === undefined) this.#tags.delete(tag.tag)
    }
  }

  invalidate(names: readonly string[], cause: 'explicit' | 'remote'): void {
    this.#recent.add(names.filter(isUsersTag), { tick: this.sequence + 1 })
    for (const name of names) this.#end(name, cause)
  }

  invalidateKeys(cache: string, ids: readonly KeyId[], cause: 'explicit' | 'remote'): void {
    if (this.#tags.size === 0 || ids.length === 0 || !this.#tags.has(unrecordedTag(cache))) return
    for (const name of tagsOfKeys(cache, ids)) this.#end(name, cause)
  }

  isBeingWritten(names: readonly string[]): boolean {
    return !this.writing.isEmpty && names.some((name) => this.writing.has(name))
  }

  /** Whether any of users' tags among these has been invalidated since that `sequence`. */
  hasEndedSince(sequence: number, names: readonly string[]): boolean {
    if (sequence === this.sequence) return false
    const given = names.filter(isUsersTag)
    return given.length > 0 && this.#recent.latestOf(given).tick > sequence
  }

  #end(name: string, cause: 'explicit' | 'remote'): void {
    const tag = this.#tags.get(name)
    if (tag === undefined) return
    tag.invalidatedBy = cause
    this.ended++
    this.#tags.delete(name)
    for (const watcher of tag.watchers ?? []) watcher.abandon()
  }
}
