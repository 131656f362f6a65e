import type { Protection } from '../api/policy.js'
import {
  arrays,
  type Build,
  type Builder,
  buildBinary,
  buildConverted,
  buildDate,
  buildRegExp,
  containers,
  instances,
} from './builders.js'
import { worksFrozen } from './class-checks.js'
import type { ClassRegistry, KnownClass } from './classes.js'
import { MAX_DEPTH, Tag } from './format.js'
import { PerRead } from './per-read.js'
import { type PartDecoder, readStructures, type StructureReader } from './structure-reader.js'
import { Refusal } from './value-error.js'

/**
 * Strings are cut from one decoded window of the payload, which is far cheaper than a native call for each.
 * A cut keeps its window alive, so the window is small: that is the most a kept string can pin.
 */
const WINDOW_BYTES = 1024
/** An instance takes two levels of the tree, and a leaf's tag one more. */
const MAX_TREE_DEPTH = 2 * MAX_DEPTH + 2

const NO_STRUCTURES: readonly StructureReader[] = []
const floatBytes = new Uint8Array(8)
const floatView = new DataView(floatBytes.buffer)

/**
 * Reads one payload of the default codec, protecting each object as it is made. msgpackr's own reader would
 * build the tree first and leave the value to a second pass, at several times the cost.
 */
export class Decoder implements PartDecoder {
  copies = 0
  #protection: Protection
  #at: number
  #structures = NO_STRUCTURES
  #window = ''
  #windowStart = 0
  #depth = 0
  /** Each part takes a byte, so no count in a damaged payload can allocate more than its size. */
  #partsLeft: number

  constructor(
    private readonly bytes: Buffer,
    start: number,
    private readonly end: number,
    protection: Protection,
    private readonly classes: ClassRegistry,
  ) {
    this.#at = start + 1
    this.#partsLeft = end - start
    this.#protection = protection
  }

