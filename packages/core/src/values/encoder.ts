import { MAX_BYTES, Payload, TOO_LARGE } from './format.js'
import { Refusal } from './value-error.js'

const FIRST_BYTES = 8192
/** A buffer that has grown past this is not kept for the next payload. */
const MOST_KEPT_BYTES = 4 * 1024 * 1024
/** Below this length, a loop copies text faster than a native call. */
const SHORT_TEXT = 40
/** The most that a token takes, with its number or its length. */
const TOKEN_BYTES = 9

/** An encoder takes it while it works, since a getter or a class's `encode` may store a value of its own. */
let spare: Buffer | undefined

/** Writes the MessagePack of one payload of the default codec: first the tree, and then the table before it. */
export class Encoder {
  #bytes = spare ?? Buffer.allocUnsafeSlow(FIRST_BYTES)
  #at = 0

  constructor() {
    spare = undefined
  }

  /** Starts an array in the tree. Its `count` parts must follow. */
  node(tag: number, count: number): void {
    this.#reserve(0)
    if (count < 0xf) this.#byte(0x91 + count)
    else if (count < 0xffff) this.#uint16(0xdc, count + 1)
    else this.#uint32(0xdd, count + 1)
    this.#byte(tag)
  }

  constant(value: boolean | null | undefined): void {
    this.#reserve(0)
    if (value === undefined) this.#uint16(0xd4, 0)
    else this.#byte(value === null ? 0xc0 : value ? 0xc3 : 0xc2)
  }

  number(value: number): void {
    this.#reserve(0)
    if (value >>> 0 === value) {
      if (value < 0x80) this.#byte(value)
      else this.#sized(0xcc, value)
    } else if ((value | 0) !== value) {
      this.#byte(0xcb)
      this.#at = this.#bytes.writeDoubleBE(value, this.#at)
    } else if (value >= -0x20) this.#byte(value)
    else if (value >= -0x80) this.#uint8(0xd0, value)
    else if (value >= -0x8000) this.#uint16(0xd1, value)
    else this.#uint32(0xd2, value)
  }

  /** Writes `text` if it is ASCII, and says whether it is. */
  ascii(text: string): boolean {
    const { length } = text
    const start = this.#at
    this.#startString(length)
    const bytes = this.#bytes
    const at = this.#at
    let isAscii: boolean
    if (length < SHORT_TEXT) {
      let bits = 0
      for (let i = 0; i < length; i++) {
        const code = text.charCodeAt(i)
        bits |= code
        bytes[at + i] = code
      }
      isAscii = bits < 0x80
    } else {
      // With room for one character more, any other text takes more bytes than its length.
      isAscii = bytes.write(text, at, length + 4) === length
    }
    this.#at = isAscii ? at + length : start
    return isAscii
  }

  utf8(text: string): void {
    this.#startString(Buffer.byteLength(text))
    this.#at += this.#bytes.write(text, this.#at)
  }

  binary(bytes: Uint8Array): void {
    this.#reserve(bytes.length)
    this.#sized(0xc4, bytes.length)
    this.#bytes.set(bytes, this.#at)
    this.#at += bytes.length
  }

  /** The payload of the tree that has been written. The encoder cannot be used again. */
  finish(table: Uint8Array | undefined): Buffer {
    const treeBytes = this.#at
    this.#reserve(0)
    this.#byte(Payload.packed)
    if (table === undefined) this.constant(null)
    else this.binary(table)
    const bytes = this.#bytes
    const payload = Buffer.allocUnsafe(this.#at)
    bytes.copy(payload, bytes.copy(payload, 0, treeBytes, this.#at), 0, treeBytes)
    if (bytes.length <= MOST_KEPT_BYTES) spare = bytes
    return payload
  }

  #startString(length: number): void {
    this.#reserve(length)
    if (length < 0x20) this.#byte(0xa0 + length)
    else this.#sized(0xd9, length)
  }

  /** Makes room for a token and `length` bytes. */
  #reserve(length: number): void {
    if (this.#at + length + TOKEN_BYTES > this.#bytes.length) this.#grow(this.#at + length)
  }

  #grow(needed: number): void {
    if (needed > MAX_BYTES) throw new Refusal(TOO_LARGE)
    const larger = Buffer.allocUnsafeSlow(Math.min(2 * needed, MAX_BYTES) + TOKEN_BYTES)
    this.#bytes.copy(larger, 0, 0, this.#at)
    this.#bytes = larger
  }

  /** Unsigned integers, strings and binaries each have three tokens in a row, for one, two and four bytes. */
  #sized(firstToken: number, value: number): void {
    if (value < 0x100) this.#uint8(firstToken, value)
    else if (value < 0x10000) this.#uint16(firstToken + 1, value)
    else this.#uint32(firstToken + 2, value)
  }

  #byte(value: number): void {
    this.#bytes[this.#at++] = value
  }

  #uint8(token: number, value: number): void {
    this.#byte(token)
    this.#byte(value)
  }

  #uint16(token: number, value: number): void {
    this.#uint8(token, value >> 8)
    this.#byte(value)
  }

  #uint32(token: number, value: number): void {
    this.#uint16(token, value >> 16)
    this.#byte(value >> 8)
    this.#byte(value)
  }
}
