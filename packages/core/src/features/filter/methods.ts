import type { CacheFilter } from '../../api/tiercel.js'
import type { Addressing } from '../../keys/address.js'
import type { LoadParts } from '../../read/parts.js'
import type { Invalidator } from '../../write/invalidator.js'
import type { KeyFilter } from './filter.js'

interface FilterMethodsParts extends Pick<LoadParts, 'where' | 'policy' | 'state'> {
  readonly filter: KeyFilter | undefined
  readonly addressing: Addressing
  readonly invalidator: Invalidator
}

export function filterMethods({
  where,
  filter,
  policy,
  addressing,
  invalidator,
  state,
}: FilterMethodsParts): CacheFilter<unknown> {
  const required = (): KeyFilter => {
    state.checkOpen()
    if (filter === undefined) throw new TypeError(`${where}: the policy has no filter`)
    return filter
  }
  return {
    // Every invalidation admits its key, is retried until it lands, and removes a cached "no such row".
    add: async (key) => required() && invalidator.invalidate(addressing.of(key).id),
    async remove(key) {
      const { storage } = required().parts
      if (policy.filter?.shape.kind !== 'cuckoo')
        throw new TypeError(`${where}: only a cuckooFilter can remove keys`)
      if (policy.scope)
        throw new TypeError(`${where}: all tenants share the filter, so no key can be removed; use rebuild`)
      await storage.remove(addressing.of(key).id)
    },
    rebuild: async () => required().rebuild(),
  }
}
