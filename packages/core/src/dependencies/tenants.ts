import { inspect } from 'node:util'
import type { Address } from '../keys/address.js'
import { show } from '../runtime/options.js'
import type { Party } from './parties.js'

const WHOLE = { depth: null, maxArrayLength: null, maxStringLength: null }

/**
 * Whether a load in a cache without `scope` has read an entry of its caller's tenant, which its own key does not name.
 * Its result would then be given to every tenant. A tenant that the loader has chosen itself is no such case.
 */
export function leaksTenant(
  outer: Party,
  load: Address & { enter<T>(work: () => T): T },
  inner: Party,
  read: ReadonlySet<string | undefined>,
): boolean {
  const tenant = callersTenant(load, inner)
  if (tenant === undefined || !read.has(tenant) || inspect(load.key, WHOLE).includes(tenant)) return false
  outer.reporter.error(
    `cache ${show(outer.name)} has no scope, and its loader reads a tenant's entries of ${show(inner.name)}, so nothing is cached`,
    new TypeError('give it the same scope, or put the tenant in its key'),
  )
  return true
}

function callersTenant(load: { enter<T>(work: () => T): T }, { policy }: Party): string | undefined {
  try {
    return load.enter(() => String(policy.scope?.()))
  } catch {
    return undefined
  }
}
