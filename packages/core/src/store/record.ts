import type { ResolvedPolicy } from '../api/policy.js'
import { fingerprint } from '../keys/address.js'
import { NO_TAGS } from '../keys/tags.js'
import type { Lease, Stamp } from './lease.js'
import { TOKEN_BYTES } from './token.js'

/*
 * A record is one Redis string, so that its guard and its entries are evicted together:
 *
 *   format (1) | length of the guard (4) | guard | an entry for each schemaVersion in use
 *
 * Only scripts read the guard (see scripts/guard.ts). Of an entry, they read up to `version`.
 * Numbers are big-endian, and times are the milliseconds of the server that holds the record.
 */
export const FORMAT = 0xe1
const HEAD = 5

/** The layout of an entry past `version`. It is part of the variant, so entries of another are misses. */
const ENTRY_FORMAT = 3

const ID = 4
const VARIANT = ID + TOKEN_BYTES
const KEEP_UNTIL = VARIANT + 4
const VERSION = KEEP_UNTIL + 8
const SERVER = VERSION + 8
const EPOCH = SERVER + 4
const TICK = EPOCH + 8
const WRITTEN_AT = TICK + 8
const EXPIRES_AT = WRITTEN_AT + 8
const POLICY_LIFE = EXPIRES_AT + 8
const SIZE = POLICY_LIFE + 4
const METADATA_LENGTH = SIZE + 4
const METADATA = METADATA_LENGTH + 4

/** Tells apart the entries of releases with different `schemaVersion`s or formats. */
export function variantOf({ schemaVersion = '' }: Pick<ResolvedPolicy, 'schemaVersion'>): number {
  return fingerprint(`${ENTRY_FORMAT}:${schemaVersion}`)
}

/** Where an entry's stamp begins and ends, for a script that puts in its own. */
export const STAMP = { start: SERVER, end: WRITTEN_AT }

export interface Metadata {
  readonly tags: readonly string[]
  /** How many of the tags, from the first, were given in the call rather than taken from the value. */
  readonly given: number
  /** What the id leaves out of the key; see `shapeOf`. Empty where the id is enough. */
  readonly shape: string
  /**
   * Only in a derived entry, whose tags are judged by it: the tick that its instance had heard on the bus when its load
   * began. A reply may have shown a later one, whose invalidation had not yet reached the local copies that it read.
   */
  readonly heard: number | undefined
}

export const NO_METADATA: Metadata = { tags: NO_TAGS, given: 0, shape: '', heard: undefined }

export interface EntryContents {
  readonly metadata: Metadata
  readonly version: number | undefined
  readonly writtenAt: number
  readonly expiresAt: number
  /** Later than `expiresAt` where the entry may stand in for a failed load. */
  readonly keepUntil: number
  /** In seconds, the life that the policy gave it before jitter; 0 if its call chose one. */
  readonly policyLife: number
  /** About how many bytes the decoded value takes in a process. */
  readonly size: number
  /** Empty for "no such row". */
  readonly payload: Buffer
}

/** An entry as it was read. It points into the reply, and must not be kept. */
export class StoredEntry implements Omit<Stamp, 'gaps'>, EntryContents {
  /** Where its payload begins. */
  readonly start: number
  readonly server: number
  readonly epoch: number
  readonly tick: number
  readonly writtenAt: number
  readonly expiresAt: number
  readonly metadata: Metadata
  readonly #at: number

  constructor(
    readonly bytes: Buffer,
    at: number,
    readonly end: number,
    /** Set if a later entry has another stamp, as one of release 0.1.0 does, whose `refresh` leaves ours standing. */
    readonly isSuperseded = false,
  ) {
    const metadataEnd = at + METADATA + uint32(bytes, at + METADATA_LENGTH)
    if (metadataEnd > end) throw new Error('its metadata is cut off')
    this.start = metadataEnd
    this.server = uint32(bytes, at + SERVER)
    this.epoch = double(bytes, at + EPOCH)
    this.tick = double(bytes, at + TICK)
    this.writtenAt = double(bytes, at + WRITTEN_AT)
    this.expiresAt = double(bytes, at + EXPIRES_AT)
    this.metadata =
      metadataEnd === at + METADATA
        ? NO_METADATA
        : readMetadata(bytes.toString('utf8', at + METADATA, metadataEnd))
    this.#at = at
  }

