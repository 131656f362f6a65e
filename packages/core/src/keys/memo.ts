import { types } from 'node:util'
import { isPlain } from './properties.js'
import { Trie } from './trie.js'

/*
 * To write a composite key's id, and have V8 flatten and hash that new string, costs several local hits. So a key is
 * followed part by part through a trie, to the string that was made for an equal key. A container starts with a step
 * for its kind and size, so no two keys have one path.
 */

type Node = Trie<unknown, string>

const LONGEST_ID = 200
const MOST_PARTS = 16
const ARRAYS = Array.from({ length: MOST_PARTS + 1 }, () => Symbol('array'))
const OBJECTS = ARRAYS.map(() => Symbol('object'))
const DATE = Symbol('date')

/** By estimate. A memo that is full starts afresh. */
export const MOST_BYTES = 4_000_000
const NODE_BYTES = 100
/** To remember a key costs more than to write its id, so only one in so many is. A key in frequent use soon is. */
const REMEMBER_EVERY = 32

/** The ids of small composite keys that are in frequent use. */
export class IdMemo<Key extends object> {
  bytes = 0
  #root: Node = new Trie()
  #misses = 0

  constructor(private readonly write: (key: Key) => string) {}

  /** What `write` gives or throws for `key`. */
  idOf(key: Key): string {
    return follow(this.#root, key, undefined)?.value ?? this.#miss(key)
  }

  #miss(key: Key): string {
    const id = this.write(key)
    if (id.length > LONGEST_ID || ++this.#misses < REMEMBER_EVERY) return id
    this.#misses = 0
    try {
      // A copy has no getter that could give the path and the id different values, and no slice of a larger string.
      this.#remember(structuredClone(key))
    } catch {
      // A proxy cannot be copied, and has its id written each time.
    }
    return id
  }

  #remember(key: Key): void {
    const id = this.write(key)
    const node = follow(this.#root, key, this)
    if (node !== undefined) node.value = id
    this.bytes += 2 * id.length
    if (this.bytes <= MOST_BYTES) return
    this.#root = new Trie()
    this.bytes = 0
  }
}

/** Without it, a path that is missing is not added. */
type Growth = { bytes: number } | undefined

function follow(from: Node, part: unknown, growth: Growth): Node | undefined {
  if (typeof part !== 'object' || part === null) return step(from, part, growth)
  if (!Array.isArray(part)) return followObject(from, part, growth)
  let node = part.length > MOST_PARTS ? undefined : step(from, ARRAYS[part.length], growth)
  for (let i = 0; node !== undefined && i < part.length; i++) node = follow(node, part[i], growth)
  return node
}

function followObject(from: Node, object: object, growth: Growth): Node | undefined {
  if (!isPlain(object)) {
    const node = types.isDate(object) ? step(from, DATE, growth) : undefined
    return node && step(node, (object as Date).getTime(), growth)
  }
  const names = Object.getOwnPropertyNames(object)
  let node = names.length > MOST_PARTS ? undefined : step(from, OBJECTS[names.length], growth)
  let listed = 0
  // V8 reads properties fastest in this loop. It differs from `names` if one is hidden or inherited.
  for (const name in object) {
    if (node === undefined || name !== names[listed++]) return undefined
    node = step(node, name, growth)
    node &&= follow(node, (object as Record<string, unknown>)[name], growth)
  }
  return listed === names.length && Object.getOwnPropertySymbols(object).length === 0 ? node : undefined
}

function step(from: Node, part: unknown, growth: Growth): Node | undefined {
  const node = from.next(part)
  if (node !== undefined || growth === undefined) return node
  growth.bytes += NODE_BYTES + (typeof part === 'string' ? 2 * part.length : 0)
  return from.grow(part)
}
