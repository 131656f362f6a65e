import type { Address } from '../keys/address.js'
import type { KeyId } from '../keys/key.js'
import { NO_TAGS } from '../keys/tags.js'
import { backoff, outside } from '../runtime/timers.js'
import type { Metadata } from '../store/record.js'
import { PerRead, taken } from '../values/per-read.js'
import type { LocalTag } from './tags.js'

const NONE: readonly LocalTag[] = []
/** How soon to look again for the result of a refresh that is running elsewhere. */
const LOOK_AGAIN_AFTER = 100
const LONGEST_BACKOFF = 30_000

/** What only some policies need. An entry without it is small, and its hits are checked in two comparisons. */
export class EntryDetails {
  weight = 1
  refreshFailures = 0
  /** Its tags, while it is in the local tier. */
  held: readonly LocalTag[] = NONE
  /** The instance's count of ended tags when its own were last found to stand. */
  checkedAt = -1

  constructor(
    readonly metadata: Metadata,
    readonly version: number | undefined,
    /** Until when it may stand in for a failed load. */
    public keepUntil: number,
    /** `until`, were it not for `expireAfterAccess`. */
    public latest: number,
    public refreshAt: number,
  ) {}
}

/** Not `async`, which would cost a hit more on Node 20. */
function copy(value: PerRead): Promise<unknown> {
  try {
    return Promise.resolve(value.take())
  } catch (error) {
    return Promise.reject(error)
  }
}

/** A decoded value, with its times on this instance's clock. They are whole, which V8 stores in less room. */
export class LocalEntry {
  readonly id: KeyId
  readonly key: unknown
  /** May be a `PerRead`. */
  readonly value: unknown
  readonly writtenAt: number
  expiresAt: number
  /** When its Redis read or its load began. */
  readonly startedAt: number
  /** The end of its life in this tier. */
  until: number
  /** Until when a hit needs no check but that of trust. */
  plainUntil = 0
  /** About how much memory it takes, with its key and value. */
  bytes = 0
  hits = 0
  /** Of its id, for the sample of keys. It is 0 until the first hit. */
  hash = 0
  /** Set while Redis has yet to say whether it took the same value. */
  isUnconfirmed = false
  details: EntryDetails | undefined = undefined
  promise: Promise<unknown> | undefined = undefined

  constructor({ id, key }: Address, value: unknown, writtenAt: number, expiresAt: number, startedAt: number) {
    this.id = id
    this.key = key
    this.value = value
    this.writtenAt = Math.floor(writtenAt)
    this.expiresAt = Math.floor(expiresAt)
    this.startedAt = Math.floor(startedAt)
    this.until = this.expiresAt
  }

  get isAbsent(): boolean {
    return this.value === undefined || this.value === null
  }

  get weight(): number {
    return this.details?.weight ?? 1
  }

  get tags(): readonly string[] {
    return this.details?.metadata.tags ?? NO_TAGS
  }

  get invalidatedTag(): LocalTag | undefined {
    for (const tag of this.details?.held ?? NONE) if (tag.invalidatedBy !== undefined) return tag
    return undefined
  }

  /** Whether none of its tags is invalidated, now that `ended` of the instance's are. */
  tagsStand(ended: number): boolean {
    const { details } = this
    if (details === undefined || details.checkedAt === ended) return true
    if (this.invalidatedTag !== undefined) return false
    details.checkedAt = ended
    return true
  }

  /** Keeps hits from starting another refresh for a while. */
  postponeRefresh(now: number, ms: number = LOOK_AGAIN_AFTER): void {
    if (this.details === undefined) return
    this.details.refreshAt = now + ms
    if (this.plainUntil !== Number.NEGATIVE_INFINITY) this.plainUntil = Math.min(this.until, now + ms)
  }

  /** After each refresh that fails, the next waits longer. */
  backOff(now: number, first: number): void {
    if (this.details)
      this.postponeRefresh(now, backoff(++this.details.refreshFailures, first, LONGEST_BACKOFF))
  }

  /** Ends every use of it by `limit`. */
  shorten(limit: number): void {
    const end = Math.floor(limit)
    this.expiresAt = Math.min(this.expiresAt, end)
    this.until = Math.min(this.until, end)
    this.plainUntil = Math.min(this.plainUntil, end)
    if (this.details === undefined) return
    this.details.latest = Math.min(this.details.latest, end)
    this.details.keepUntil = Math.min(this.details.keepUntil, end)
  }

  take(): unknown {
    return taken(this.value)
  }

  /** The answer to a hit. It is made at the first, and outside its request, whose context it would keep alive. */
  answer(): Promise<unknown> {
    const { value } = this
    // A class's `decode` runs for each copy, and may throw.
    if (value instanceof PerRead) return copy(value)
    this.promise = outside(() => Promise.resolve(value))
    return this.promise
  }
}
