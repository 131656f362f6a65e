import { constants, deflateSync, inflateSync } from 'node:zlib'
import { MAX_BYTES, Payload } from './format.js'

const HEADER = Uint8Array.of(Payload.compressed)

/** The payload deflated, or as it is if that saves nothing. The fastest level, as this blocks the event loop. */
export function compress(payload: Buffer): Buffer {
  const deflated = deflateSync(payload, { level: constants.Z_BEST_SPEED })
  return HEADER.length + deflated.length < payload.length ? Buffer.concat([HEADER, deflated]) : payload
}

/** The payload inside a compressed one. Stops at the size limit, whatever the bytes would grow to. */
export function decompress(bytes: Buffer, start: number, end: number): Buffer {
  return inflateSync(bytes.subarray(start + HEADER.length, end), { maxOutputLength: MAX_BYTES })
}
