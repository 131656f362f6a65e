import type { ResolvedPolicy } from '../api/policy.js'
import type { Dependencies } from '../dependencies/dependencies.js'
import type { Address, Addressing } from '../keys/address.js'
import { ANY_TAG, entryTags, NO_TAGS } from '../keys/tags.js'
import { EntryDetails, LocalEntry } from '../local/entry.js'
import { check, durationRule, finite, numberRule, type Rule, secret } from '../runtime/options.js'
import type { Lease } from '../store/lease.js'
import { type EntryContents, type Metadata, NO_METADATA, type StoredEntry } from '../store/record.js'
import type { Found } from '../store/store.js'
import { taken } from '../values/per-read.js'
import { sizeOf } from '../values/size.js'
import type { Values } from '../values/values.js'
import type { Call } from './call.js'

/** A value that is ready to be stored. */
export interface Draft
  extends Pick<EntryContents, 'payload' | 'metadata' | 'version' | 'policyLife' | 'size'> {
  /** As it comes back from the codec. */
  readonly value: unknown
  /** Zero or less if it is not to be stored. */
  readonly life: number
  /** For how long after its life it may stand in for a failed load. */
  readonly grace: number
}

/** In place of the life that the policy chose, for an entry whose call chose its life. */
const CHOSEN_BY_CALL = 0
const MOST_SECONDS = 2 ** 32 - 1
/** How far a life that ends at a fixed time, such as a token's, may seem to move between instances. */
const SAME_END_WITHIN = 2000
/** What a local entry takes besides its key and value, and what each tag adds besides its text. */
const ENTRY_BYTES = 270
const TAG_BYTES = 200

const weight = secret(numberRule('zero or a positive number', (value) => value >= 0))
const anyLife = secret(durationRule('a duration such as "5m"', (ms) => !Number.isNaN(ms)))
const anyVersion: Rule<number> = secret({
  expected: finite.expected,
  read: (value) => finite.read(typeof value === 'bigint' || value instanceof Date ? Number(value) : value),
})

/** Makes one cache's entries, from values and from what Redis holds. */
export class Entries {
  /** The longest life that the policy has given a row so far, or 0. */
  longestLife = 0
  /** Set once a loader has given its entry a tag. */
  areNamed = false
  readonly #needsDetails: boolean

  constructor(
    private readonly where: string,
    private readonly policy: ResolvedPolicy,
    readonly addressing: Addressing,
    /** Replaced when a definition is evaluated again, since its classes are then new. */
    public values: Values,
  ) {
    const { expireAfterAccess, refreshAfterWrite, staleIfError, version, maxWeight } = policy
    this.#needsDetails =
      (expireAfterAccess ?? refreshAfterWrite ?? staleIfError ?? version ?? maxWeight) !== undefined
  }

  /** An entry that is handed out like any other, but is not to be stored. */
  unstored(address: Address, value: unknown, now: number): LocalEntry {
    return new LocalEntry(address, this.values.decode(this.values.encode(value)), now, now, now)
  }

  /** The draft of a value that `draft` has refused. It is the loader's own object, and has no life. */
  refused(value: unknown): Draft {
    const payload = this.values.encode(undefined)
    return {
      value,
      payload,
      metadata: NO_METADATA,
      version: undefined,
      life: 0,
      grace: 0,
      policyLife: 0,
      size: 0,
    }
  }

  /** `named` are the tags that its loader gave. Throws for a value that cannot be cached, and passes on what the policy's functions throw. */
  draft(
    address: Address,
    raw: unknown,
    call: Call | undefined,
    named?: Iterable<string>,
    jitter: number = this.policy.jitter,
  ): Draft {
    const { where, policy } = this
    const payload = this.values.encode(raw)
    const value = this.values.decode(payload)
    const row = taken(value)
    const key = this.addressing.intact(address)
    const chosen = call?.expireAfterWrite ?? policy.expireAfterWrite
    const life = this.#life(chosen, row, key)
    const isAbsent = row === undefined || row === null
    const isPolicys = call?.expireAfterWrite === undefined
    if (isPolicys && !isAbsent) this.longestLife = Math.max(this.longestLife, life)
    // A row that does not exist yet may appear under any of the tags that the policy gives.
    const more = named ?? (isAbsent && policy.tags ? [ANY_TAG] : undefined)
    const given = call?.tags ?? NO_TAGS
    const tags = this.#tags(more === undefined ? given : [...new Set([...given, ...more])], row, address)
    const shape = this.addressing.shape(key)
    return {
      payload,
      value,
      metadata:
        tags.length === 0 && shape === ''
          ? NO_METADATA
          : { tags, given: given.length, shape, heard: undefined },
      version: isAbsent
        ? undefined
        : policy.version && check(where, 'the result of version', anyVersion, policy.version(row)),
      life: Math.ceil(life * (1 - jitter * Math.random())),
      // A life that came from the value, such as a token's, is a hard end.
      grace: isAbsent || typeof chosen !== 'number' ? 0 : (policy.staleIfError ?? 0),
      policyLife: isPolicys ? Math.min(Math.ceil(life / 1000), MOST_SECONDS) : CHOSEN_BY_CALL,
      size: Math.max(payload.length, sizeOf(row)),
    }
  }

