import { createHash } from 'node:crypto'
import { Trie } from '../keys/trie.js'

/*
 * A payload carries its own table of structures: a digest, then the lists of property names as JSON.
 * Equal digests mean equal tables, so a reader that has met the digest skips the rest.
 */
export const DIGEST_BYTES = 12

/** An object past these limits is stored as a dictionary, which bounds what tables can cost. */
export const MAX_STRUCTURES = 64
export const MAX_PROPERTIES = 256
const MAX_NAME_LENGTH = 128
const MAX_REMEMBERED = 30_000
const MAX_REMEMBERED_BYTES = 2_000_000

export type Structure = readonly string[]

/** No fewer than the tries' nodes. */
let steps = 0
let tableBytes = 0

let structures = new Trie<string, Structure>()
let tables = new Trie<Structure, Buffer>()

/** Starting afresh is safe at any time: at worst, one table lists a structure twice. */
function makeRoom(): void {
  if (steps < MAX_REMEMBERED && tableBytes < MAX_REMEMBERED_BYTES) return
  structures = new Trie()
  tables = new Trie()
  steps = 0
  tableBytes = 0
}

/** Names that start with a digit are ids far more often than fields. */
function isFieldName(name: string): boolean {
  return name.length <= MAX_NAME_LENGTH && name !== '__proto__' && !/^\d/.test(name)
}

/** The index of `names` in `table`, where it is added if need be; or -1 if the object is a dictionary. */
export function indexIn(table: Structure[], names: Structure): number {
  let structure = structures.find(names)
  if (structure === undefined) {
    if (table.length === MAX_STRUCTURES || names.length > MAX_PROPERTIES || !names.every(isFieldName))
      return -1
    makeRoom()
    steps += names.length
    structure = structures.add(names, names)
  }
  for (let i = 0; i < table.length; i++) if (table[i] === structure) return i
  return table.length < MAX_STRUCTURES ? table.push(structure) - 1 : -1
}

export function digestOf(json: Uint8Array): Buffer {
  return createHash('sha256').update(json).digest().subarray(0, DIGEST_BYTES)
}

/** The bytes that stand for `table` in a payload. */
export function writeStructures(table: readonly Structure[]): Buffer {
  const known = tables.find(table)
  if (known !== undefined) return known
  const json = Buffer.from(JSON.stringify(table))
  // Not from Node's pool, where each remembered table would keep a whole slab alive.
  const bytes = Buffer.alloc(DIGEST_BYTES + json.length)
  bytes.set(digestOf(json))
  bytes.set(json, DIGEST_BYTES)
  makeRoom()
  steps += table.length
  tableBytes += bytes.length
  return tables.add(table, bytes)
}
