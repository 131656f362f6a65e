/// <reference lib="es2024.string" />
import { binaryTypes, bytesOf } from './binary.js'
import { type ClassRegistry, codecRemedy, type KnownClass } from './classes.js'
import { MAX_BYTES, MAX_DEPTH, MAX_OBJECTS, Tag, TOO_LARGE } from './format.js'
import { indexIn, type Structure } from './table-writer.js'
import { Refusal } from './value-error.js'

const NOT_ASCII = /[\u0080-\uffff]/
const BUILT_INS = new Set(['Object', 'Array', 'Date', 'Map', 'Set', 'RegExp', ...binaryTypes.keys()])

/**
 * One walk over a value that checks it and turns it into the tree of format.ts. Each property is read
 * once, so a getter cannot show the check one thing and the payload another.
 */
export class Flattener {
  readonly table: Structure[] = []
  readonly #classes: ClassRegistry
  /** A lower bound of the payload's size, so that a huge value is refused before it is written. */
  #bytes = 0
  #objects = 0

  constructor(classes: ClassRegistry) {
    this.#classes = classes
  }

  /** Throws a `Refusal` for anything that would not come back equal. */
  flatten(value: unknown, depth: number): unknown {
    if (typeof value === 'string') return this.#string(value)
    if (typeof value === 'number') return Object.is(value, -0) ? [Tag.negativeZero] : value
    if (typeof value === 'object') return value === null ? null : this.#object(value, depth + 1)
    if (typeof value === 'boolean' || value === undefined) return value
    if (typeof value !== 'bigint')
      throw new Refusal(`is a ${typeof value}, which cannot be stored; leave it out`)
    const number = Number(value)
    return [Tag.bigint, Number.isSafeInteger(number) ? number : this.#string(`${value}`)]
  }

  #spend(bytes: number): void {
    this.#bytes += bytes
    if (this.#bytes > MAX_BYTES) throw new Refusal(TOO_LARGE)
  }

  #string(text: string): unknown {
    this.#spend(text.length)
    if (text.length < 100 ? !NOT_ASCII.test(text) : Buffer.byteLength(text) === text.length) return text
    return text.isWellFormed() ? [Tag.unicode, text] : [Tag.utf16, Buffer.from(text, 'utf16le')]
  }

