import type { IncomingMessage, ServerResponse } from 'node:http'
import type { Request } from 'express'
import { ExpressExchange } from '../http/express-exchange.js'
import type { ResponseCacheOptions } from '../http/options.js'
import { type AnyCache, Responses } from '../http/responses.js'

export { type ResponseContext, responseContext } from '../http/context.js'
export type { ResponseCacheOptions } from '../http/options.js'

/** It names Node's types, so that Express still infers a route's parameters from its path. */
export type Middleware = (
  request: IncomingMessage,
  response: ServerResponse,
  next: (error?: unknown) => void,
) => void

/** Caches what the rest of the chain answers to GET, until anything that it read from a cache changes. */
export function responseCache(cache: AnyCache, options: ResponseCacheOptions<Request> = {}): Middleware {
  const responses = new Responses(cache, options)
  return (incoming, response, next) => {
    if (!('originalUrl' in incoming && 'baseUrl' in incoming))
      throw new TypeError('responseCache from @tiercel/adapters/express needs a request of Express 4 or 5')
    const request = incoming as Request
    const exchange = new ExpressExchange(request, response)
    responses.answer(request, exchange, {
      handle: () => next(),
      send: (reply) => exchange.send(reply),
      fail: next,
    })
  }
}
