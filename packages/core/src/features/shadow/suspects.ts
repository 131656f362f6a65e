import type { StaleEvent } from '../../api/events.js'
import type { Address } from '../../keys/address.js'
import type { KeyId } from '../../keys/key.js'
import { cacheTag, keyTag, unrecordedTag } from '../../keys/tags.js'
import type { LocalEntry } from '../../local/entry.js'
import type { LocalTag, LocalTags, TagWatcher } from '../../local/tags.js'
import type { LoadParts } from '../../read/parts.js'
import { after, type Cancel, outside } from '../../runtime/timers.js'
import type { Invalidator } from '../../write/invalidator.js'
import { graceOf } from '../audit/auditor.js'

export interface SuspectsParts
  extends Pick<
    LoadParts,
    'where' | 'party' | 'policy' | 'clock' | 'reporter' | 'entries' | 'state' | 'store' | 'tags'
  > {
  readonly invalidator: Invalidator
}

/** Past so many, the keys that were found stale are no longer told apart. */
const MOST_SUSPECTS = 10_000

/** An entry that a read would have been given. It hears of whatever would end that entry, as one built from it would. */
export class Witness implements TagWatcher {
  isInvalidated = false
  readonly #held: LocalTag[]

  constructor(
    private readonly tags: LocalTags,
    cache: string,
    readonly address: Address,
    /** `undefined` for a key that the filter turned away. */
    readonly entry: LocalEntry | undefined,
    readonly tier: StaleEvent['tier'],
  ) {
    const names = [unrecordedTag(cache), cacheTag(cache), keyTag(cache, address.id), ...(entry?.tags ?? [])]
    this.#held = names.map((name) => tags.hold(name, this))
  }

  abandon(): void {
    this.isInvalidated = true
  }

  release(): void {
    this.tags.release(this.#held.splice(0), this)
  }
}

interface Suspect {
  readonly witness: Witness
  /** As it may be shown. Its caller may change an array or object afterwards. */
  readonly key: unknown
  /** Reads that differed before it was blamed. */
  reads: number
  isBlamed: boolean
  cancel: Cancel
}

/** Entries that differed from the source. One is blamed only if no invalidation follows, since a write may be in flight. */
export class Suspects {
  readonly #suspects = new Map<KeyId, Suspect>()
  #hasOverflowed = false
  #hasWarned = false

  constructor(
    private readonly parts: SuspectsParts,
    private readonly blamed: (reads: number) => void,
  ) {}

  /** It takes over the witness, which stands for so many `reads`. */
  add(witness: Witness, reads: number): void {
    const { state, invalidator } = this.parts
    // Its read has outlasted shadow mode, so `repair` has already run.
    const isLate = state.mode !== 'shadow' && !state.isClosed
    if (isLate) void invalidator.invalidate(witness.address.id)
    if (isLate || state.isClosed || witness.isInvalidated || this.#isHeldOff(witness)) witness.release()
    else this.#suspect(witness, reads)
  }

  /** An entry that was loaded around a write is given a short life, for the very reason that it may be old. */
  #isHeldOff({ entry }: Witness): boolean {
    const { expireAfterWrite } = this.parts.policy
    const grace = graceOf(this.parts)
    const isAlwaysShort = typeof expireAfterWrite === 'number' && expireAfterWrite <= 2 * grace
    return entry !== undefined && entry.expiresAt - entry.writtenAt <= grace && !isAlwaysShort
  }

  #suspect(witness: Witness, reads: number): void {
    const { id } = witness.address
    const known = this.#suspects.get(id)
    if (known !== undefined && this.#stands(known)) {
      if (known.isBlamed) this.blamed(reads)
      else known.reads += reads
      witness.release()
      return
    }
    // One that still awaits its verdict keeps its timer.
    if (known?.isBlamed) this.#forget(known)
    const key = this.parts.entries.addressing.shown(witness.address)
    const cancel = outside(() => after(graceOf(this.parts), () => this.#judge(suspect), { unref: true }))
    const suspect: Suspect = { witness, key, reads, isBlamed: false, cancel }
    this.#suspects.set(id, suspect)
  }

  /** Invalidates what is known to be stale, before any read can be given it. */
  repair(): void {
    const { invalidator } = this.parts
    const standing = [...this.#suspects.values()].filter((suspect) => this.#stands(suspect))
    for (const suspect of this.#suspects.values()) this.#forget(suspect)
    if (this.#hasOverflowed) void invalidator.clear()
    else for (const { witness } of standing) void invalidator.invalidate(witness.address.id)
    this.#hasOverflowed = false
  }

  #stands({ witness }: Suspect): boolean {
    return (
      !witness.isInvalidated &&
      this.parts.clock.now() < (witness.entry?.expiresAt ?? Number.POSITIVE_INFINITY)
    )
  }

  #judge(suspect: Suspect): void {
    const { state, clock, party, reporter, where } = this.parts
    const { address, tier, isInvalidated } = suspect.witness
    // An instance that does not hear the bus cannot know that no invalidation was sent.
    const isBlamed = !isInvalidated && clock.now() < state.trust.until
    suspect.isBlamed = isBlamed
    const isKept = isBlamed && this.#suspects.get(address.id) === suspect && this.#stands(suspect)
    if (!isKept) this.#forget(suspect)
    else if (this.#suspects.size > MOST_SUSPECTS) this.#makeRoom()
    if (!isBlamed) return
    this.blamed(suspect.reads)
    const key = suspect.key
    reporter.emit('stale', {
      cache: party.name,
      key,
      scope: address.scope,
      tier,
      foundBy: 'shadow',
      repaired: false,
    })
    if (this.#hasWarned) return
    this.#hasWarned = true
    reporter.logger.warn(
      { cache: party.name },
      `${where} would have served an old value, so some write does not invalidate it (listen to the "stale" event for the keys)`,
    )
  }

  #makeRoom(): void {
    for (const oldest of this.#suspects.values()) {
      if (!oldest.isBlamed) continue
      this.#hasOverflowed ||= this.#stands(oldest)
      this.#forget(oldest)
      return
    }
  }

  #forget(suspect: Suspect): void {
    const { witness, cancel } = suspect
    cancel()
    witness.release()
    if (this.#suspects.get(witness.address.id) === suspect) this.#suspects.delete(witness.address.id)
  }
}
