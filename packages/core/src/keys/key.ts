/// <reference lib="es2024.string" />
import { types } from 'node:util'
import type { Key } from '../api/key.js'
import { IdMemo } from './memo.js'
import { formatStep, hiddenProperty, isPlain } from './properties.js'

/**
 * A key's identity. A 32-bit integer is a number, an ordinary string is itself, and anything else is
 * canonical JSON. Strings that could be mistaken for that JSON are quoted, so `String(id)` is unique too.
 */
export type KeyId = string | number

/** V8 hashes strings past 16,383 characters by their length alone, which would make lookups linear. */
const MAX_LENGTH = 16_000
const MAX_DEPTH = 32
/** Of 32 bits, with its sign. */
const LONGEST_INTEGER = 11
/** Starts a date inside a composite key. A string that starts with it gets a second one. */
const DATE_MARK = '@'

const QUOTE = 0x22
const MINUS = 0x2d
const ZERO = 0x30
const NINE = 0x39
const BRACKET = 0x5b
const BRACE = 0x7b

const composites = new IdMemo(idOfComposite)

/** Gives the id of `key`, or throws a `TypeError` that says why it cannot be a key. */
export function encodeKey(key: unknown): KeyId {
  if (typeof key === 'number' && (key | 0) === key) return key | 0
  if (typeof key === 'string') return idOfText(key)
  return idOfOther(key)
}

/**
 * The key itself, if it looks like its own id, as most do. No other key has that id, so it may be looked up.
 * It is not fit to be stored: a string with a lone surrogate has another id, and is too slow to tell here.
 */
export function likelyId(key: unknown): KeyId | undefined {
  if (typeof key === 'number') return (key | 0) === key ? key | 0 : undefined
  if (typeof key !== 'string' || key.length === 0 || key.length > MAX_LENGTH) return undefined
  const first = key.charCodeAt(0)
  return (first > NINE || key.length > LONGEST_INTEGER) && !startsLikeJson(first) ? key : undefined
}

/** One letter for each string (`s`), number (`n`) and bigint (`b`) in a valid key: what its id leaves out. */
export function shapeOf(key: unknown): string {
  if (typeof key === 'string') return 's'
  if (typeof key === 'number') return 'n'
  if (typeof key === 'bigint') return 'b'
  if (typeof key !== 'object' || key === null) return ''
  let shape = ''
  for (const name of namesOf(key)) shape += shapeOf(Reflect.get(key, name))
  return shape
}

/** Rebuilds a key from its id. Without a shape, 32-bit integers are numbers and other leaves are strings. */
export function decodeKey(id: KeyId, shape = ''): Key {
  let leaves = 0
  const leaf = (value: KeyId): Key => {
    const letter = shape[leaves++]
    if (letter === 's') return String(value)
    if (letter === 'n') return Number(value)
    return letter === 'b' ? BigInt(value) : value
  }
  const revive = (part: unknown): unknown => {
    if (typeof part === 'number') return leaf(part)
    if (typeof part === 'string') {
      if (part[0] !== DATE_MARK) return leaf(part)
      return part[1] === DATE_MARK ? leaf(part.slice(1)) : new Date(part.slice(1))
    }
    if (typeof part === 'object' && part !== null) {
      for (const name of namesOf(part)) Reflect.set(part, name, revive(Reflect.get(part, name)))
    }
    return part
  }
  if (typeof id === 'number' || !startsLikeJson(id.charCodeAt(0))) return leaf(smallInteger(`${id}`) ?? id)
  const parsed: unknown = JSON.parse(id)
  return typeof parsed === 'string' ? leaf(parsed) : (revive(parsed) as Key)
}

function idOfText(text: string): KeyId {
  if (text.length === 0) return text
  const first = text.charCodeAt(0)
  if (first <= NINE) {
    const integer = smallInteger(text)
    if (integer !== undefined) return integer
  }
  return withinLimit(startsLikeJson(first) || !text.isWellFormed() ? JSON.stringify(text) : text)
}

function idOfOther(key: unknown): KeyId {
  if (typeof key === 'number' || typeof key === 'bigint') return idOfText(digitsOf(key, []))
  if (typeof key === 'object' && key !== null) return composites.idOf(key)
  throw notAKey(describe(key))
}

function idOfComposite(key: object): string {
  if (types.isDate(key)) throw notAKey('a Date on its own (use [date] or date.getTime())')
  return withinLimit(write(key, [], []))
}

function startsLikeJson(code: number): boolean {
  return code === BRACKET || code === BRACE || code === QUOTE
}

/** The 32-bit integer that prints as exactly `text`, if there is one. */
function smallInteger(text: string): number | undefined {
  const start = text.length > 1 && text.charCodeAt(0) === MINUS ? 1 : 0
  if (text.length === 0 || text.length > LONGEST_INTEGER) return undefined
  if (text.length > 1 && text.charCodeAt(start) === ZERO) return undefined
  let value = 0
  for (let i = start; i < text.length; i++) {
    const code = text.charCodeAt(i)
    if (code < ZERO || code > NINE) return undefined
    value = value * 10 + (code - ZERO)
  }
  if (start === 1) value = -value
  return (value | 0) === value ? value | 0 : undefined
}

