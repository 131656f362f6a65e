import { checkOverride, type Layer, SCHEMA, whereOf } from '../cache/policy-schema.js'
import { FROM_ENVIRONMENT, NOT_UNDERSTOOD, spelling, variableFor } from './environment.js'

/** An instance's `overrides`, checked. */
export class Overrides {
  readonly #all: { readonly name: string; readonly layer: Layer; readonly isSpelt: boolean }[]
  readonly #notUnderstood: readonly string[]

  constructor(given: object) {
    this.#notUnderstood = Reflect.get(given, NOT_UNDERSTOOD) ?? []
    this.#all = Object.entries(given).map(([name, override]) => ({
      name,
      layer: checkOverride(`overrides for ${whereOf(name)}`, override),
      isSpelt: FROM_ENVIRONMENT in Object(override),
    }))
  }

  /** Throws if a variable names the cache and no option. */
  for(cache: string): Layer[] {
    const prefix = variableFor(cache, '')
    const misspelt = this.#notUnderstood.find((variable) => variable.toUpperCase().startsWith(prefix))
    if (misspelt !== undefined) {
      const options = Object.keys(SCHEMA).map((name) => spelling(name).toUpperCase())
      throw new TypeError(
        `${whereOf(cache)}: ${misspelt} names no option; the options are ${options.join(', ')}`,
      )
    }
    return this.#all.filter((each) => concerns(each, cache)).map(({ layer }) => layer)
  }

  /** The names that none of these caches has. */
  unusedBy(caches: readonly string[]): string[] {
    return this.#all.filter((each) => !caches.some((cache) => concerns(each, cache))).map(({ name }) => name)
  }
}

function concerns({ name, isSpelt }: { name: string; isSpelt: boolean }, cache: string): boolean {
  return name === (isSpelt ? spelling(cache) : cache)
}
