import { Inject } from '@nestjs/common'
import type { Cache, Duration, Key } from 'tiercel'
import { type CacheName, cacheToken } from './tokens.js'

type OfArguments<T> = (...args: never[]) => T
/** Only a method that returns a promise can be decorated, since its result now comes from a cache. */
type AsyncMethodDecorator = <Method extends OfArguments<Promise<unknown>>>(
  target: object,
  name: string | symbol,
  descriptor: TypedPropertyDescriptor<Method>,
) => void

export interface CachedOptions {
  /** Default: the only argument, or else the list of arguments. */
  readonly key?: OfArguments<Key> | undefined
  readonly tags?: OfArguments<readonly string[]> | undefined
  readonly expireAfterWrite?: Duration | undefined
}

export interface InvalidatesOptions {
  /** Default: the first argument, unless `tags` or `all` is given. */
  readonly key?: OfArguments<Key> | undefined
  readonly tags?: OfArguments<readonly string[]> | undefined
  /** Clears the cache. */
  readonly all?: boolean | undefined
}

interface Metadata {
  getOwnMetadataKeys(target: object): unknown[]
  getOwnMetadata(key: unknown, target: object): unknown
  defineMetadata(key: unknown, value: unknown, target: object): void
}

/** For each class, the caches in which one of its methods uses the default key. */
const defaultKeyed = new WeakMap<object, Set<string>>()

function around(
  cache: CacheName,
  advice: (cache: Cache, args: never[], call: () => Promise<unknown>) => Promise<unknown>,
): AsyncMethodDecorator {
  return (target, name, descriptor) => {
    const method = descriptor.value
    if (typeof method !== 'function') throw new TypeError(`${String(name)} is not a method`)
    // Nest injects the cache into a property, so each application has its own and a missing one fails at start.
    const property = Symbol.for(cacheToken(cache))
    Inject(cacheToken(cache))(target, property)
    async function wrapped(this: Record<symbol, Cache | undefined>, ...args: never[]): Promise<unknown> {
      const injected = this[property]
      if (injected === undefined)
        throw new TypeError(
          `${String(name)} needs a cache; have Nest make its class, and call it after the constructor`,
        )
      return advice(injected, args, () => (method as OfArguments<Promise<unknown>>).apply(this, args))
    }
    // Routes, guards and the like are noted on the function itself.
    const metadata = Reflect as unknown as Metadata
    for (const key of metadata.getOwnMetadataKeys(method))
      metadata.defineMetadata(key, metadata.getOwnMetadata(key, method), wrapped)
    descriptor.value = Object.defineProperty(wrapped, 'name', { value: method.name }) as never
  }
}

/** Makes the method the loader of a cache. */
export function Cached(
  cache: CacheName,
  { key, tags, expireAfterWrite }: CachedOptions = {},
): AsyncMethodDecorator {
  const decorate = around(cache, (injected, args, loader) =>
    injected.get(
      key ? key(...args) : args.length === 1 ? ((args as Key[])[0] as Key) : args.map((arg) => arg ?? null),
      {
        loader,
        tags: tags?.(...args),
        expireAfterWrite,
      },
    ),
  )
  return (target, name, descriptor) => {
    const used = defaultKeyed.get(target) ?? new Set()
    if (key === undefined && used.has(cacheToken(cache))) {
      throw new TypeError(
        `@Cached: ${String(name)} would share its keys with another method; give it a key, or a cache of its own`,
      )
    }
    if (key === undefined) defaultKeyed.set(target, used.add(cacheToken(cache)))
    decorate(target, name, descriptor)
  }
}

/** Runs the method as an `update` of its key, and invalidates once it has settled. */
export function Invalidates(
  cache: CacheName,
  { key, tags, all }: InvalidatesOptions = {},
): AsyncMethodDecorator {
  return around(cache, (injected, args, call) =>
    injected.tiercel.invalidateAfter(async (changed) => {
      if (tags !== undefined) changed.tag(tags(...args))
      if (key !== undefined || (tags === undefined && !all))
        await changed(injected, key ? key(...args) : ((args as Key[])[0] as Key))
      try {
        return await call()
      } finally {
        if (all) await injected.clear()
      }
    }),
  )
}
