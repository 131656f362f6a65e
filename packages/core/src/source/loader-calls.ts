import { ShortLivedSet } from '../runtime/short-lived.js'
import { LONGEST_DELAY } from '../runtime/timers.js'
import { loadChannel } from '../runtime/tracing.js'
import type { Requests } from './load-context.js'
import { type CallTally, type Loader, LoaderCall, type LoaderCallParts } from './loader-call.js'
import type { LoadRequest } from './source.js'

/** Every call of a cache's loaders passes here, to be limited, timed out, counted and traced. */
export class LoaderCalls implements CallTally {
  active = 0
  queued = 0
  readonly #timers = new ShortLivedSet<NodeJS.Timeout>()
  #isClosed = false

  constructor(readonly parts: LoaderCallParts) {}

  /**
   * `context` gives the loader its `AsyncLocalStorage` context. At `loadTimeout` the requests are told, and the promise
   * goes on waiting for a late answer.
   */
  make(requests: Requests, context: Pick<LoadRequest, 'enter'>, loader: Loader): Promise<unknown> {
    const traced = loadChannel.hasSubscribers ? this.#traced(loader, requests.length) : loader
    return new Promise((resolve, reject) =>
      new LoaderCall(this, requests, context, traced, resolve, reject).ask(),
    )
  }

  setTimer(timeOut: () => void): NodeJS.Timeout {
    const timer = setTimeout(timeOut, Math.min(this.parts.loadTimeout, LONGEST_DELAY))
    this.#timers.add(this.#isClosed ? timer.unref() : timer)
    return timer
  }

  clearTimer(timer: NodeJS.Timeout): void {
    this.#timers.delete(timer)
    clearTimeout(timer)
  }

  /** Running loads may still finish, but no longer keep the process alive. */
  close(): void {
    this.#isClosed = true
    for (const timer of this.#timers.values()) timer.unref()
  }

  #traced(loader: Loader, keys: number): Loader {
    const { namespace } = this.parts
    const cache = this.parts.party.name
    return (context) => loadChannel.tracePromise(async () => loader(context), { namespace, cache, keys })
  }
}
