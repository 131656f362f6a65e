import type { CacheStats } from '../api/stats.js'
import type { Tiercel } from '../api/tiercel.js'
import { assemble, type CacheParts, type Shared } from '../cache/assemble.js'
import { Facade } from '../cache/facade.js'
import { checkLayer, isSameAsWritten, type Layer, mergeLayers, whereOf } from '../cache/policy-schema.js'
import { unrecordedTag } from '../keys/tags.js'
import { show } from '../runtime/options.js'
import type { Limiter } from '../source/limit/limiter.js'
import { createValues } from '../values/values.js'
import type { CheckedOptions } from './options.js'

interface Opened {
  readonly parts: CacheParts
  readonly facade: Facade
  readonly definition: object | undefined
  readonly hasExtra: boolean
}

/** An instance's caches, by name. */
export class Caches {
  readonly #opened = new Map<string, Opened>()
  /** Those that adapters keep for themselves. */
  readonly #own = new Map<string, Pick<Opened, 'parts' | 'facade'>>()
  #hasCheckedOverrides = false

  constructor(
    private readonly owner: Tiercel,
    private readonly shared: Shared,
    private readonly layers: Pick<CheckedOptions, 'defaults' | 'overrides'>,
  ) {
    // What was built here from a deposed node's entries may lie on any other node, and looks valid.
    shared.fleet.events.on('deposed', () => {
      const followed = this.all.filter(({ state }) => state.isFollowed)
      if (followed.length > 0)
        void shared.outbox.invalidateTags(followed.map(({ name }) => unrecordedTag(name)))
    })
  }

  get all(): CacheParts[] {
    return [...this.#opened.values(), ...this.#own.values()].map(({ parts }) => parts)
  }

  /** Those that the user has made. */
  get named(): Pick<Opened, 'parts' | 'facade'>[] {
    return [...this.#opened.values()]
  }

  get limiters(): Limiter[] {
    return [...new Set(this.all.map(({ calls }) => calls.parts.limiter))]
  }

  get unusedOverrides(): string[] {
    return this.layers.overrides.unusedBy([...this.#opened.keys()])
  }

  checkOverrides(): void {
    const { unusedOverrides } = this
    if (this.#hasCheckedOverrides || unusedOverrides.length === 0) return
    this.#hasCheckedOverrides = true
    const caches = Array.from(this.#opened.keys(), show).join(', ') || 'none'
    const message = `overrides for ${unusedOverrides.map(show).join(', ')} match no cache; the caches so far are: ${caches}`
    this.shared.reporter.logger.warn({ unusedOverrides }, message)
  }

  open(first: string | { name: string; policy: unknown }, extra: unknown): Facade {
    const isDefinition = typeof first === 'object' && first !== null
    const { name, policy } = isDefinition ? first : { name: first, policy: undefined }
    const where = whereOf(name)
    const definition = isDefinition ? first : undefined
    const hasExtra = extra !== undefined
    const known = this.#opened.get(name)
    if (definition !== undefined && known?.definition === definition && !hasExtra && !known.hasExtra)
      return known.facade
    const { defaults, overrides } = this.layers
    const layers = [defaults, checkLayer(where, policy), checkLayer(where, extra), ...overrides.for(name)]
    const merged = mergeLayers(where, layers)
    if (known === undefined) {
      const parts = assemble(name, merged, this.shared)
      const facade = new Facade(parts, this.owner)
      this.#opened.set(name, { parts, facade, definition, hasExtra })
      return facade
    }
    // Hot reload evaluates a module again, which makes a new definition just like the old one.
    if (definition === undefined || known.definition === undefined || known.definition === definition) {
      throw new TypeError(
        `${where} already exists on this instance; share the first one. For hot reload, call defineCache in the module that makes the cache`,
      )
    }
    if (!isSameAsWritten(known.parts.policy, merged)) {
      throw new TypeError(
        `${where} already exists on this instance with another policy; give this one another name, or restart if you have edited it`,
      )
    }
    this.shared.reporter.logger.info(
      { cache: name },
      `${where} was defined again, and uses the new functions`,
    )
    // The local values are instances of the old classes.
    known.parts.entries.values = createValues({ ...Object.assign(known.parts.policy, merged), cache: name })
    known.parts.state.dropAll('explicit')
    this.#opened.set(name, { ...known, definition, hasExtra })
    return known.facade
  }

  openOwn(name: string, policy: Layer): Facade {
    const known = this.#own.get(name)
    if (known !== undefined) return known.facade
    const parts = assemble(name, mergeLayers(whereOf(name), [policy]), this.shared)
    const facade = new Facade(parts, this.owner)
    this.#own.set(name, { parts, facade })
    return facade
  }

  find(name: string): Facade | undefined {
    return this.#opened.get(name)?.facade
  }

  stats(): Record<string, CacheStats> {
    return Object.fromEntries(Array.from(this.#opened, ([name, { facade }]) => [name, facade.stats()]))
  }
}
