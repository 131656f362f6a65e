import {
  type CallHandler,
  type ExecutionContext,
  Inject,
  Injectable,
  type NestInterceptor,
  ServiceUnavailableException,
  UseInterceptors,
} from '@nestjs/common'
import { type Observable, of } from 'rxjs'
import { OverloadError, type Tiercel } from 'tiercel'
import type { Reply } from '../http/exchange.js'
import { ExpressExchange } from '../http/express-exchange.js'
import { FastifyExchange } from '../http/fastify-exchange.js'
import { checkResponseOptions, type ResponseCacheOptions } from '../http/options.js'
import { type AnyCache, Responses } from '../http/responses.js'
import { describeRoute, sendInPlaceOfResult } from './routes.js'
import { type CacheName, InjectCache, nameOf, TIERCEL } from './tokens.js'
import type { Unseen } from './types.js'

const DEFAULT_CACHE = 'responses'
const HAS_OWN = 'tiercel:cached-response'

/**
 * Caches what a route, or each route of a controller, answers to GET, until anything that it read from a cache changes.
 * Guards run first. Without a cache, it uses one named `responses`.
 */
export function CachedResponse<Request = Unseen>(
  cache: CacheName,
  options?: ResponseCacheOptions<Request>,
): MethodDecorator & ClassDecorator
export function CachedResponse<Request = Unseen>(
  options?: ResponseCacheOptions<Request>,
): MethodDecorator & ClassDecorator
export function CachedResponse(
  ...args: [(CacheName | ResponseCacheOptions<unknown>)?, ResponseCacheOptions<unknown>?]
): MethodDecorator & ClassDecorator {
  const [first, second] = args
  // A circular import leaves a definition undefined, which `nameOf` explains.
  const isNamed = args.length > 0 && (typeof first !== 'object' || first === null || 'name' in first)
  const name = isNamed ? nameOf(first as CacheName) : DEFAULT_CACHE
  const options = (isNamed ? second : (first as ResponseCacheOptions<unknown> | undefined)) ?? {}
  const given = isNamed && 'getEntry' in Object(first) ? (first as AnyCache) : undefined
  checkResponseOptions(`cache ${JSON.stringify(name)}: @CachedResponse`, options)

  return (target: object, method?: string | symbol, descriptor?: PropertyDescriptor) => {
    const interceptor = interceptorFor(given, options, descriptor === undefined)
    if (given === undefined)
      (isNamed ? InjectCache(first as CacheName) : Inject(TIERCEL))(interceptor, undefined, 0)
    Injectable()(interceptor)
    if (descriptor !== undefined) Reflect.defineMetadata(HAS_OWN, true, descriptor.value)
    Reflect.apply(UseInterceptors(interceptor), undefined, [target, method, descriptor])
  }
}

function interceptorFor(
  given: AnyCache | undefined,
  options: ResponseCacheOptions<unknown>,
  isForClass: boolean,
): new (
  source: AnyCache | Tiercel,
) => NestInterceptor {
  return class CachedResponseInterceptor implements NestInterceptor {
    #responses: Responses<unknown> | undefined

    constructor(private readonly source: AnyCache | Tiercel) {}

    intercept(
      context: ExecutionContext,
      next: CallHandler,
    ): Observable<unknown> | Promise<Observable<unknown>> {
      const isOverridden = isForClass && Reflect.hasMetadata(HAS_OWN, context.getHandler())
      if (context.getType() !== 'http' || isOverridden) return next.handle()
      // By the first request, a `forFeature` that gives the default cache a policy has made it.
      this.#responses ??= new Responses(given ?? cacheOf(this.source), options)
      return answer(this.#responses, context, next)
    }
  }
}

function cacheOf(source: AnyCache | Tiercel): AnyCache {
  if ('getEntry' in source) return source
  return (source.extension.cache(DEFAULT_CACHE) as AnyCache | undefined) ?? source.cache(DEFAULT_CACHE)
}

/** What the interceptors around the cache get on a hit, in place of the handler's result. It is not what is sent. */
function resultOf({ json, body }: Reply): unknown {
  try {
    return json === undefined ? body : JSON.parse(json)
  } catch {
    return body
  }
}

function answer(
  responses: Responses<unknown>,
  context: ExecutionContext,
  next: CallHandler,
): Promise<Observable<unknown>> {
  const [request, response] = context.getArgs()
  const exchange =
    'serializer' in response ? new FastifyExchange(request, response) : new ExpressExchange(request, response)
  const { version, sendsItself } = describeRoute(context)
  return new Promise((resolve, reject) => {
    // Nest runs the handler in the async context in which `handle` was called.
    const handle = (): void => resolve(next.handle())
    const send = (reply: Reply): void => {
      if (sendsItself) exchange.send(reply)
      else sendInPlaceOfResult(response, () => exchange.send(reply))
      resolve(of(resultOf(reply)))
    }
    const fail = (error: unknown): void =>
      reject(
        error instanceof OverloadError ? new ServiceUnavailableException(undefined, { cause: error }) : error,
      )
    responses.answer(request, exchange, { handle, send, fail }, version)
  })
}
