import type { Key } from '../keys/key.js'
import { checkLayer, whereOf } from './check-policy.js'
import type { CacheDefinition, Policy, Protection } from './policy.js'

/** Names and types a cache once, for services to share. Each passes it to `cache()`, with its own loader if need be. */
export function defineCache<K extends Key = Key, V = unknown, P extends Protection = 'frozen'>(
  name: string,
  policy: Policy<K, V, P> = {},
): CacheDefinition<K, V, P> {
  checkLayer(whereOf(name), policy)
  return Object.freeze({ name, policy: Object.freeze({ ...policy }) })
}
