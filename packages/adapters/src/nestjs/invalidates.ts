import {
  type Cache,
  type Changed,
  type Key,
  type Protection,
  RedisUnavailableError,
  UnconfirmedWriteError,
} from 'tiercel'
import { checkOptions } from '../options.js'
import { compositeKeyTag, customKeyTag, isScalar, keysOfWrite } from './keys.js'
import { describe, warnOnce } from './messages.js'
import { openCaches } from './open.js'
import { type CacheName, nameOf } from './tokens.js'
import type { CacheDecorator, InvalidatesOptions, IsKey, Named, Unseen } from './types.js'
import { injectCache, type Service, wrap } from './wrap.js'

const OPTIONS = { key: 'function', tags: 'function', all: 'boolean' }

type Explicit = { readonly key: object } | { readonly tags: object } | { readonly all: true }

/** What one call invalidates. */
interface Change {
  readonly keys: readonly Key[]
  /** The adapter's own, for the entries whose keys the call cannot name. */
  readonly keyTags: readonly string[]
  readonly tags: readonly string[]
  readonly clears: boolean
}

/** Runs the method as an `update` of its key, tags or cache: markers go first, and the invalidation once it has settled. */
export function Invalidates<
  K = Key,
  V = unknown,
  P extends Protection = 'frozen',
  Args extends unknown[] = Unseen,
  Self = Unseen,
>(
  cache: Named<K, V, P>,
  options: NoInfer<InvalidatesOptions<K, Args, Self>> & Explicit,
): CacheDecorator<Self, Args, unknown>
export function Invalidates<
  K = Key,
  V = unknown,
  P extends Protection = 'frozen',
  Args extends unknown[] = Unseen,
  Self = Unseen,
>(
  cache: Named<K, V, P>,
  options?: NoInfer<InvalidatesOptions<K, Args, Self>>,
): CacheDecorator<Self, Args, unknown, NoInfer<IsKey<Args[0], K>>>
export function Invalidates(
  definition: CacheName,
  options: InvalidatesOptions<Key, unknown[]> = {},
): CacheDecorator<object, unknown[], unknown> {
  const { key: keyOf, tags: tagsOf, all = false } = options
  const cacheName = nameOf(definition)
  const isDefault = keyOf === undefined && tagsOf === undefined && !all

  function defaultChange(args: unknown[]): Change {
    const keys = keysOfWrite(args)
    if (keys === undefined) return { keys: [], keyTags: [], tags: [], clears: true }
    return { keys, keyTags: [compositeKeyTag(cacheName), customKeyTag(cacheName)], tags: [], clears: false }
  }

  function givenChange(service: Service, args: unknown[]): Change {
    const keys = keyOf === undefined ? [] : [keyOf.apply(service, args)]
    // An id alone does not name the entries of `find(id, locale)`.
    const keyTags = keys.some(isScalar) ? [compositeKeyTag(cacheName)] : []
    return { keys, keyTags, tags: tagsOf?.apply(service, args) ?? [], clears: all }
  }

  return (target, name, descriptor) => {
    const where = describe('@Invalidates', cacheName, target.constructor, name)
    checkOptions(where, options, OPTIONS)
    const warnOfClear = warnOnce(
      `${where} clears the whole cache, since its arguments leave the key in doubt; give it a key, or all: true`,
    )
    wrap(where, target, descriptor, (method) => {
      const property = injectCache(target, definition)
      return async function (...args) {
        const injected = this[property]
        let write = (): Promise<unknown> => method.apply(this, args)
        // An object that Nest did not make still changes rows that a running application has cached.
        for (const cache of injected === undefined ? openCaches(cacheName) : [injected]) {
          const change = isDefault ? defaultChange(args) : givenChange(this, args)
          if (isDefault && change.clears) warnOfClear(cache)
          write = invalidating(cache, change, write)
        }
        return write()
      }
    })
  }
}

function invalidating(cache: Cache, change: Change, write: () => Promise<unknown>): () => Promise<unknown> {
  const { keys, keyTags, tags, clears } = change
  const run = (markKeyTags: (changed: Changed) => Promise<void> | undefined): Promise<unknown> =>
    cache.tiercel.invalidateAfter(async (changed) => {
      const ofTags = changed.tag(tags)
      const ofCache = clears ? changed.clear(cache) : undefined
      await Promise.all([markKeyTags(changed), ofTags, ofCache, ...keys.map((key) => changed(cache, key))])
      return write()
    })
  if (keyTags.length === 0 || cache.policy.consistency === 'strong')
    return () => run((changed) => changed.tag(keyTags))

  // The core takes any tag to concern the fleet's strong caches. These concern this cache alone, so an outage may not fail its write.
  return async () => {
    let written: Promise<unknown> | undefined
    const marking = cache.tiercel.invalidateAfter((changed) => {
      const marked = changed.tag(keyTags).catch(unlessOutage)
      written = run(() => marked)
      return written
    })
    await marking.catch(unlessOutage)
    return written
  }
}

function unlessOutage(error: unknown): void {
  if (!(error instanceof RedisUnavailableError || error instanceof UnconfirmedWriteError)) throw error
}
