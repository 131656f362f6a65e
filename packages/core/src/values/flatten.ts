import { formatStep, hiddenProperty } from '../keys/properties.js'
import { classCodecFor, codecRemedy, unwrapAdvice, writtenName } from './advice.js'
import { binaryTypes, bytesOf } from './binary.js'
import { answersFromFields, hidesState } from './class-checks.js'
import type { ClassRegistry, KnownClass } from './classes.js'
import { MAX_BYTES, MAX_DEPTH, MAX_OBJECTS, Tag, TOO_LARGE } from './format.js'
import { BLOCKED_METHODS } from './frozen.js'
import { arrayProperties, isPostgresResult, kindOf, otherProperties } from './kinds.js'
import { indexIn, type Structure } from './structure-writer.js'
import { lostProperty, Refusal, UNNAMED } from './value-error.js'

const NOT_ASCII = /[\u0080-\uffff]/

/**
 * One walk over a value that checks it and turns it into the tree of format.ts. Each property is read
 * once, so a getter cannot show the check one thing and the payload another.
 */
export class Flattener {
  readonly table: Structure[] = []
  /** Only in a trial, which takes unlisted classes as listed and gathers the items that `classes` would need. */
  readonly #needed: Set<string> | undefined
  /** A lower bound of the payload's size, so that a huge value is refused before it is written. */
  #bytes = 0
  #objects = 0

  constructor(
    private readonly classes: ClassRegistry,
    needed?: Set<string>,
  ) {
    this.#needed = needed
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
    const known = this.classes.byPrototype.get(prototype)
    return known ? this.#instance(value, known, depth) : this.#builtIn(value, depth)
  }

