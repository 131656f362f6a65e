import { formatStep, hiddenProperty } from '../keys/properties.js'
import { classCodecFor, codecRemedy, unwrapAdvice, writtenName } from './advice.js'
import { binaryTypes, bytesOf } from './binary.js'
import { answersFromFields, hidesState } from './class-checks.js'
import type { ClassRegistry, KnownClass } from './classes.js'
import { Encoder } from './encoder.js'
import { MAX_DEPTH, MAX_OBJECTS, Tag } from './format.js'
import { BLOCKED_METHODS } from './frozen.js'
import { arrayProperties, isPostgresResult, kindOf, otherProperties } from './kinds.js'
import { indexIn, type Structure, writeStructures } from './structure-writer.js'
import { lostProperty, Refusal, UNNAMED } from './value-error.js'

/**
 * One walk over a value that checks it and writes it as the tree of format.ts. Each property is read
 * once, so a getter cannot show the check one thing and the payload another.
 */
export class Flattener {
  readonly #out = new Encoder()
  readonly #table: Structure[] = []
  /** Only in a trial, which takes unlisted classes as listed and gathers the items that `classes` would need. */
  readonly #needed: Set<string> | undefined
  #objects = 0

  constructor(
    private readonly classes: ClassRegistry,
    needed?: Set<string>,
  ) {
    this.#needed = needed
  }

  /** Throws a `Refusal` for anything that would not come back equal. */
  payloadOf(value: unknown): Buffer {
    this.#write(value, 0)
    return this.#out.finish(this.#table.length === 0 ? undefined : writeStructures(this.#table))
  }

