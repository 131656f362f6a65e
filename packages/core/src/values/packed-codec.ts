import type { Protection } from '../api/policy.js'
import type { ClassRegistry } from './classes.js'
import { Decoder } from './decoder.js'
import { Flattener } from './flatten.js'
import { Payload } from './format.js'
import { Refusal } from './value-error.js'

/** Turns values into payloads and back. `decode` protects what it returns, and may return a `PerRead`. */
export interface PayloadCodec {
  encode(value: unknown): Buffer
  decode(bytes: Buffer, start: number, end: number): unknown
}

/** The default codec; format.ts describes its payloads. */
export function packedCodec(protection: Protection, classes: ClassRegistry): PayloadCodec {
  return {
    encode(value: unknown): Buffer {
      return new Flattener(classes).payloadOf(value)
    },
    decode(bytes: Buffer, start: number, end: number): unknown {
      if (bytes[start] !== Payload.packed) throw new Refusal('the default codec did not write it')
      return new Decoder(bytes, start, end, protection, classes).readPayload()
    },
  }
}
