import type { FastifyInstance, FastifyRequest } from 'fastify'
import { FastifyExchange, type FastifyReply } from '../http/fastify-exchange.js'
import { type Route, routeOf, setRoute } from '../http/fastify-route.js'
import type { ResponseCacheOptions } from '../http/options.js'
import { type AnyCache, Responses } from '../http/responses.js'

export { type ResponseContext, responseContext } from '../http/context.js'
export type { ResponseCacheOptions } from '../http/options.js'

/** It leaves the request untyped, so that Fastify still infers a route's types from its schema and its handler. */
type Hook = (request: unknown, reply: unknown, done: () => void) => void

/** A route's options, an `onRequest` or `preHandler` hook, and a plugin, all in one. */
export type ResponseCache = Hook & { readonly preHandler: Hook }

/** On a cached route: the route as Fastify made it. */
const UNCACHED = Symbol.for('tiercel.uncached')

/**
 * Caches what a route answers to GET, until anything that its handler read from a cache changes. However it is added,
 * it wraps the handler alone, so every hook and the validation still run for each request.
 */
export function responseCache(
  cache: AnyCache,
  options: ResponseCacheOptions<FastifyRequest> = {},
): ResponseCache {
  const responses = new Responses(cache, options)
  const routes = new WeakMap<Route, Route>()

  function cachedRoute(route: Route): Route {
    const handler = (request: FastifyRequest, reply: FastifyReply): Promise<unknown> =>
      new Promise((resolve, fail) => {
        const exchange = new FastifyExchange(request, reply)
        const handle = (): void => {
          try {
            const result = route.handler(request, reply)
            // A handler that gives nothing sends by itself, and the reply is a promise of that.
            resolve(result === undefined ? reply : result)
          } catch (error) {
            fail(error)
          }
        }
        responses.answer(request, exchange, {
          handle,
          send: (answer) => resolve(exchange.prepare(answer)),
          fail,
        })
      })
    const cached: Route = Object.assign(Object.create(route), { handler, [UNCACHED]: route })
    routes.set(route, cached)
    return cached
  }

  const hook: Hook = (given, _reply, done) => {
    const request = given as FastifyRequest | FastifyInstance
    if ('addHook' in request) request.addHook('onRequest', hook)
    else if ((request.method === 'GET' || request.method === 'HEAD') && !request.is404) {
      const present = routeOf(request)
      // A route's own cache takes the place of one for all routes.
      const route: Route = Reflect.get(present, UNCACHED) ?? present
      setRoute(request, routes.get(route) ?? cachedRoute(route))
    }
    done()
  }
  return Object.defineProperties(Object.assign(hook, { preHandler: hook }), {
    // Fastify takes a route's options only from what calls itself an object.
    [Symbol.toStringTag]: { value: 'Object' },
    // As a plugin, it serves the routes of the scope that registers it.
    [Symbol.for('skip-override')]: { value: true },
    [Symbol.for('fastify.display-name')]: { value: 'responseCache' },
  })
}
