import type { Change, Eviction, Row, RowChange } from './change.js'
import type { Delivery, Evictable, Host, Scope } from './host.js'
import { type Mapping, mayBe, type Rule } from './tables.js'

/** A rule that reads a column which the change does not carry must fail, not make a key of `undefined`. */
const STRICT: ProxyHandler<Row> = {
  get(row, column) {
    const value: unknown = Reflect.get(row, column)
    if (value !== undefined || typeof column !== 'string') return value
    throw new Error(`the change does not carry the column ${JSON.stringify(column)}`)
  },
}

function entry<K, V>(map: Map<K, V>, key: K, make: () => V): V {
  if (!map.has(key)) map.set(key, make())
  return map.get(key) as V
}

/** The invalidations that some changes call for. Where keys or tags cannot be worked out, it widens rather than guess. */
export class Batch {
  size = 0
  readonly #host: Host
  readonly #mappings: readonly Mapping[]
  readonly #where: string
  readonly #keys = new Map<Evictable, Map<Scope | undefined, Set<unknown>>>()
  readonly #tags = new Map<Scope | undefined, Set<string>>()
  readonly #cleared = new Set<Evictable>()
  #isEverything = false

  constructor(where: string, host: Host, mappings: readonly Mapping[]) {
    this.#where = where
    this.#host = host
    this.#mappings = mappings
  }

  /** Throws only for an eviction that names a cache which this instance does not have. */
  add(change: Change): void {
    this.size++
    if (!('table' in change || 'whole' in change)) {
      this.#addEviction(change)
      return
    }
    // Without rules, the events that were missed could have named any cache.
    if (this.#mappings.length === 0 && change.table === undefined) this.#isEverything = true
    for (const { table, rules } of this.#mappings) {
      if (change.table !== undefined && !mayBe(table, change.table)) continue
      for (const rule of rules) {
        if ('whole' in change) this.#widen(rule)
        else this.#addRows(rule, change)
      }
    }
  }

  /** Sends it all. It may be called again until it resolves `'delivered'`. */
  async deliver(): Promise<Delivery> {
    const host = this.#host
    if (this.#isEverything) return host.extension.invalidateAll()
    const sending = Array.from(this.#cleared, (cache) => cache.clear())
    for (const [cache, scopes] of this.#keys) {
      for (const [scope, keys] of this.#cleared.has(cache) ? [] : scopes) {
        sending.push(this.#orElse(cache.invalidateMany(keys as Set<never>, { scope }), () => cache.clear()))
      }
    }
    for (const [scope, tags] of this.#tags) {
      sending.push(
        this.#orElse(host.invalidateTag([...tags], { scope }), () => host.extension.invalidateAll()),
      )
    }
    return (await Promise.all(sending)).includes('queued') ? 'queued' : 'delivered'
  }

  #orElse(sending: Promise<Delivery>, wider: () => Promise<Delivery>): Promise<Delivery> {
    return sending.catch((error: unknown) => {
      if (!(error instanceof TypeError)) throw error
      this.#report(error)
      return wider()
    })
  }

  #addEviction(eviction: Eviction): void {
    if ('tags' in eviction) {
      this.#addTags(eviction.tags, eviction.scope)
      return
    }
    const cache = this.#host.extension.cache(eviction.cache)
    if (cache === undefined) throw new Error(`this instance has no cache ${JSON.stringify(eviction.cache)}`)
    if ('clear' in eviction) this.#cleared.add(cache)
    else for (const key of eviction.keys) this.#addKey(cache, key, eviction.scope)
  }

  #addRows(rule: Rule, { before, after }: RowChange): void {
    const { cache, key, tags, primaryKey = ['id'] } = rule
    const old =
      before === 'same key'
        ? Object.fromEntries(primaryKey.map((column) => [column, after?.[column]]))
        : before
    for (const image of [old, after]) {
      if (image === undefined) continue
      const row = new Proxy(image, STRICT)
      let scope: Scope | undefined
      try {
        scope = rule.scope?.(row)
        if (cache !== undefined && key === undefined) this.#cleared.add(cache)
        else if (cache !== undefined) this.#addKey(cache, key?.(row), scope)
      } catch (error) {
        this.#report(error)
        if (cache !== undefined) this.#cleared.add(cache)
      }
      try {
        if (tags !== undefined) this.#addTags(typeof tags === 'function' ? tags(row) : tags, scope)
      } catch (error) {
        this.#report(error)
        this.#isEverything = true
      }
    }
  }

  #addKey(cache: Evictable, key: unknown, scope: Scope | undefined): void {
    if (key === null) return
    const scopes = entry(this.#keys, cache, () => new Map<Scope | undefined, Set<unknown>>())
    entry(scopes, scope, () => new Set()).add(key)
  }

  #addTags(tags: readonly string[], scope: Scope | undefined): void {
    const all = entry(this.#tags, scope, () => new Set<string>())
    for (const tag of [tags].flat()) all.add(tag)
  }

  #widen({ cache, tags }: Rule): void {
    if (cache !== undefined) this.#cleared.add(cache)
    try {
      if (tags !== undefined)
        this.#addTags(typeof tags === 'function' ? tags(new Proxy({}, STRICT)) : tags, undefined)
    } catch {
      // The tags depend on rows that we cannot see, and any cache may carry them.
      this.#isEverything = true
    }
  }

  #report(cause: unknown): void {
    this.#host.extension.report(
      `${this.#where}: a change's keys or tags cannot be worked out, so more was cleared`,
      cause,
    )
  }
}
