import { isDeepStrictEqual } from 'node:util'
import { Payload, type Protection } from './format.js'
import { freezeCollection } from './frozen.js'
import type { PayloadCodec } from './packed-codec.js'
import { PerRead } from './per-read.js'
import { Refusal } from './value-error.js'

/** Replaces the default codec. `decode(encode(value))` must be deep-equal to `value`; each write checks it. */
export interface Codec<Value = unknown> {
  /** A string is stored as UTF-8. */
  encode(value: Value): Uint8Array | string
  /** Must return a new value each time. The bytes are its own to keep. */
  decode(bytes: Buffer): Value
}

/** Holds a user's codec to the promises of the default one. */
export function customCodec(protection: Protection, codec: Codec): PayloadCodec {
  const decodeCopy = (bytes: Uint8Array): unknown => codec.decode(unpooled(bytes))
  const decodeFrozen = (bytes: Uint8Array): unknown => {
    const value = decodeCopy(bytes)
    freezeDeep(value, new Set())
    return value
  }
  return {
    encode(value: unknown): Buffer {
      let payload: Buffer
      let back: unknown
      try {
        const encoded = codec.encode(value)
        const bytes = typeof encoded === 'string' ? Buffer.from(encoded) : encoded
        payload = Buffer.concat([Uint8Array.of(Payload.custom), bytes])
        back = decodeCopy(bytes)
      } catch (cause) {
        throw new Refusal('made the codec fail; encode must return bytes or a string that decode reads', {
          cause,
        })
      }
      if (!isDeepStrictEqual(back, value)) throw difference(value, back, new Set())
      return payload
    },
    decode(bytes: Buffer, start: number, end: number): unknown {
      if (bytes[start] !== Payload.custom) throw new Error("this cache's codec did not write it")
      const body = bytes.subarray(start + 1, end)
      const value = decodeCopy(body)
      if (protection === 'shared' || typeof value !== 'object' || value === null) return value
      if (protection === 'copied') return PerRead.of(decodeCopy, unpooled(body))
      return freezeDeep(value, new Set()) ? value : PerRead.of(decodeFrozen, unpooled(body))
    },
  }
}

/** A copy that may be kept for long without keeping a slab of Node's pool alive. */
function unpooled(bytes: Uint8Array): Buffer {
  const copy = Buffer.allocUnsafeSlow(bytes.length)
  copy.set(bytes)
  return copy
}

/** Freezes plain data, and says whether that was all: dates, bytes and instances are left as they are. */
function freezeDeep(value: unknown, seen: Set<object>): boolean {
  if (typeof value !== 'object' || value === null || seen.has(value)) return true
  seen.add(value)
  const prototype: unknown = Object.getPrototypeOf(value)
  let parts: unknown[]
  if (prototype === Map.prototype || prototype === Set.prototype) {
    parts = [...freezeCollection(value as Map<unknown, unknown> | Set<unknown>)]
  } else if (prototype === Object.prototype || prototype === Array.prototype || prototype === null) {
    parts = Object.values(Object.freeze(value))
  } else {
    return false
  }
  let isComplete = true
  for (const part of parts) isComplete = freezeDeep(part, seen) && isComplete
  return isComplete
}

/** Follows the first difference between two unequal values as far down as it goes. */
function difference(sent: unknown, back: unknown, seen: Set<unknown>): unknown {
  const areObjects = typeof sent === 'object' && sent !== null && typeof back === 'object' && back !== null
  if (areObjects && !seen.has(sent) && Object.getPrototypeOf(sent) === Object.getPrototypeOf(back)) {
    seen.add(sent)
    for (const name of new Set([...Object.keys(sent), ...Object.keys(back)])) {
      const [a, b] = [Reflect.get(sent, name), Reflect.get(back, name)]
      if (name in sent === name in back && isDeepStrictEqual(a, b)) continue
      return Refusal.under(
        difference(a, b, seen),
        sent,
        Array.isArray(sent) && /^\d+$/.test(name) ? +name : name,
      )
    }
  }
  return new Refusal('does not come back equal from the codec; convert it first, or teach the codec its type')
}
