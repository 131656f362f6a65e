import type { ExecutionContext } from '@nestjs/common'

export interface RouteFacts {
  /** A header may choose between versions that have the same URL. */
  readonly version: string | undefined
  /** Whether the handler takes `@Res()` or `@Next()`, so that Nest sends nothing for it. */
  readonly sendsItself: boolean
}

/** Nest notes a handler's parameters as `type:index`, where 1 is the response and 2 is `next`. */
const TAKES_RESPONSE = /^[12]:/
/** What Nest calls on either platform to send a handler's result. */
const SENDERS = ['send', 'json', 'render', 'view', 'redirect']

const known = new WeakMap<object, Map<object, RouteFacts>>()

export function describeRoute(context: ExecutionContext): RouteFacts {
  const [type, handler] = [context.getClass(), context.getHandler()]
  const routes = known.get(type) ?? new Map<object, RouteFacts>()
  let facts = routes.get(handler)
  if (facts === undefined) {
    const version = Reflect.getMetadata('__version__', handler) ?? Reflect.getMetadata('__version__', type)
    const parameters = Object.keys(Reflect.getMetadata('__routeArguments__', type, handler.name) ?? {})
    const passesThrough = Reflect.getMetadata('__responsePassthrough__', type, handler.name)
    facts = {
      version: version && [version].flat().map(String).join(),
      sendsItself: !passesThrough && parameters.some((parameter) => TAKES_RESPONSE.test(parameter)),
    }
    known.set(type, routes.set(handler, facts))
  }
  return facts
}

/**
 * Calls `send` when Nest would send the handler's result. The interceptors around the cache thus run to their end, and
 * may still set headers. If one of them throws, its error is sent instead.
 */
export function sendInPlaceOfResult(response: Record<string, unknown>, send: () => void): void {
  const originals = SENDERS.map((name) => [name, response[name]] as const)
  for (const [name, original] of originals) {
    if (typeof original !== 'function') continue
    response[name] = (...args: unknown[]): unknown => {
      for (const [each, method] of originals) if (method !== undefined) response[each] = method
      if (Number(response.statusCode) >= 400) return Reflect.apply(original, response, args)
      send()
      return response
    }
  }
}
