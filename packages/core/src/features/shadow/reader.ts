import { Counts } from '../../api/stats.js'
import type { Address } from '../../keys/address.js'
import type { KeyId } from '../../keys/key.js'
import type { LocalEntry } from '../../local/entry.js'
import type { Call } from '../../read/call.js'
import { Load } from '../../read/load.js'
import type { LoadParts, Purpose } from '../../read/parts.js'
import { Reader } from '../../read/reader.js'
import type { Found } from '../../store/store.js'

/**
 * The path of a normal read, for shadow mode. What it counts did not happen to any caller, so it is counted apart.
 * An entry that is due for a refresh is a miss, so that the read's own load replaces it and the source is asked once.
 */
export class ShadowReader extends Reader {
  readonly #parts: LoadParts<Load>

  constructor(given: LoadParts<Load>) {
    const parts: LoadParts<Load> = { ...given, counts: new Counts(), isShadow: true }
    super(parts)
    this.#parts = parts
  }

  override hit(id: KeyId, call?: Call): LocalEntry | undefined {
    const { state, clock } = this.#parts
    const details = state.local.peek(id)?.details
    return details !== undefined && clock.now() >= details.refreshAt ? undefined : super.hit(id, call)
  }

  override open({ id, key, scope }: Address, purpose: Purpose, call: Call | undefined): Load {
    return new ShadowLoad(this.#parts, id, key, scope, purpose, call)
  }
}

export class ShadowLoad extends Load {
  override consider(found: Found): ReturnType<Load['consider']> {
    return super.consider(found.status === 'due' ? { ...found, status: 'expired' } : found)
  }
}
