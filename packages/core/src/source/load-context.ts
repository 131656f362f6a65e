import type { LoadContext } from '../api/policy.js'
import { entryTags } from '../keys/tags.js'
import type { LoadRequest } from './source.js'

export type Requests = readonly [LoadRequest, ...LoadRequest[]]

/** What one run of a loader is given. */
export class Context implements LoadContext {
  readonly scope: string | undefined
  #controller: AbortController | undefined

  constructor(
    private readonly where: string,
    private readonly requests: Requests,
  ) {
    this.scope = requests[0].scope
  }

  get recentlyWritten(): boolean {
    return this.requests.some((request) => request.recentlyWritten)
  }

  /** Made on demand: a signal costs more than the rest of a load. */
  get signal(): AbortSignal {
    this.#controller ??= new AbortController()
    return this.#controller.signal
  }

  readonly skipCache = (): void => {
    for (const request of this.requests) request.skip()
  }

  get tag(): LoadContext['tag'] {
    return (...tags) => {
      const stored = entryTags(this.where, tags, this.scope)
      for (const request of stored.length === 0 ? [] : this.requests) request.tag(stored)
    }
  }

  static abort(context: Context, reason: Error): void {
    context.#controller ??= new AbortController()
    context.#controller.abort(reason)
  }
}
