import { splitId } from '../../keys/address.js'
import type { KeyId } from '../../keys/key.js'
import type { Build, FilterTable, Lookup } from './table.js'

/** The filter of an instance without Redis: the ids themselves. */
export class SoloTable implements FilterTable {
  #live: Set<string> | undefined
  #next: Set<string> | undefined

  async lookup(id: KeyId): Promise<Lookup> {
    return { mayExist: this.#live?.has(String(id)) ?? true, needsBuild: this.#live === undefined }
  }

  async admit(ids: readonly KeyId[]): Promise<void> {
    for (const id of ids) for (const table of [this.#live, this.#next]) table?.add(String(splitId(id).bare))
  }

  async remove(ids: readonly KeyId[]): Promise<void> {
    for (const id of ids) this.#live?.delete(String(id))
  }

  async begin(onlyIfNeeded: boolean): Promise<Build | undefined> {
    if (this.#next !== undefined || (onlyIfNeeded && this.#live !== undefined)) return undefined
    const table = new Set<string>()
    this.#next = table
    const end = (live: Set<string> | undefined): void => {
      if (this.#next !== table) return
      this.#live = live
      this.#next = undefined
    }
    return {
      async add(ids): Promise<void> {
        for (const id of ids) table.add(String(id))
      },
      async finish(): Promise<boolean> {
        end(table)
        return true
      },
      abandon: async () => end(this.#live),
    }
  }

  clear(): void {
    this.#live = undefined
    this.#next = undefined
  }
}