  #write(value: unknown, depth: number): void {
    if (typeof value === 'string') this.#string(value)
    else if (typeof value === 'number') {
      if (Object.is(value, -0)) this.#out.node(Tag.negativeZero, 0)
      else this.#out.number(value)
    } else if (typeof value === 'boolean' || value === undefined || value === null) this.#out.constant(value)
    else if (typeof value === 'object') this.#object(value, depth + 1)
    else if (typeof value === 'bigint') {
      const number = Number(value)
      this.#out.node(Tag.bigint, 1)
      this.#write(Number.isSafeInteger(number) ? number : `${value}`, depth)
    } else throw new Refusal(`is a ${typeof value}, which cannot be stored; leave it out`)
  }

  #string(text: string): void {
    if (this.#out.ascii(text)) return
    const isWellFormed = text.isWellFormed()
    this.#out.node(isWellFormed ? Tag.unicode : Tag.utf16, 1)
    if (isWellFormed) this.#out.utf8(text)
    else this.#out.binary(Buffer.from(text, 'utf16le'))
  }

  #object(value: object, depth: number): void {
    if (depth > MAX_DEPTH) throw new Refusal(`is nested more than ${MAX_DEPTH} levels deep; flatten it`)
    if (++this.#objects > MAX_OBJECTS) {
      throw new Refusal(`takes the value past ${MAX_OBJECTS} objects; cache it in smaller pieces`)
    }
    const prototype: object | null = Object.getPrototypeOf(value)
    if (prototype === Object.prototype) this.#plain(value, depth)
    else if (prototype === Array.prototype && Array.isArray(value)) this.#array(value, depth)
    else if (prototype === Date.prototype) this.#date(value as Date)
    else if (prototype === null) this.#plain(value, depth, Tag.bareDictionary)
    else {
      const known = this.classes.byPrototype.get(prototype)
      if (known) this.#instance(value, known, depth)
      else this.#builtIn(value, depth)
    }
  }

  #plain(object: object, depth: number, tag?: number): void {
    const names = Object.keys(object)
    const hidden = hiddenProperty(object, names)
    if (hidden !== undefined) throw lostProperty(object, hidden)
    this.#fields(object, names, Object.values(object), depth, tag)
  }

  #fields(owner: object, names: string[], values: unknown[], depth: number, tag?: number): void {
    if (names.length !== values.length) throw new Refusal('changed while it was being read; store a copy')
    const index = tag ?? indexIn(this.#table, names)
    if (index < 0) this.#out.node(tag ?? Tag.dictionary, 2 * names.length)
    else this.#out.node(index, names.length)
    let i = 0
    try {
      for (; i < names.length; i++) {
        if (index < 0) this.#string(names[i] as string)
        this.#write(values[i], depth)
      }
    } catch (error) {
      throw Refusal.under(error, owner, names[i] as string)
    }
  }

  #array(array: unknown[], depth: number): void {
    const names = arrayProperties(array)
    if (names === undefined) this.#list(Tag.array, array, array, depth)
    else this.#annotated(array, names, depth)
  }

  /** Keeps what drivers note on an array of rows, such as its `count`: primitives that are not enumerable. */
  #annotated(array: unknown[], names: (string | symbol)[], depth: number): void {
    const notes = names.flatMap((name) => {
      const { enumerable, get, value } = Object.getOwnPropertyDescriptor(array, name) ?? {}
      if (typeof name === 'symbol' || enumerable || get || Object(value) === value)
        throw lostProperty(array, name)
      return [name, value]
    })
    if (isPostgresResult(array)) {
      for (const name of ['count', 'command']) notes.push(name, Reflect.get(array, name))
    }
    if (notes.length > 0) this.#out.node(Tag.annotatedArray, 1 + notes.length)
    this.#list(Tag.array, array, array, depth)
    for (const part of notes) this.#write(part, depth)
  }

  #list(tag: number, owner: object, items: unknown[], depth: number): void {
    const length = items.length
    this.#out.node(tag, length)
    let i = 0
    try {
      for (; i < length; i++) {
        const item = items[i]
        if (item === undefined && !(i in items)) throw new Refusal('is a hole in a sparse array; fill it')
        this.#write(item, depth)
      }
    } catch (error) {
      throw Refusal.under(error, owner, tag === Tag.map ? UNNAMED : i)
    }
  }

  #date(date: Date): void {
    // Fake timers give each date a `constructor` of its own.
    if (Reflect.ownKeys(date).length > 0) refuseProperty(date, otherProperties(date, ['constructor'])[0])
    this.#out.node(Tag.date, 1)
    this.#out.number(date.getTime())
  }

  #builtIn(value: object, depth: number): void {
    const name = kindOf(value)
    if (name === undefined) this.#unlisted(value, depth)
    else if (name === 'Object') this.#plain(value, depth)
    else if (name === 'Bare') this.#plain(value, depth, Tag.bareDictionary)
    else if (name === 'Array')
      this.#annotated(value as unknown[], arrayProperties(value as unknown[]) ?? [], depth)
    else if (name === 'Date') this.#date(value as Date)
    else if (binaryTypes.has(name)) {
      this.#out.node(Tag.binary, 2)
      this.#string(name)
      this.#out.binary(bytesOf(value as ArrayBuffer | ArrayBufferView))
    } else if (name === 'RegExp') {
      refuseProperty(value, otherProperties(value, ['lastIndex'])[0])
      const { source, flags, lastIndex } = value as RegExp
      this.#list(Tag.regExp, value, [source, flags, lastIndex], depth)
    } else {
      refuseProperty(value, otherProperties(value, Object.isFrozen(value) ? BLOCKED_METHODS : [])[0])
      if (name === 'Set') this.#list(Tag.set, value, [...(value as Set<unknown>)], depth)
      else this.#list(Tag.map, value, keysAndValues(value as Map<unknown, unknown>), depth)
    }
  }

  #instance(instance: object, known: KnownClass, depth: number): void {
    if (known.codec) {
      let data: unknown
      try {
        data = known.codec.encode(instance)
      } catch (cause) {
        throw new Refusal(`made the encode function of ${known.name} throw`, { cause })
      }
      this.#out.node(Tag.converted, 2)
      this.#string(known.name)
      this.#write(data, depth)
      return
    }
    try {
      this.#fromFields(instance, known, depth)
    } catch (error) {
      // What is wrong inside a library's object is nothing that its user could mend.
      const codec = error instanceof Refusal && classCodecFor(instance)
      if (codec) throw new Refusal(`cannot be rebuilt from its fields; list it in classes as ${codec}`)
      const advice = error instanceof Refusal && unwrapAdvice(instance)
      throw advice ? new Refusal(advice) : error
    }
  }

  #fromFields(instance: object, known: KnownClass, depth: number): void {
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
    this.#out.node(Tag.instance, 3)
    this.#string(known.name)
    this.#out.constant(namesItself)
    this.#fields(instance, fields, values, depth)
    known.isChecked ||= answersFromFields(known.class, instance)
    if (!known.isChecked) throw refusal('has private state, which would be lost')
  }

  #unlisted(instance: object, depth: number): void {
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
    if (codec !== undefined) return
    if (hidesState(type)) throw new Refusal('has private state')
    this.#instance(instance, { name, class: type, codec: undefined }, depth)
  }

  /** Advises listing a class as it is only after a trial has shown that this works. */
  #remedy(instance: object, name: string): string {
    if (this.classes.byName.has(instance.constructor.name)) {
      return `classes lists another ${name}, perhaps from a second copy of its package; list the one that made it`
    }
    const needed = new Set<string>()
    try {
      new Flattener(this.classes, needed).payloadOf(instance)
      return `add classes: [${[...needed].join(', ')}] to the policy`
    } catch {
      return codecRemedy(name)
    }
  }
}

function keysAndValues(map: Map<unknown, unknown>): unknown[] {
  const items: unknown[] = []
  for (const [key, item] of map) items.push(key, item)
  return items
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
