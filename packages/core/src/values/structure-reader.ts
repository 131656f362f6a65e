import { LRUCache } from 'lru-cache'
import { type Builder, builder, setField } from './builders.js'
import { PerRead, taken } from './per-read.js'
import { DIGEST_BYTES, digestOf, MAX_PROPERTIES, MAX_STRUCTURES, type Structure } from './structure-writer.js'
import { Refusal } from './value-error.js'

/** What a structure's reader needs of the payload's. */
export interface PartDecoder {
  /** Rises with each part that is copied per read. */
  readonly copies: number
  read(): unknown
  /** Reads `count` parts and builds them into an object, now or per read. */
  assemble(builder: Builder, count: number): unknown
  /** Leaves an object to be built per read. */
  defer(builder: Builder, parts: unknown[]): unknown
  /** Gives a new object the protection that the cache asks for. */
  protect(object: object): unknown
}

/** Compiling costs about as much as this many uses save. */
const COMPILE_AFTER = 32
const MAX_REMEMBERED_BYTES = 1_000_000
const MAX_REMEMBERED = 2_000

/** Reads and builds the objects of one structure: in a loop at first, and with code of its own once it is common. */
export class StructureReader {
  readonly size: number
  read: (reader: PartDecoder) => unknown

  constructor(names: Structure) {
    this.size = names.length
    let uses = 0
    let compiled: Compiled | undefined
    const use = (): void => {
      if (++uses === COMPILE_AFTER) compiled = compile(names)
      if (compiled !== undefined) this.read = compiled.read
    }
    // A row that is copied per read keeps this builder, and the first rows to be read are often the hottest.
    const slow = builder((parts) => {
      if (compiled !== undefined) return compiled.build(parts)
      use()
      const object = {}
      for (let i = 0; i < names.length; i++) setField(object, names[i] as string, taken(parts[i]))
      return object
    })
    this.read = (reader) => {
      use()
      return reader.assemble(slow, names.length)
    }
  }
}

interface Compiled {
  read(reader: PartDecoder): unknown
  build(parts: unknown[]): object
}

/**
 * V8 allocates an object in its final shape only from a literal or a constructor, and a literal would be
 * pretenured (see docs/architecture.md). Names reach the code only as JSON strings. Gives nothing for a name
 * that assignment might not make an own property, or in a process that forbids code generation.
 */
function compile(names: Structure): Compiled | undefined {
  if (names.some((name) => name in Object.prototype)) return undefined
  const list = (part: (i: number) => string): string => names.map((_, i) => part(i)).join()
  const locals = list((i) => `v${i}`)
  // Unlike a call of `taken`, a test for each field lets V8 learn which fields are copied.
  const copy = list(
    (i) => `typeof (part = parts[${i}]) === 'object' && part instanceof PerRead ? part.take() : part`,
  )
  // `arrayOf` stands in for an array literal, for the same reason.
  const source = `
    const Plain = function Object(${locals}) { ${list((i) => `this[${JSON.stringify(names[i])}] = v${i}`)} }
    Plain.prototype = Object.prototype
    const arrayOf = (...parts) => parts
    const build = (parts) => { let part; return new Plain(${copy}) }
    const builder = { open: build, frozen: (parts) => Object.freeze(build(parts)) }
    const read = (reader) => {
      const copies = reader.copies
      ${names.map((_, i) => `const v${i} = reader.read()`).join('\n')}
      if (reader.copies === copies) return reader.protect(new Plain(${locals}))
      return reader.defer(builder, arrayOf(${locals}))
    }
    return { read, build }`
  try {
    return new Function('PerRead', source)(PerRead)
  } catch (error) {
    if (error instanceof EvalError) return undefined
    throw error
  }
}

interface KnownStructures {
  readonly digest: readonly [number, number, number]
  readonly readers: readonly StructureReader[]
}

// Bounded by count as well as by bytes, through a least size for each item.
const bounds = { maxSize: MAX_REMEMBERED_BYTES }
const sizeOf = (bytes: number): { size: number } => ({
  size: Math.max(bytes, MAX_REMEMBERED_BYTES / MAX_REMEMBERED),
})
const tables = new LRUCache<number, KnownStructures>(bounds)
const structures = new LRUCache<string, StructureReader>(bounds)
let latest: KnownStructures | undefined

function wordAt(bytes: Buffer, at: number): number {
  return (
    ((bytes[at] as number) << 24) |
    ((bytes[at + 1] as number) << 16) |
    ((bytes[at + 2] as number) << 8) |
    (bytes[at + 3] as number)
  )
}

/** The readers for the table between `start` and `end`. */
export function readStructures(bytes: Buffer, start: number, end: number): readonly StructureReader[] {
  const a = wordAt(bytes, start)
  const b = wordAt(bytes, start + 4)
  const c = wordAt(bytes, start + 8)
  let table = latest?.digest[0] === a ? latest : tables.get(a)
  if (table === undefined || table.digest[1] !== b || table.digest[2] !== c) {
    table = { digest: [a, b, c], readers: parseTable(bytes.subarray(start, end)) }
    tables.set(a, table, sizeOf(end - start))
  }
  latest = table
  return table.readers
}

function parseTable(bytes: Buffer): StructureReader[] {
  const json = bytes.subarray(DIGEST_BYTES)
  const isIntact = digestOf(json).equals(bytes.subarray(0, DIGEST_BYTES))
  const table: unknown = isIntact && JSON.parse(json.toString())
  if (!Array.isArray(table) || table.length > MAX_STRUCTURES || !table.every(isStructure)) {
    throw new Refusal('damaged structure table')
  }
  return table.map((names) => {
    const id = JSON.stringify(names)
    const reader = structures.get(id) ?? new StructureReader(names)
    structures.set(id, reader, sizeOf(id.length))
    return reader
  })
}

/** In a literal, `__proto__` would set the prototype. */
function isStructure(names: unknown): names is Structure {
  if (!Array.isArray(names) || names.length > MAX_PROPERTIES) return false
  return names.every((name) => typeof name === 'string' && name !== '__proto__')
}
