import { hash } from 'node:crypto'
import type { Access } from './access.js'

/** A digest is short whatever the key, and does not keep alive the chunk of the file that the key was cut from. */
const digest = (text: string): string => hash('sha1', text, 'binary')

/** Gives the ids of the entries that an access reaches, for which it remembers the parts of each key that are read. */
export class Parts {
  readonly #read = new Map<string, Set<string>>()
  #lastSet: { readonly whole: string; readonly ids: string[] } | undefined

  idsOf({ operation, key, parts, database = '', entity = '' }: Access): string[] {
    const whole = digest(`${database} ${entity}\0${key}`)
    const named = parts?.map((part) => digest(whole + part))
    if (operation === 'expire') return this.#lastSet?.whole === whole ? this.#lastSet.ids : [whole]
    const known = this.#read.get(whole)
    if (operation !== 'set' && operation !== 'write') {
      if (named === undefined) return [whole]
      if (known === undefined) this.#read.set(whole, new Set(named))
      else for (const id of named) known.add(id)
      return named
    }
    const reached = named === undefined ? (known ?? []) : named.filter((id) => known?.has(id))
    const ids = [whole, ...reached]
    if (named === undefined) this.#read.delete(whole)
    if (operation === 'set') this.#lastSet = { whole, ids }
    return ids
  }
}
