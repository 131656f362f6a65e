/*
 * The one place that leans on Fastify's internals. A hook has no public way to wrap its route's handler, or to see the
 * payload ahead of the other `onSend` hooks. Fastify reads both from a context on the request, each time that it needs
 * them, so one request can be given a context that inherits from its route's.
 */

export type OnSend = (
  request: unknown,
  reply: unknown,
  payload: unknown,
  done: (error: null, payload: unknown) => void,
) => void

export interface Route {
  readonly handler: (request: object, reply: object) => unknown
  readonly onSend: readonly OnSend[] | null
}

/** Each copy of Fastify in the process has a symbol of its own. */
let latest = Symbol()

function symbolOf(request: object): symbol {
  if (latest in request) return latest
  const found = Object.getOwnPropertySymbols(request).find(
    ({ description }) => description === 'fastify.context',
  )
  if (found === undefined)
    throw new TypeError('responseCache from @tiercel/adapters/fastify needs a request of Fastify 5')
  latest = found
  return found
}

export function routeOf(request: object): Route {
  return Reflect.get(request, symbolOf(request))
}

export function setRoute(request: object, route: Route): void {
  Reflect.set(request, symbolOf(request), route)
}
