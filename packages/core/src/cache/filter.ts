import type { KeyFilter } from '../source/filter.js'
import type { Assembly } from './assemble.js'
import type { CacheFilter } from './cache.js'

export function cacheFilter({
  where,
  filter,
  policy,
  addressing,
  invalidator,
  reader,
}: Assembly): CacheFilter<unknown> {
  const required = (): KeyFilter => {
    reader.checkOpen()
    if (filter === undefined) throw new TypeError(`${where}: the policy has no filter`)
    return filter
  }
  return {
    async add(key) {
      required()
      // Every invalidation admits its key, is retried until it lands, and removes a cached "no such row".
      return invalidator.invalidate(addressing.of(key).id)
    },
    async remove(key) {
      const { table } = required()
      if (policy.filter?.shape.kind !== 'cuckoo')
        throw new TypeError(`${where}: only a cuckooFilter can remove keys`)
      if (policy.scope !== undefined) {
        throw new TypeError(`${where}: all tenants share the filter, so no key can be removed; use rebuild`)
      }
      await table.remove([addressing.of(key).id])
    },
    rebuild: async () => required().rebuild(),
  }
}