type Path = (string | number)[]

function digitsOf(value: number | bigint, path: Path): string {
  if (typeof value === 'bigint' || Number.isSafeInteger(value)) return `${value}`
  if (!Number.isFinite(value)) throw refusal(path, `is ${value}; a number in a key must be finite`)
  // A large number prints rounded, which would give it the id of a different bigint.
  return `${Number.isInteger(value) ? BigInt(value) : value}`
}

function write(part: unknown, path: Path, parents: object[]): string {
  if (typeof part === 'number' && (part | 0) === part) return `${part}`
  if (typeof part === 'string') return writeText(part)
  if (typeof part === 'number' || typeof part === 'bigint') return writeText(digitsOf(part, path))
  if (typeof part === 'boolean' || part === null) return `${part}`
  if (typeof part !== 'object') throw unsupported(part, path)
  if (Array.isArray(part) || isPlain(part)) return writeContainer(part, path, parents)
  if (!types.isDate(part)) throw unsupported(part, path)
  if (Number.isNaN(part.getTime())) throw refusal(path, 'is an invalid Date')
  return `"${DATE_MARK}${part.toISOString()}"`
}

function writeText(text: string): string {
  if (smallInteger(text) !== undefined) return text
  return quote(text.startsWith(DATE_MARK) ? DATE_MARK + text : text)
}

/** `JSON.stringify`, without its fixed cost for text that needs no escapes. */
function quote(text: string): string {
  withinLimit(text)
  for (let i = 0; i < text.length; i++) {
    const code = text.charCodeAt(i)
    if (code < 0x20 || code === QUOTE || code === 0x5c || code >= 0xd800) return JSON.stringify(text)
  }
  return `"${text}"`
}

function writeContainer(container: object, path: Path, parents: object[]): string {
  if (parents.includes(container)) throw refusal(path, 'contains itself')
  if (parents.push(container) > MAX_DEPTH) throw refusal([], `is nested more than ${MAX_DEPTH} levels deep`)
  let text = ''
  const isArray = Array.isArray(container)
  if (isArray) {
    for (let i = 0; i < container.length; i++) {
      path.push(i)
      text = withinLimit(text + (i === 0 ? '' : ',') + write(container[i], path, parents))
      path.pop()
    }
  } else {
    const names = sortedNames(container)
    refuseHidden(container, names, path)
    for (const name of names) {
      const part: unknown = (container as Record<string, unknown>)[name]
      if (part === undefined) continue
      path.push(name)
      text = withinLimit(`${text}${text === '' ? '' : ','}${quote(name)}:${write(part, path, parents)}`)
      path.pop()
    }
  }
  parents.pop()
  return isArray ? `[${text}]` : `{${text}}`
}

function namesOf(container: object): Iterable<string | number> {
  return Array.isArray(container) ? container.keys() : sortedNames(container)
}

function sortedNames(object: object): string[] {
  const names = Object.keys(object)
  if (names.length > 8) return names.sort()
  // `sort` has a fixed cost several times that of ordering a few names by insertion.
  for (let i = 1; i < names.length; i++) {
    const name = names[i] as string
    let at = i
    for (; at > 0 && (names[at - 1] as string) > name; at--) names[at] = names[at - 1] as string
    names[at] = name
  }
  return names
}

/** Query builders keep operators under symbols; to leave them out would give two queries one key. */
function refuseHidden(object: object, names: string[], path: Path): void {
  const hidden = hiddenProperty(object, names)
  if (hidden === undefined) return
  const remedy = "a key's properties must be enumerable and named with strings"
  throw refusal(path, `has a hidden property (${formatStep(hidden)}); ${remedy}`)
}

function withinLimit(text: string): string {
  if (text.length > MAX_LENGTH) throw refusal([], `is longer than ${MAX_LENGTH} characters; use a hash of it`)
  return text
}

function describe(part: unknown): string {
  if (part === undefined || part === null) return `${part}`
  return typeof part === 'object'
    ? `an instance of ${part.constructor?.name || 'a class'}`
    : `a ${typeof part}`
}

function notAKey(got: string): TypeError {
  return new TypeError(`a key must be a string, number, bigint, array or plain object; got ${got}`)
}

function unsupported(part: unknown, path: Path): TypeError {
  const allowed = 'strings, numbers, bigints, booleans, null, dates, arrays and plain objects'
  return refusal(path, `is ${describe(part)}; a key is made of ${allowed}`)
}

function refusal(path: Path, problem: string): TypeError {
  return new TypeError(`key${path.map(formatStep).join('')} ${problem}`)
}