  /** The token of the lease under which it was written. */
  get id(): string {
    return idOf(this.bytes, this.#at)
  }

  get keepUntil(): number {
    return double(this.bytes, this.#at + KEEP_UNTIL)
  }

  get policyLife(): number {
    return uint32(this.bytes, this.#at + POLICY_LIFE)
  }

  get size(): number {
    return uint32(this.bytes, this.#at + SIZE)
  }

  /** None is stored as NaN, which to the scripts is neither above nor below any other. */
  get version(): number | undefined {
    const version = double(this.bytes, this.#at + VERSION)
    return Number.isNaN(version) ? undefined : version
  }

  get payload(): Buffer {
    return this.bytes.subarray(this.start, this.end)
  }
}

/** The record's entry for `variant`, or its first without one. Throws for bytes that are no record of this format. */
export function findEntry(record: Buffer, variant: number | undefined): StoredEntry | undefined {
  if (record.length < HEAD || record[0] !== FORMAT) throw new Error('it has another format')
  let at = HEAD + uint32(record, 1)
  for (let server: number | undefined, isMixed = false; at !== record.length; ) {
    const end = at + SERVER > record.length ? Number.NaN : at + uint32(record, at)
    if (!(end >= at + SERVER && end <= record.length)) throw new Error('it is cut off')
    server ??= uint32(record, at + SERVER)
    isMixed ||= uint32(record, at + SERVER) !== server
    if (variant === undefined || uint32(record, at + VARIANT) === variant)
      return new StoredEntry(record, at, end, isMixed)
    at = end
  }
  return undefined
}

/** The token of the lease under which the entry at `at` was written. */
export function idOf(bytes: Buffer, at = 0): string {
  return bytes.toString('latin1', at + ID, at + VARIANT)
}

/** The start of a record that has no guard. */
export const UNGUARDED = Buffer.from([FORMAT, 0, 0, 0, 0])

export interface EntryToWrite {
  readonly lease: Lease
  readonly contents: EntryContents
}

/** The entries one after another, as the fill script takes them. */
export function writeEntries(entries: readonly EntryToWrite[], variant: number): Buffer {
  const metadata = entries.map(({ contents }) => writeMetadata(contents.metadata))
  let size = 0
  for (const [index, { contents }] of entries.entries()) {
    size += METADATA + Buffer.byteLength(metadata[index] as string) + contents.payload.length
  }
  const bytes = Buffer.allocUnsafe(size)
  const view = new DataView(bytes.buffer, bytes.byteOffset, size)
  let at = 0
  for (const [index, { lease, contents }] of entries.entries()) {
    const metadataLength = metadata[index] === '' ? 0 : bytes.write(metadata[index] as string, at + METADATA)
    const length = METADATA + metadataLength + contents.payload.length
    const heldUntil = lease.holdUntil + lease.offset
    view.setUint32(at, length)
    for (let i = 0; i < TOKEN_BYTES; i++) bytes[at + ID + i] = lease.token.charCodeAt(i)
    view.setUint32(at + VARIANT, variant)
    view.setFloat64(at + KEEP_UNTIL, Math.min(contents.keepUntil, heldUntil))
    view.setFloat64(at + VERSION, contents.version ?? Number.NaN)
    view.setUint32(at + SERVER, lease.stamp.server)
    view.setFloat64(at + EPOCH, lease.stamp.epoch)
    view.setFloat64(at + TICK, lease.stamp.tick)
    view.setFloat64(at + WRITTEN_AT, contents.writtenAt)
    view.setFloat64(at + EXPIRES_AT, Math.min(contents.expiresAt, heldUntil))
    view.setUint32(at + POLICY_LIFE, contents.policyLife)
    view.setUint32(at + SIZE, contents.size)
    view.setUint32(at + METADATA_LENGTH, metadataLength)
    bytes.set(contents.payload, at + METADATA + metadataLength)
    at += length
  }
  return bytes
}

function writeMetadata({ tags, given, shape, heard }: Metadata): string {
  return tags.length === 0 && shape === '' ? '' : JSON.stringify([shape, given, heard, ...tags])
}

function readMetadata(json: string): Metadata {
  const [shape, given, heard, ...tags]: unknown[] = JSON.parse(json)
  if (
    typeof shape !== 'string' ||
    typeof given !== 'number' ||
    (typeof heard !== 'number' && heard !== null) ||
    !tags.every((tag) => typeof tag === 'string')
  ) {
    throw new Error('its metadata is malformed')
  }
  return { tags, given, shape, heard: heard ?? undefined }
}

// Buffer's own readers check their arguments each time, which shows in the cost of a Redis hit.
const scratch = new DataView(new ArrayBuffer(8))

function uint32(bytes: Buffer, at: number): number {
  const high = ((bytes[at] as number) << 24) | ((bytes[at + 1] as number) << 16)
  return (high | ((bytes[at + 2] as number) << 8) | (bytes[at + 3] as number)) >>> 0
}

function double(bytes: Buffer, at: number): number {
  scratch.setUint32(0, uint32(bytes, at))
  scratch.setUint32(4, uint32(bytes, at + 4))
  return scratch.getFloat64(0)
}
