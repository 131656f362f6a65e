import type { Cache, Key, Protection } from 'tiercel'
import { checkOptions } from '../options.js'
import { noteCachedMethod } from './cached-methods.js'
import { compositeKeyTag, customKeyTag, isScalar, keyOfArguments } from './keys.js'
import { describe, warnOnce } from './messages.js'
import { openCaches } from './open.js'
import { SharingChecks } from './sharing-checks.js'
import { type CacheName, nameOf } from './tokens.js'
import type { CacheDecorator, CachedOptions, DefaultKey, IsKey, Loaded, Named, Unseen } from './types.js'
import { injectCache, wrap } from './wrap.js'

const OPTIONS = { key: 'function', tags: 'function', expireAfterWrite: undefined, shared: 'boolean' }

/** Makes the method the loader of a cache. On an object that Nest did not make, it runs uncached. */
export function Cached<
  K = Key,
  V = unknown,
  P extends Protection = 'frozen',
  Args extends unknown[] = Unseen,
  Self = Unseen,
>(
  cache: Named<K, V, P>,
  options: NoInfer<CachedOptions<K, Args, Self>> & { readonly key: object },
): CacheDecorator<Self, Args, NoInfer<Loaded<V, P>>>
export function Cached<
  K = Key,
  V = unknown,
  P extends Protection = 'frozen',
  Args extends unknown[] = Unseen,
  Self = Unseen,
>(
  cache: Named<K, V, P>,
  options?: NoInfer<CachedOptions<K, Args, Self>>,
): CacheDecorator<Self, Args, NoInfer<Loaded<V, P>>, NoInfer<IsKey<DefaultKey<Args>, K>>>
export function Cached(
  definition: CacheName,
  options: CachedOptions<Key, unknown[]> = {},
): CacheDecorator<object, unknown[], unknown> {
  const { key: keyOf, tags: tagsOf, expireAfterWrite, shared = false } = options
  const cacheName = nameOf(definition)
  const keyTags = Object.freeze([keyOf === undefined ? compositeKeyTag(cacheName) : customKeyTag(cacheName)])
  return (target, name, descriptor) => {
    const where = describe('@Cached', cacheName, target.constructor, name)
    checkOptions(where, options, OPTIONS)
    const warnUncached = warnOnce(
      `${where} runs uncached on an object that Nest did not make, or has not finished making; provide the class itself, or with useClass`,
    )
    wrap(where, target, descriptor, (method) => {
      const noted = { cache: cacheName, name, hasKey: keyOf !== undefined, isShared: shared }
      noteCachedMethod(target.constructor, noted)
      const checked = new WeakSet<Cache>()
      const property = injectCache(target, definition)
      return async function (...args) {
        const cache = this[property]
        if (cache === undefined) {
          openCaches(cacheName).forEach(warnUncached)
          return method.apply(this, args)
        }
        const key = keyOf === undefined ? keyOfArguments(args) : keyOf.apply(this, args)
        let tags = tagsOf?.apply(this, args)
        if (key !== args[0] || !isScalar(key)) {
          tags = tags === undefined ? keyTags : keyTags.concat(tags)
        } else if (keyOf !== undefined && !shared && !checked.has(cache)) {
          SharingChecks.of(cache)?.checkPlainKey(this.constructor, noted)
          checked.add(cache)
        }
        return cache.get(key, { loader: () => method.apply(this, args), tags, expireAfterWrite })
      }
    })
  }
}
