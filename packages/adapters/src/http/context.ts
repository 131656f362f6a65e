/** What a handler may say of its response. Neither does anything where the response is not being cached. */
export interface ResponseContext {
  /** Names that `invalidateTag` drops the response by. Call it before reading what they stand for. */
  tag(...tags: string[]): void
  /** The response goes to this client alone. */
  skipCache(): void
}

/** A request whose handler is running as a loader. */
export interface Running extends ResponseContext {
  readonly cache: object
  readonly key: string
}

/** Registered, so that the ESM and the CommonJS copy of this package agree. */
const RUNNING = Symbol.for('tiercel.response')

export function runningFor(incoming: object): Running | undefined {
  return Reflect.get(incoming, RUNNING)
}

export function setRunning(incoming: object, running: Running | undefined): void {
  Reflect.set(incoming, RUNNING, running)
}

/** Gives a handler the `tag` and `skipCache` of its response. */
export function responseContext(request: { readonly headers: object }): ResponseContext {
  if (typeof request?.headers !== 'object') throw new TypeError('responseContext takes the request')
  const incoming = 'raw' in request && runningFor(request) === undefined ? Object(request.raw) : request
  return {
    tag: (...tags) => runningFor(incoming)?.tag(...tags),
    skipCache: () => runningFor(incoming)?.skipCache(),
  }
}
