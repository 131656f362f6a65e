import type { KeyId } from '../keys/key.js'
import { InProgress } from '../runtime/in-progress.js'
import { ShortLivedMap } from '../runtime/short-lived.js'

/** What an invalidation needs of a load. */
export interface Interruptible {
  readonly id: KeyId
  /** Only `RunningLoads` sets it. */
  isRegistered: boolean
  /** Its result is known to be invalid. */
  abandon(): void
  /** Invalidations may have been missed. */
  noticeGap(): void
  /** It is no longer its key's registered load. */
  unregistered(): void
}

/** Each key's registered load. Only that one may be joined, or fill the local tier. */
export class RunningLoads<L extends Interruptible> extends ShortLivedMap<KeyId, L> {
  /** The keys that this instance is writing. */
  readonly writing = new InProgress<KeyId>()

  override set(id: KeyId, load: L): void {
    this.delete(id)
    load.isRegistered = true
    super.set(id, load)
  }

  override delete(id: KeyId): boolean {
    const load = this.size === 0 ? undefined : this.get(id)
    return load !== undefined && this.unregister(load)
  }

  /** Says whether it was registered. */
  unregister(load: L): boolean {
    if (!load.isRegistered) return false
    load.isRegistered = false
    super.delete(load.id)
    load.unregistered()
    return true
  }
}
