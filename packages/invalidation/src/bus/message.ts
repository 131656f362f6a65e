/**
 * The wire format is JSON. The script that publishes a message adds what the sender cannot know beforehand: as the
 * first field a `serial`, with the position of the namespace, and for a tag or epoch message a second line with the
 * position that it produced.
 */
const FORMAT = 1
const SERIAL = /^\{"serial":\[(\d{1,16}),(\d{1,15}),(\d{1,15}),(\d{1,15})\],/

/** How many invalidations have been broadcast. The count starts again in a new series whenever it may have been lost. */
export interface Serial {
  readonly series: number
  readonly count: number
}

/** Where the namespace's count of invalidations stands. */
export interface Position {
  readonly epoch: number
  readonly tick: number
}

/** For those who watch. Release 0.1.0 sends neither. */
export interface Dispatch {
  /** Its host and process id. */
  readonly sender?: string | undefined
  /** When it was sent, in the milliseconds of the server that carries it. */
  readonly at?: number | undefined
}

export interface KeysMessage extends Dispatch {
  readonly kind: 'keys'
  readonly from: string
  readonly cache: string
  readonly keys: readonly (string | number)[]
  /** How the sender turns keys into ids. A receiver that does so differently cannot tell which entries are meant. */
  readonly addressing?: string | undefined
  /** What was done: a letter for each key, or one for all. */
  readonly operations?: string | undefined
  /** Set when the sender waits to hear that the keys were dropped. */
  readonly ack?: number | undefined
}

export interface TagsMessage extends Dispatch {
  readonly kind: 'tags'
  readonly from: string
  readonly tags: readonly string[]
  /** Set when the tags are being written, and have a marker. */
  readonly isMarked?: true | undefined
  /** Set when the sender waits to hear that their entries were dropped. */
  readonly ack?: number | undefined
}

export interface EpochMessage {
  readonly kind: 'epoch'
  readonly from: string
}

/** A heartbeat or an acknowledgement, sent on one instance's own channel. */
export interface Signal {
  readonly kind: 'beat' | 'ack'
  readonly from: string
  readonly number: number
}

/** An operator's question to all instances, or one's answer on the asker's own channel. */
export interface Question {
  readonly kind: 'question' | 'answer'
  readonly from: string
  readonly number: number
  readonly json: string
}

/** On one instance's own channel: another waits for its leases on these records, or leases that it waits for have ended. */
export interface Wait {
  readonly kind: 'wait' | 'wake'
  readonly from: string
  readonly keys: readonly string[]
  /** For each key, the entry that was filled, encrypted, or nothing. */
  readonly entries?: readonly string[] | undefined
}

/** News that invalidates nothing. */
export type Notice =
  /** An instance is the `number`th to join the roll under the key `name`, while that had this `id`. */
  | { readonly kind: 'join'; readonly name: string; readonly id: number; readonly number: number }
  /** A roll call has begun, or a primary has been emptied. */
  | { readonly kind: 'call' }
  /** An operator has chosen a cache's mode. */
  | { readonly kind: 'mode' }
  /** A write-behind cache or a counter is being written, or its flush is being waited for. */
  | { readonly kind: 'pending' | 'flush'; readonly name: string }

export type Invalidation = KeysMessage | (TagsMessage & Position) | (EpochMessage & Position)

export function encodeMessage(
  message: KeysMessage | TagsMessage | EpochMessage | Signal | Question | Wait | (Notice & { from: string }),
): string {
  return JSON.stringify({ format: FORMAT, ...message })
}

/** The first fields of an instance's invalidations of keys. */
export function keysPrefix(from: string): string {
  return JSON.stringify({ format: FORMAT, kind: 'keys', from }).slice(1, -1)
}

/** A message's serial and position, and where the sender's own fields begin. */
export function readSerial(text: string): [serial: (Serial & Position) | undefined, start: number] {
  const found = SERIAL.exec(text)
  if (found === null) return [undefined, 1]
  const [whole, series, count, epoch, tick] = found
  return [
    { series: Number(series), count: Number(count), epoch: Number(epoch), tick: Number(tick) },
    whole.length,
  ]
}

/** Gives `undefined` for anything that this release does not fully understand. */
export function decodeMessage(
  text: string,
): Invalidation | Signal | Question | Wait | (Notice & { from: string }) | undefined {
  const line = text.indexOf('\n')
  const fields = parse(line < 0 ? text : text.slice(0, line))
  if (fields?.format !== FORMAT || typeof fields.from !== 'string') return undefined
  const { kind, from, cache, keys, addressing, tags, number, name, id, json, entries } = fields
  const sender = asText(fields.sender)
  const at = typeof fields.at === 'number' ? fields.at : undefined
  const ack = typeof fields.ack === 'number' ? fields.ack : undefined
  if (kind === 'keys' && typeof cache === 'string' && Array.isArray(keys) && keys.every(isKeyId)) {
    return {
      kind,
      from,
      cache,
      keys,
      addressing: asText(addressing),
      operations: asText(fields.operations),
      ack,
      sender,
      at,
    }
  }
  if ((kind === 'beat' || kind === 'ack') && typeof number === 'number') return { kind, from, number }
  if (kind === 'join' && typeof name === 'string' && typeof id === 'number' && typeof number === 'number')
    return { kind, from, name, id, number }
  if ((kind === 'pending' || kind === 'flush') && typeof name === 'string') return { kind, from, name }
  if ((kind === 'wait' || kind === 'wake') && Array.isArray(keys))
    return {
      kind,
      from,
      keys: keys.map(String),
      entries: Array.isArray(entries) ? entries.map(String) : undefined,
    }
  if (kind === 'call' || kind === 'mode') return { kind, from }
  if ((kind === 'question' || kind === 'answer') && typeof number === 'number' && typeof json === 'string')
    return { kind, from, number, json }

  const stamp = /^\n(\d{1,15}) (\d{1,15})$/.exec(text.slice(line))
  if (stamp === null) return undefined
  const position = { epoch: Number(stamp[1]), tick: Number(stamp[2]) }
  if (kind === 'epoch') return { kind, from, ...position }
  if (kind === 'tags' && Array.isArray(tags) && tags.every((tag) => typeof tag === 'string')) {
    return { kind, from, tags, isMarked: fields.isMarked === true || undefined, ack, sender, at, ...position }
  }
  return undefined
}

function parse(json: string): Record<string, unknown> | null {
  try {
    return JSON.parse(json)
  } catch {
    return null
  }
}

function asText(value: unknown): string | undefined {
  return typeof value === 'string' ? value : undefined
}

function isKeyId(value: unknown): boolean {
  return typeof value === 'string' || typeof value === 'number'
}