  /** The draft of a derived entry, whose load began when its instance had `heard` this tick. */
  derive(draft: Draft, { tags, expiresAt, keepUntil }: Dependencies, heard: number, now: number): Draft {
    const life = Math.min(draft.life, Math.floor(expiresAt - now))
    const grace = Math.min(draft.grace, Math.floor(keepUntil - now) - life) || 0
    const followed = tags.names
    const all = [...new Set([...draft.metadata.tags, ...followed])]
    const metadata = followed.length === 0 ? draft.metadata : { ...draft.metadata, tags: all, heard }
    return { ...draft, metadata, life, grace }
  }

  /** What to store in Redis under `lease`. */
  contents(
    { payload, metadata, version, life, grace, policyLife, size }: Draft,
    lease: Lease,
    now: number,
  ): EntryContents {
    const writtenAt = now + lease.offset
    const expiresAt = writtenAt + life
    return {
      metadata,
      version,
      writtenAt,
      expiresAt,
      keepUntil: expiresAt + grace,
      policyLife,
      size,
      payload,
    }
  }

  /** The local entry for a draft, which must end by `limit`. */
  ofDraft(address: Address, draft: Draft, now: number, startedAt: number, limit: number): LocalEntry {
    const entry = new LocalEntry(address, draft.value, now, Math.min(now + draft.life, limit), startedAt)
    const keepUntil = Math.min(now + draft.life + draft.grace, limit)
    return this.#complete(entry, draft, draft.metadata, keepUntil, now)
  }

  /**
   * Another release or service may have written it, so this policy's life and tags are applied too.
   * Throws if the payload cannot be decoded or fails the schema.
   */
  ofStored(address: Address, { entry, offset, asOf, now }: Found, call?: Call): LocalEntry {
    const { expireAfterWrite, tags } = this.policy
    const { policyLife, writtenAt } = entry
    const value = this.values.decode(entry.bytes, entry.start, entry.end)
    const own = policyLife === CHOSEN_BY_CALL ? Number.POSITIVE_INFINITY : expireAfterWrite
    const chosen = typeof call?.expireAfterWrite === 'number' ? call.expireAfterWrite : own
    const row = tags === undefined && typeof chosen === 'number' ? value : taken(value)
    const life = this.#life(chosen, row, address.key)
    // A function such as "until the token ends" now gives only what is left, and that counts from now.
    const isRest =
      typeof chosen !== 'number' &&
      row !== undefined &&
      row !== null &&
      Math.abs(now + offset + life - writtenAt - 1000 * policyLife) < SAME_END_WITHIN
    const expiresAt = Math.min(entry.expiresAt, (isRest ? now + offset : writtenAt) + life)
    const metadata = tags
      ? { ...entry.metadata, tags: this.#tags(entry.metadata.tags, row, address) }
      : entry.metadata
    const local = new LocalEntry(address, value, entry.writtenAt - offset, expiresAt - offset, asOf)
    return this.#complete(local, entry, metadata, this.#needsDetails ? entry.keepUntil - offset : 0, now)
  }

  #life(chosen: ResolvedPolicy['expireAfterWrite'], row: unknown, key: unknown): number {
    const isFixed = typeof chosen === 'number'
    if (row === undefined || row === null)
      return Math.min(this.policy.expireAbsentAfter, isFixed ? chosen : Number.POSITIVE_INFINITY)
    return isFixed ? chosen : check(this.where, 'the result of expireAfterWrite', anyLife, chosen(row, key))
  }

  #tags(known: readonly string[], row: unknown, address: Address): readonly string[] {
    const { tags } = this.policy
    if (tags === undefined || row === undefined || row === null) return known
    return [
      ...new Set([
        ...known,
        ...entryTags(this.where, tags(row, this.addressing.intact(address)), address.scope),
      ]),
    ]
  }

  #complete(
    entry: LocalEntry,
    from: Draft | StoredEntry,
    metadata: Metadata,
    keepUntil: number,
    now: number,
  ): LocalEntry {
    const {
      maxWeight,
      localExpireAfterWrite,
      expireAfterAccess,
      refreshAfterWrite,
      staleIfError = 0,
    } = this.policy
    let overhead = ENTRY_BYTES + sizeOf(entry.id) + (entry.key === entry.id ? 0 : sizeOf(entry.key))
    for (const tag of metadata.tags) overhead += TAG_BYTES + sizeOf(tag)
    entry.bytes = overhead + from.size
    if (localExpireAfterWrite !== undefined)
      entry.until = Math.min(entry.until, Math.floor(now + localExpireAfterWrite))
    entry.plainUntil = entry.until
    if (!this.#needsDetails && metadata.tags.length === 0) return entry
    const refreshAt = entry.writtenAt + (refreshAfterWrite ?? Number.POSITIVE_INFINITY)
    const end = Math.floor(Math.min(keepUntil, entry.expiresAt + staleIfError))
    const standsUntil = end > entry.expiresAt ? end : Number.NEGATIVE_INFINITY
    entry.details = new EntryDetails(metadata, from.version, standsUntil, entry.until, refreshAt)
    if (maxWeight !== undefined) entry.details.weight = this.#weigh(entry, overhead + from.payload.length)
    if (expireAfterAccess !== undefined)
      entry.until = Math.min(entry.until, Math.floor(now + expireAfterAccess))
    const isPlain = expireAfterAccess === undefined && metadata.tags.length === 0
    entry.plainUntil = isPlain ? Math.min(entry.until, refreshAt) : Number.NEGATIVE_INFINITY
    return entry
  }

  #weigh(entry: LocalEntry, bytes: number): number {
    const { weigher } = this.policy
    if (weigher === undefined) return bytes
    const row = entry.take()
    return row === undefined || row === null
      ? 1
      : check(this.where, 'the result of weigher', weight, weigher(row, entry.key))
  }
}