  #plain(object: object, depth: number, tag?: number): unknown[] {
    const names = Object.keys(object)
    const hidden = hiddenProperty(object, names)
    if (hidden !== undefined) throw lostProperty(object, hidden)
    return this.#fields(object, names, Object.values(object), depth, tag)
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
    const names = arrayProperties(array)
    return names === undefined ? node : this.#annotated(node, array, names, depth)
  }

  /** Keeps what drivers note on an array of rows, such as its `count`: primitives that are not enumerable. */
  #annotated(node: unknown[], array: unknown[], names: (string | symbol)[], depth: number): unknown[] {
    const notes = names.flatMap((name) => {
      const { enumerable, get, value } = Object.getOwnPropertyDescriptor(array, name) ?? {}
      if (typeof name === 'symbol' || enumerable || get || Object(value) === value)
        throw lostProperty(array, name)
      return [name, value]
    })
    if (isPostgresResult(array)) {
      for (const name of ['count', 'command']) notes.push(name, Reflect.get(array, name))
    }
    if (notes.length === 0) return node
    return [Tag.annotatedArray, node, ...notes.map((part) => this.flatten(part, depth))]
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
      throw Refusal.under(error, owner, tag === Tag.map ? UNNAMED : i)
    }
    return node
  }

  #builtIn(value: object, depth: number): unknown[] {
    const name = kindOf(value)
    if (name === undefined) return this.#unlisted(value, depth)
    if (name === 'Object') return this.#plain(value, depth)
    if (name === 'Bare') return this.#plain(value, depth, Tag.bareDictionary)
    if (name === 'Array') {
      const rows = value as unknown[]
      return this.#annotated(
        this.#list(Tag.array, rows, rows, depth),
        rows,
        arrayProperties(rows) ?? [],
        depth,
      )
    }
    if (name === 'Date') return flattenDate(value as Date)
    if (binaryTypes.has(name)) {
      const bytes = bytesOf(value as ArrayBuffer | ArrayBufferView)
      this.#spend(bytes.length)
      return [Tag.binary, name, bytes]
    }
    const expected = name === 'RegExp' ? ['lastIndex'] : Object.isFrozen(value) ? BLOCKED_METHODS : []
    refuseProperty(value, otherProperties(value, expected)[0])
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
    try {
      return this.#fromFields(instance, known, name, depth)
    } catch (error) {
      // What is wrong inside a library's object is nothing that its user could mend.
      const codec = error instanceof Refusal && classCodecFor(instance)
      if (codec) throw new Refusal(`cannot be rebuilt from its fields; list it in classes as ${codec}`)
      const advice = error instanceof Refusal && unwrapAdvice(instance)
      throw advice ? new Refusal(advice) : error
    }
  }

  #fromFields(instance: object, known: KnownClass, name: unknown, depth: number): unknown[] {
    const names = Object.keys(instance)
    const refusal = (problem: string): Refusal => new Refusal(`${problem}; ${codecRemedy(known.name)}`)
    if (hiddenProperty(instance, names) !== undefined) {
      const lost = otherProperties(instance, names).find((field) => !isInheritedToo(instance, field))
      if (lost !== undefined)
        throw refusal(`has a hidden property (${formatStep(lost)}), which would be lost`)
    }
    // decimal.js and big.js keep the class in a property of each instance.
    const namesItself = names.includes('constructor') && typeof instance.constructor === 'function'
    if (namesItself && instance.constructor !== known.class) {
      throw refusal(`was made by a clone of ${known.name}, whose settings would be lost`)
    }
    const fields = namesItself ? names.filter((field) => field !== 'constructor') : names
    const values = fields.map((field): unknown => Reflect.get(instance, field))
    const node = [Tag.instance, name, namesItself, this.#fields(instance, fields, values, depth)]
    known.isChecked ||= answersFromFields(known.class, instance)
    if (!known.isChecked) throw refusal('has private state, which would be lost')
    return node
  }

  #unlisted(instance: object, depth: number): unknown[] {
    const advice = unwrapAdvice(instance)
    if (advice !== undefined) throw new Refusal(advice)
    const name = writtenName(instance)
    const type = instance.constructor
    if (name === undefined || type.prototype !== Object.getPrototypeOf(instance)) {
      throw new Refusal(
        'has a prototype of its own, which would be lost; copy it into a plain object, or list its class in classes',
      )
    }
    if (this.#needed === undefined) {
      const remedy = `${this.#remedy(instance, name)}, or convert it to plain data`
      throw new Refusal(`is an instance of ${name}, which would not come back as one; ${remedy}`)
    }
    const codec = classCodecFor(instance)
    this.#needed.add(codec ?? name)
    if (codec !== undefined) return []
    if (hidesState(type)) throw new Refusal('has private state')
    return this.#instance(instance, { name, class: type, codec: undefined }, depth)
  }

  /** Advises listing a class as it is only after a trial has shown that this works. */
  #remedy(instance: object, name: string): string {
    if (this.classes.byName.has(instance.constructor.name)) {
      return `classes lists another ${name}, perhaps from a second copy of its package; list the one that made it`
    }
    const needed = new Set<string>()
    try {
      new Flattener(this.classes, needed).flatten(instance, 0)
      return `add classes: [${[...needed].join(', ')}] to the policy`
    } catch {
      return codecRemedy(name)
    }
  }
}

function flattenDate(date: Date): unknown[] {
  // Fake timers give each date a `constructor` of its own.
  if (Reflect.ownKeys(date).length > 0) refuseProperty(date, otherProperties(date, ['constructor'])[0])
  return [Tag.date, date.getTime()]
}

/** TypeORM defines the getter of a lazy relation both on each entity and on its class. */
function isInheritedToo(instance: object, name: PropertyKey): boolean {
  const [own, inherited] = [instance, Object.getPrototypeOf(instance)].map((owner) =>
    Object.getOwnPropertyDescriptor(owner, name)?.get?.toString(),
  )
  return own !== undefined && own === inherited
}

function refuseProperty(owner: object, name: PropertyKey | undefined): void {
  if (name !== undefined) throw lostProperty(owner, name)
}
