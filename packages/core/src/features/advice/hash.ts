import type { KeyId } from '../../keys/key.js'

/** Hashes lie below this, so that V8 keeps one in an entry without boxing it. */
export const HASHES = 2 ** 30

/** Never 0. Any range of hashes gets its share of the keys, even of small consecutive integers. */
export function hashOf(id: KeyId): number {
  let hash = 0x2f6b_a1c5
  if (typeof id === 'number') hash ^= id
  else for (let at = 0; at < id.length; at++) hash = Math.imul(hash ^ id.charCodeAt(at), 0x0100_0193)
  // MurmurHash3's finaliser.
  hash = Math.imul(hash ^ (hash >>> 16), 0x85eb_ca6b)
  hash = Math.imul(hash ^ (hash >>> 13), 0xc2b2_ae35)
  return (hash ^ (hash >>> 16)) >>> 2 || 1
}