  #object(value: object, depth: number): unknown[] {
    if (depth > MAX_DEPTH) throw new Refusal(`is nested more than ${MAX_DEPTH} levels deep; flatten it`)
    if (++this.#objects > MAX_OBJECTS) {
      throw new Refusal(`takes the value past ${MAX_OBJECTS} objects; cache it in smaller pieces`)
    }
    const prototype: object | null = Object.getPrototypeOf(value)
    if (prototype === Object.prototype) return this.#plain(value, depth)
    if (prototype === Array.prototype && Array.isArray(value)) return this.#array(value, depth)
    if (prototype === Date.prototype) return flattenDate(value as Date)
    if (prototype === null) return this.#plain(value, depth, Tag.bareDictionary)
    const known = this.#classes.byPrototype.get(prototype)
    return known ? this.#instance(value, known, depth) : this.#builtIn(value, prototype, depth)
  }

  #plain(object: object, depth: number, tag?: number): unknown[] {
    refuseSymbols(object)
    return this.#fields(object, Object.keys(object), Object.values(object), depth, tag)
  }

  #fields(owner: object, names: string[], values: unknown[], depth: number, tag?: number): unknown[] {
    if (names.length !== values.length) throw new Refusal('changed while it was being read; store a copy')
    this.#spend(names.length)
    const index = tag ?? indexIn(this.table, names)
    const node = new Array<unknown>(1 + names.length * (index < 0 ? 2 : 1))
    node[0] = index < 0 ? (tag ?? Tag.dictionary) : index
    let i = 0
    try {
      for (let at = 1; i < names.length; i++) {
        if (index < 0) node[at++] = this.#string(names[i] as string)
        node[at++] = this.flatten(values[i], depth)
      }
    } catch (error) {
      throw Refusal.under(error, owner, names[i] as string)
    }
    return node
  }

  #array(array: unknown[], depth: number): unknown[] {
    const node = this.#list(Tag.array, array, array, depth)
    // Counting values spares a string for each index.
    if (Object.values(array).length > array.length) refuseProperty(array, Object.keys(array)[array.length])
    refuseSymbols(array)
    return node
  }

  #list(tag: number, owner: object, items: unknown[], depth: number): unknown[] {
    const length = items.length
    this.#spend(length)
    const node = new Array<unknown>(1 + length)
    node[0] = tag
    let i = 0
    try {
      for (; i < length; i++) {
        const item = items[i]
        if (item === undefined && !(i in items)) throw new Refusal('is a hole in a sparse array; fill it')
        node[i + 1] = this.flatten(item, depth)
      }
    } catch (error) {
      throw Refusal.under(error, owner, tag === Tag.map ? stepInMap(items, i) : i)
    }
    return node
  }

  #builtIn(value: object, prototype: object, depth: number): unknown[] {
    const name = builtInName(prototype)
    if (name === undefined) throw new Refusal(unknownClass(value))
    if (name === 'Object') return this.#plain(value, depth)
    if (name === 'Array') return this.#array(value as unknown[], depth)
    if (name === 'Date') return flattenDate(value as Date)
    if (binaryTypes.has(name)) {
      const bytes = bytesOf(value as ArrayBuffer | ArrayBufferView)
      this.#spend(bytes.length)
      return [Tag.binary, name, bytes]
    }
    refuseProperties(value)
    if (name === 'Set') return this.#list(Tag.set, value, [...(value as Set<unknown>)], depth)
    if (name === 'Map') {
      const items: unknown[] = []
      for (const [key, item] of value as Map<unknown, unknown>) items.push(key, item)
      return this.#list(Tag.map, value, items, depth)
    }
    const { source, flags, lastIndex } = value as RegExp
    return this.#list(Tag.regExp, value, [source, flags, lastIndex], depth)
  }

  #instance(instance: object, known: KnownClass, depth: number): unknown[] {
    const name = this.#string(known.name)
    if (known.codec) {
      let data: unknown
      try {
        data = known.codec.encode(instance)
      } catch (cause) {
        throw new Refusal(`made the encode function of ${known.name} throw`, { cause })
      }
      return [Tag.converted, name, this.flatten(data, depth)]
    }
    const names = Object.keys(instance)
    const all = Reflect.ownKeys(instance)
    if (all.length > names.length) {
      const hidden = String(all.find((key) => typeof key === 'symbol' || !names.includes(key)))
      throw new Refusal(`has the hidden property ${hidden}, which would be lost; ${codecRemedy(known.name)}`)
    }
    // decimal.js and big.js keep the class in a property of each instance.
    const namesItself = names.includes('constructor') && instance.constructor === known.class
    const fields = namesItself ? names.filter((field) => field !== 'constructor') : names
    const values = fields.map((field): unknown => Reflect.get(instance, field))
    return [Tag.instance, name, namesItself, this.#fields(instance, fields, values, depth)]
  }
}

function flattenDate(date: Date): unknown[] {
  refuseProperties(date)
  return [Tag.date, date.getTime()]
}

function stepInMap(items: unknown[], at: number): PropertyKey {
  const key = items[at - 1]
  return at % 2 === 1 && (typeof key === 'string' || typeof key === 'number') ? key : at >> 1
}

/** Knows the built-ins of other realms too: in a test runner's sandbox, Node's own modules return those. */
function builtInName(prototype: object): string | undefined {
  if (prototype === Buffer.prototype) return 'Buffer'
  const type: unknown = prototype.constructor
  if (typeof type !== 'function' || type.prototype !== prototype || !BUILT_INS.has(type.name))
    return undefined
  const isNative =
    type === Reflect.get(globalThis, type.name) ||
    Function.prototype.toString.call(type).endsWith('{ [native code] }')
  return isNative ? type.name : undefined
}

function unknownClass(value: object): string {
  const name: unknown = value.constructor?.name
  if (name === 'Promise') return 'is a Promise; await it'
  if (typeof name !== 'string' || name === '' || name === 'Object') {
    return 'has a prototype of its own, which would be lost; copy it into a plain object, or list its class in classes'
  }
  const remedy = value instanceof Error ? codecRemedy(name) : `add classes: [${name}] to the policy`
  return `is an instance of ${name}, which would not come back as one; ${remedy}, or convert it to plain data`
}

function refuseProperty(owner: object, name: PropertyKey | undefined): void {
  if (name === undefined) return
  const refusal = new Refusal('is a property that would be lost; leave it out, or move it to a plain field')
  throw Refusal.under(refusal, owner, name)
}

function refuseSymbols(object: object): void {
  const symbols = Object.getOwnPropertySymbols(object)
  if (symbols.length === 0) return
  const isVisible = (symbol: symbol): boolean => Object.prototype.propertyIsEnumerable.call(object, symbol)
  refuseProperty(object, symbols.find(isVisible))
}

function refuseProperties(object: object): void {
  refuseProperty(object, Object.keys(object)[0])
  refuseSymbols(object)
}
