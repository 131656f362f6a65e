import type { Dependency, Explanation, Invalidation } from '../../api/explanation.js'
import { splitId } from '../../keys/address.js'
import { isUsersTag, readCacheTag, readUsersTag } from '../../keys/tags.js'

export function dependencyOn(cache: string, id: string | undefined): Dependency {
  if (id === undefined) return { cache }
  const { scope, bare } = splitId(id)
  return { cache, key: String(bare), ...(scope !== undefined && { scope }) }
}

/** An entry's stored tags, in its user's terms. */
export function describeTags(stored: readonly string[]): Pick<Explanation, 'tags' | 'dependsOn'> {
  // Every derived entry has two tags for each inner cache as a whole, which say nothing of it.
  const inner = [...new Set(stored)].flatMap((tag) => (/^[ke]/.test(tag) && readCacheTag(tag)) || [])
  return {
    tags: [...new Set(stored.filter(isUsersTag).map(readUsersTag))],
    dependsOn: inner.map(({ cache, id }) => dependencyOn(cache, id)),
  }
}

/** What the invalidation of a stored tag was, to an entry of this cache. */
export function describeEnding(cache: string, tag: string): Invalidation {
  const inner = readCacheTag(tag)
  if (inner === undefined) return { by: 'tag', tag: readUsersTag(tag) }
  const by = tag.startsWith('c') ? 'clear' : 'invalidate'
  return by === 'clear' && inner.cache === cache
    ? { by }
    : { by, dependency: dependencyOn(inner.cache, inner.id) }
}

export function timed(agoMs: number): Pick<Invalidation, 'at' | 'agoMs'> {
  const ago = Math.max(0, Math.round(agoMs))
  return { at: new Date(Date.now() - ago).toISOString(), agoMs: ago }
}
