import { Packr } from 'msgpackr'
import type { Protection } from '../api/policy.js'
import type { ClassRegistry } from './classes.js'
import { Decoder } from './decoder.js'
import { Flattener } from './flatten.js'
import { Payload } from './format.js'
import { writeStructures } from './structure-writer.js'
import { Refusal } from './value-error.js'

/** Turns values into payloads and back. `decode` protects what it returns, and may return a `PerRead`. */
export interface PayloadCodec {
  encode(value: unknown): Buffer
  decode(bytes: Buffer, start: number, end: number): unknown
}

const LARGE_BYTES = 4 * 1024 * 1024
const packr = new Packr({ useRecords: false })

/** The default codec; format.ts describes its payloads. */
export function packedCodec(protection: Protection, classes: ClassRegistry): PayloadCodec {
  return {
    encode(value: unknown): Buffer {
      const flattener = new Flattener(classes)
      const tree = flattener.flatten(value, 0)
      const payload = packr.pack([
        flattener.table.length === 0 ? null : writeStructures(flattener.table),
        tree,
      ])
      // msgpackr never shrinks its slab, which by now is several times the size of this payload.
      if (payload.length > LARGE_BYTES) packr.useBuffer(Buffer.allocUnsafeSlow(8192))
      return payload
    },
    decode(bytes: Buffer, start: number, end: number): unknown {
      if (bytes[start] !== Payload.packed) throw new Refusal('the default codec did not write it')
      return new Decoder(bytes, start, end, protection, classes).readPayload()
    },
  }
}
