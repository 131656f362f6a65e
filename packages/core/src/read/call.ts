import type { GetManyOptions } from '../api/calls.js'
import type { Resolved, ResolvedPolicy } from '../api/policy.js'
import { hasTags, MOST_TAGS, NO_TAGS } from '../keys/tags.js'
import { callback, positiveDuration, type Rule } from '../runtime/options.js'
import type { Metadata } from '../store/record.js'

/** The options of one call, once they have been checked. Its tags are as they are stored. */
export type Call = Resolved<GetManyOptions<unknown, unknown, unknown>>

/** The call's tags, and those that earlier calls gave the entry that it replaces, as far as there is room. */
export function givenTags(metadata: Metadata | undefined, call: Call | undefined): string[] | undefined {
  const own = call?.tags ?? NO_TAGS
  const tags = [...new Set([...own, ...(metadata?.tags.slice(0, metadata.given) ?? [])])]
  return tags.length > 0 ? tags.slice(0, Math.max(own.length, 2 * MOST_TAGS)) : undefined
}

/** The options for refreshing an entry: the triggering call's, with the tags that the entry was given. */
export function refreshCall(metadata: Metadata | undefined, call: Call | undefined): Call {
  const { loader, batchLoader, expireAfterWrite } = call ?? {}
  return { loader, batchLoader, expireAfterWrite, tags: givenTags(metadata, call) }
}

/** Whether a load that was started with `running` gives all that `call` asks for. */
export function isCovered(call: Call, running: Call | undefined): boolean {
  return meets(running?.minVersion, call) && carries(running?.tags ?? NO_TAGS, call)
}

/** Whether an entry with these tags will do for the call. One that lacks a tag may have outlived its invalidation. */
export function carries(tags: readonly string[], call: Call | undefined): boolean {
  return call?.tags === undefined || hasTags(tags, call.tags)
}

/** Whether a cached version will do for the call. */
export function meets(version: number | undefined, call: Call | undefined): boolean {
  return call?.minVersion === undefined || (version !== undefined && version >= call.minVersion)
}

/** A value without a version, such as "no such row", is older than nothing. */
export function isOlder(version: number | undefined, than: number | undefined): boolean {
  return version !== undefined && than !== undefined && version < than
}

const lifeOfValue = callback<ResolvedPolicy['expireAfterWrite']>()
export const life: Rule<ResolvedPolicy['expireAfterWrite']> = {
  expected: positiveDuration.expected,
  read: (value) => lifeOfValue.read(value) ?? positiveDuration.read(value),
}
export const FILL = { expireAfterWrite: life }
