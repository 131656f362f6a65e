import { isDeepStrictEqual } from 'node:util'
import type { StaleEvent } from '../../api/events.js'
import type { ResolvedPolicy } from '../../api/policy.js'
import type { Address } from '../../keys/address.js'
import type { KeyId } from '../../keys/key.js'
import type { LocalEntry } from '../../local/entry.js'
import type { LoadParts } from '../../read/parts.js'
import type { Reader } from '../../read/reader.js'
import { pause } from '../../runtime/timers.js'
import { wasShed } from '../../source/outage.js'
import { looseRequest } from '../../source/source.js'
import { AWAY, type Found, readOne } from '../../store/store.js'
import type { Invalidator } from '../../write/invalidator.js'

/** An entry, and something that no other entry of its key has in that tier. */
interface Held {
  readonly tier: StaleEvent['tier']
  readonly identity: unknown
  readonly entry: LocalEntry
}

/** Entries that differed from the source at a first look. */
export interface Suspect {
  readonly address: Address
  readonly held: readonly Held[]
}

export interface AuditorParts
  extends Pick<LoadParts, 'counts' | 'reporter' | 'entries' | 'store' | 'source'> {
  readonly name: string
  readonly policy: Pick<ResolvedPolicy, 'maxStaleness'>
  readonly reader: Reader
  readonly invalidator: Invalidator
}

/** The longest that a correct write is expected to take from its commit to its invalidation. */
const LONGEST_GRACE = 1000

/** By the end of this time, the invalidation of a write that was in flight must have come. */
export function graceOf({ policy, store }: Pick<AuditorParts, 'policy' | 'store'>): number {
  return Math.min(policy.maxStaleness, LONGEST_GRACE) + store.settings.doubleDelete
}

/** Compares single keys with the source. */
export class Auditor {
  constructor(private readonly parts: AuditorParts) {}

  /** Loads the key if need be, and repairs it if it differs. */
  async verify(address: Address): Promise<void> {
    const { reader } = this.parts
    if (reader.peek(address.id) === undefined) await reader.answer(address, 'warm')
    const suspect = await this.look(address)
    if (suspect === undefined || suspect.held.length === 0) return
    await this.grace()
    await this.lookAgain(suspect, true, 'verify')
  }

  /** The address of an id in Redis, if it has an entry there and its key can be rebuilt. */
  async addressOf(id: KeyId): Promise<Address | undefined> {
    const { addressing } = this.parts.entries
    const result = addressing.isReversible ? await this.#find(id) : undefined
    return result && addressing.rebuild(id, result.entry.metadata.shape)
  }

  /** `undefined` if there was nothing to compare. */
  async look(address: Address): Promise<Suspect | undefined> {
    const held = await this.#held(address)
    if (held.length === 0) return undefined
    const differing = await this.#differing(address, held)
    if (differing !== undefined) this.parts.counts.audited++
    return differing && { address, held: differing }
  }

  grace(signal?: AbortSignal): Promise<void> {
    return pause(graceOf(this.parts), signal)
  }

  /** Blames only an entry that has outlived the grace and still differs. */
  async lookAgain(
    { address, held }: Suspect,
    repair: boolean,
    foundBy: StaleEvent['foundBy'],
  ): Promise<boolean> {
    const { counts, reporter, entries, name: cache, invalidator } = this.parts
    const still = (await this.#held(address)).filter((now) =>
      held.some((then) => then.identity === now.identity),
    )
    const stale = still.length === 0 ? [] : ((await this.#differing(address, still)) ?? [])
    const [first] = stale
    if (first === undefined) return false
    counts.staleFound++
    if (repair) await invalidator.invalidate(address.id)
    const key = entries.addressing.shown(address)
    reporter.emit('stale', { cache, key, scope: address.scope, tier: first.tier, foundBy, repaired: repair })
    return true
  }

  async #find(id: KeyId): Promise<Found | undefined> {
    const result = this.parts.invalidator.covers(id) ? AWAY : await readOne(this.parts.store, id)
    return result.status === 'fresh' || result.status === 'due' ? result : undefined
  }

  /** What a read could be given, Redis's entry first. */
  async #held(address: Address): Promise<Held[]> {
    const held: Held[] = []
    const { entries, invalidator, store, reader } = this.parts
    const found = await this.#find(address.id)
    try {
      const entry = found && entries.ofStored(address, found)
      const isLive = found && entry && found.now < entry.expiresAt && !invalidator.coversTags(entry.tags)
      if (isLive && (await store.tagsHold(found.entry, entry.tags)))
        held.push({ tier: 'redis', identity: found.entry.id, entry })
    } catch {
      // A read would take it for a miss.
    }
    const local = reader.peek(address.id)
    if (local !== undefined) held.push({ tier: 'local', identity: local, entry: local })
    return held
  }

  async #differing(address: Address, held: Held[]): Promise<Held[] | undefined> {
    const { source, entries } = this.parts
    let isSkipped = false
    const skip = (): void => {
      isSkipped = true
    }
    const raw = await new Promise((resolve, timedOut) => {
      // A source that is too busy to be asked has nothing to compare.
      const unlessShed = (error: unknown): void => (wasShed(error) ? resolve(skip()) : timedOut(error))
      source(looseRequest(address, { skip, timedOut })).then(resolve, unlessShed)
    })
    if (isSkipped) return undefined
    const truth = entries.unstored(address, raw, 0).take()
    return held.filter(({ entry }) => !isDeepStrictEqual(entry.take(), truth))
  }
}
