import { hash } from 'node:crypto'
import type { Scope } from '../api/key.js'
import type { ResolvedPolicy } from '../api/policy.js'
import { check, label } from '../runtime/options.js'
import { decodeKey, encodeKey, type KeyId, shapeOf } from './key.js'
import { IdMemo } from './memo.js'

/** One entry of a cache: the key as the caller gave it, its tenant, and the id that both tiers know it by. */
export interface Address {
  readonly id: KeyId
  readonly key: unknown
  readonly scope: string | undefined
}

type AddressingOptions = Pick<ResolvedPolicy, 'scope' | 'hashKeys' | 'key'>

/** No key's own id has anything after a closing quote, so a scoped id cannot collide with one. */
const SCOPED = /^("(?:[^"\\]|\\.)*")\//

const scopedIds = new IdMemo(([scope, id]: [string, KeyId]) => `${JSON.stringify(scope)}/${id}`)

/** How one cache turns keys into ids. */
export class Addressing {
  readonly #hashed: boolean
  /** The last tenant that was met, which needs no second check. Calls come in runs of one tenant. */
  #latest = '-'

  constructor(
    private readonly where: string,
    private readonly options: AddressingOptions,
  ) {
    this.#hashed = options.hashKeys === true
  }

  /** Names the options that decide a key's id. Caches whose addressings have the same name agree on ids. */
  get name(): string {
    const { scope, hashKeys, key } = this.options
    return (
      [scope && 'scope', hashKeys && 'hashKeys', key && `key.${behaviourOf(key)}`]
        .filter(Boolean)
        .join('+') || 'none'
    )
  }

  /** Whether a key can be rebuilt from its id, as its caller gave it. */
  get isReversible(): boolean {
    return !this.#hashed && this.options.key === undefined
  }

  canonical(key: unknown): unknown {
    const canonicalise = this.options.key
    return canonicalise === undefined ? key : canonicalise(key)
  }

  /** The tenant of this call, or `undefined` in a cache without `scope`. Throws rather than mix tenants. */
  scope(given?: Scope): string | undefined {
    const { scope } = this.options
    if (scope === undefined) return undefined
    if (given !== undefined) return scopeText(this.where, given)
    const present = scope()
    if (present !== this.#latest) this.#latest = scopeText(this.where, present)
    return this.#latest
  }

  id(key: unknown, scope: string | undefined): KeyId {
    return this.#idOfCanonical(this.canonical(key), scope)
  }

  #idOfCanonical(key: unknown, scope: string | undefined): KeyId {
    const id = this.#hashed ? digest(encodeKey(key)) : encodeKey(key)
    return scope === undefined ? id : scopedIds.idOf([scope, id])
  }

  of(key: unknown): Address {
    const scope = this.scope()
    return { id: this.id(key, scope), key, scope }
  }

  /** The key as it was when its id was made: its caller may have changed an array or object since. */
  intact({ id, key, scope }: Address): unknown {
    if (typeof key !== 'object' || this.id(key, scope) === id) return key
    if (!this.isReversible)
      throw new TypeError(`${this.where}: a key was changed while the cache was using it`)
    return decodeKey(splitId(id).bare, shapeOf(key))
  }

  /** What may be shown of a key outside the process. */
  shown(address: Address): unknown {
    return this.#hashed ? splitId(address.id).bare : this.intact(address)
  }

  /** What must be stored beside an id to rebuild its canonical key. */
  shape(given: unknown): string {
    const key = this.canonical(given)
    if (this.#hashed || (typeof key === 'number' && (key | 0) === key)) return ''
    return typeof key === 'string' && typeof encodeKey(key) === 'string' ? '' : shapeOf(key)
  }

  /** The address of a stored id, with the canonical key. It is not for use with `hashKeys`. */
  rebuild(id: KeyId, shape: string): Address {
    const { scope, bare } = splitId(id)
    const key = decodeKey(bare, shape)
    return { id: this.#idOfCanonical(key, scope), key, scope }
  }
}

export function scopeText(where: string, scope: unknown): string {
  if (scope === undefined || scope === null || scope === '') {
    throw new TypeError(`${where}: the scope is empty; make this call where the tenant is known`)
  }
  const isNumber = typeof scope === 'bigint' || Number.isFinite(scope)
  return check(where, 'scope', label, isNumber ? String(scope) : scope)
}

/** Takes an id apart into its tenant and the id of the key alone. */
export function splitId(id: KeyId): { scope: string | undefined; bare: KeyId } {
  const match = typeof id === 'string' ? SCOPED.exec(id) : null
  if (match === null) return { scope: undefined, bare: id }
  return { scope: JSON.parse(match[1] as string), bare: match.input.slice(match[0].length) }
}

function digest(id: KeyId): string {
  return `#${hash('sha256', String(id), 'base64url')}`
}

/** The name of an addressing that has no `scope`, were it to have one. */
export function withScope(name: string): string {
  return name === 'none' ? 'scope' : `scope+${name}`
}

/** Tells key functions apart by what they make of a few samples, since their source text differs between builds. */
function behaviourOf(canonical: (given: unknown) => unknown): number {
  const results = [' 0Ab-É@x.y ', '007', 7].map((sample) => {
    try {
      return encodeKey(canonical(sample))
    } catch {
      return null
    }
  })
  return fingerprint(JSON.stringify(results))
}

/** A 32-bit hash, to tell apart what different releases declare. */
export function fingerprint(text: string): number {
  return hash('sha1', text, 'buffer').readUInt32BE()
}