  /** The payload's value, or a `PerRead` of it. */
  readPayload(): unknown {
    const token = this.#byte()
    if (token !== 0xc0) {
      const start = this.#skip(this.#binaryLength(token))
      this.#structures = readStructures(this.bytes, start, this.#at)
    }
    const value = this.read()
    if (this.#at !== this.end) throw damaged()
    return value
  }

  read(): unknown {
    const token = this.#byte()
    if (token < 0x80) return token
    if (token >= 0xa0 && token < 0xc0) return this.#ascii(token - 0xa0)
    if (token >= 0x90 && token < 0xa0) return this.#node(token - 0x91)
    switch (token) {
      case 0xc0:
        return null
      case 0xc2:
        return false
      case 0xc3:
        return true
      case 0xcb:
        return this.#float()
      case 0xcc:
        return this.#byte()
      case 0xcd:
        return this.#uint16()
      case 0xce:
        return this.#int32() >>> 0
      case 0xd0:
        return (this.#byte() << 24) >> 24
      case 0xd1:
        return (this.#uint16() << 16) >> 16
      case 0xd2:
        return this.#int32()
      case 0xd4:
        if (this.#uint16() !== 0) throw damaged()
        return undefined
      case 0xdc:
        return this.#node(this.#uint16() - 1)
      case 0xdd:
        return this.#node(this.#int32() - 1)
      default:
        return token >= 0xe0 ? token - 0x100 : this.#ascii(this.#stringLength(token))
    }
  }

  assemble(builder: Builder, count: number): unknown {
    const copies = this.copies
    return this.#build(builder, this.#parts(count), copies)
  }

  defer(builder: Builder, parts: unknown[]): unknown {
    this.copies++
    return new PerRead(this.#protection === 'frozen' ? builder.frozen : builder.open, parts)
  }

  protect(object: object): unknown {
    if (this.#protection === 'frozen') return Object.freeze(object)
    if (this.#protection === 'shared') return object
    this.copies++
    return new PerRead<object>(Array.isArray(object) ? copyArray : copyObject, object)
  }

  #build(builder: Builder, parts: unknown[], copiesBefore: number): unknown {
    if (this.copies !== copiesBefore || this.#protection === 'copied') return this.defer(builder, parts)
    return this.#protection === 'frozen' ? builder.frozen(parts) : builder.open(parts)
  }

  #parts(count: number): unknown[] {
    const parts = new Array<unknown>(count)
    for (let i = 0; i < count; i++) parts[i] = this.read()
    return parts
  }

  /** An array in the tree: a tag and `count` parts. */
  #node(count: number): unknown {
    this.#partsLeft -= count
    if (count < 0 || this.#partsLeft < 0 || ++this.#depth > MAX_TREE_DEPTH) throw damaged()
    const token = this.#byte()
    let value: unknown
    if (token < this.#structures.length) {
      const structure = this.#structures[token] as StructureReader
      if (structure.size !== count) throw damaged()
      value = structure.read(this)
    } else if (token - 0x100 === Tag.array) {
      const copies = this.copies
      const items = this.#parts(count)
      value = this.copies === copies ? this.protect(items) : this.defer(arrays, items)
    } else {
      value = this.#tagged(token - 0x100, count)
    }
    this.#depth--
    return value
  }

  #tagged(tag: number, count: number): unknown {
    switch (tag) {
      case Tag.date: {
        const time = this.read()
        if (typeof time !== 'number') throw damaged()
        if (this.#protection === 'shared') return buildDate(time)
        this.copies++
        return new PerRead(buildDate, time)
      }
      case Tag.unicode:
        return this.bytes.toString('utf8', this.#skip(this.#stringLength(this.#byte())), this.#at)
      case Tag.utf16:
        return this.bytes.toString('utf16le', this.#skip(this.#binaryLength(this.#byte())), this.#at)
      case Tag.bigint:
        return BigInt(this.read() as number | string)
      case Tag.negativeZero:
        return -0
      case Tag.regExp:
        return this.#unfreezable(buildRegExp, this.#parts(count))
      case Tag.binary: {
        const type = this.read()
        const view = this.bytes.subarray(this.#skip(this.#binaryLength(this.#byte())), this.#at)
        return this.#unfreezable(buildBinary, [type, new Uint8Array(view)])
      }
      case Tag.instance:
        return this.#instance()
      case Tag.converted:
        return this.#converted()
    }
    const container = containers.get(tag)
    if (container === undefined) throw damaged()
    return this.assemble(container, count)
  }

  #instance(): unknown {
    const known = this.#class(false)
    const protection = this.#protection
    known.worksFrozen ??= worksFrozen(known.class)
    if (protection === 'frozen' && !known.worksFrozen) this.#protection = 'copied'
    const copies = this.copies
    const instance = this.#build(instances, [known, this.read(), this.#fields()], copies)
    this.#protection = protection
    return instance
  }

  #fields(): unknown {
    const fields = this.read()
    if (typeof fields !== 'object' || fields === null) throw damaged()
    return fields
  }

  #converted(): unknown {
    const { codec } = this.#class(true)
    const protection = this.#protection
    // The instance may keep and change what it is made from, so each gets data of its own.
    if (protection === 'frozen') this.#protection = 'copied'
    const data = this.read()
    this.#protection = protection
    return this.#unfreezable(buildConverted, [codec, data])
  }

  #class(hasCodec: boolean): KnownClass {
    const known = this.classes.byName.get(this.read())
    if (known !== undefined && hasCodec === (known.codec !== undefined)) return known
    throw new Refusal("it holds a class that this cache's classes option does not list in the same way")
  }

  /** Builds once in any case, so that what cannot be built fails here and not in a later read. */
  #unfreezable(build: Build, parts: unknown[]): unknown {
    const value = build(parts)
    if (this.#protection === 'shared') return value
    this.copies++
    return new PerRead(build, parts)
  }

  #ascii(length: number): string {
    const start = this.#skip(length)
    if (this.#at > this.#windowStart + this.#window.length) {
      const end = Math.max(this.#at, Math.min(start + WINDOW_BYTES, this.end))
      this.#window = this.bytes.toString('latin1', start, end)
      this.#windowStart = start
    }
    return this.#window.substring(start - this.#windowStart, this.#at - this.#windowStart)
  }

  #stringLength(token: number): number {
    return token >= 0xa0 && token < 0xc0 ? token - 0xa0 : this.#length(token - 0xd9)
  }

  #binaryLength(token: number): number {
    return this.#length(token - 0xc4)
  }

  /** Strings and binaries each have three tokens in a row, for lengths of one, two and four bytes. */
  #length(width: number): number {
    if (width === 0) return this.#byte()
    if (width === 1) return this.#uint16()
    if (width === 2) return this.#int32() >>> 0
    throw damaged()
  }

  /** Steps over `length` bytes, and says where they start. */
  #skip(length: number): number {
    const start = this.#at
    if (length > this.end - start) throw damaged()
    this.#at = start + length
    return start
  }

  /** Not checked: a read past the end leaves the position there, which `readPayload` refuses. */
  #byte(): number {
    return this.bytes[this.#at++] as number
  }

  #uint16(): number {
    return (this.#byte() << 8) | this.#byte()
  }

  #int32(): number {
    return (this.#uint16() << 16) | this.#uint16()
  }

  #float(): number {
    const bytes = this.bytes
    const start = this.#skip(8)
    for (let i = 0; i < 8; i++) floatBytes[i] = bytes[start + i] as number
    return floatView.getFloat64(0)
  }
}

function copyArray(array: object): unknown[] {
  return (array as unknown[]).slice()
}

function copyObject(object: object): object {
  return { ...object }
}

function damaged(): Error {
  return new Refusal('it is damaged or cut off')
}
