import { hash } from 'node:crypto'
import { check, describeValue, label } from '../runtime/options.js'
import type { KeyId } from './key.js'

/*
 * A stored tag starts with a character for its kind, so that users' text cannot pose as another kind.
 *
 *   users' tags    `t` a tag, `s` a tag of one tenant, `a` a tag of all tenants, `*` any of these
 *   of a cache     `c` its clear, `k` one key, `e` every key, `u` keys whose own tags were not recorded
 */

export const NO_TAGS: readonly string[] = Object.freeze([])
/** An entry may be given this many, and may have as many again for what it was built from. */
export const MOST_TAGS = 1000
/** Invalidated with each of users' tags. An entry carries it where its own tags cannot be known or listed. */
export const ANY_TAG = '*'
/** A longer id is hashed, since each dependent entry holds it. */
const LONGEST_ID = 100

export function isUsersTag(tag: string): boolean {
  return 'tsa*'.includes(tag.charAt(0))
}

/** The tag that every entry of a cache carries. */
export function cacheTag(cache: string): string {
  return `c${cache}`
}

export function cacheOfTag(tag: string): string | undefined {
  return tag.startsWith('c') ? tag.slice(1) : undefined
}

export function shortId(id: KeyId): KeyId {
  return typeof id === 'string' && id.length > LONGEST_ID ? hash('sha256', id, 'base64url') : id
}

export function keyTag(cache: string, id: KeyId): string {
  return `k${cache.length}.${cache}${shortId(id)}`
}

/** The cache whose entries a tag stands for, with the short id if it stands for one of them. */
export function readCacheTag(tag: string): { cache: string; id?: string } | undefined {
  if (!tag.startsWith('k')) return isUsersTag(tag) ? undefined : { cache: tag.slice(1) }
  const start = tag.indexOf('.') + 1
  const end = start + Number(tag.slice(1, start - 1))
  return { cache: tag.slice(start, end), id: tag.slice(end) }
}

/** One of users' tags as they wrote it. */
export function readUsersTag(tag: string): string {
  return tag === ANY_TAG ? tag : tag.replace(/^(?:s"(?:[^"\\]|\\.)*"|.)/, '')
}

/** Of the tags that stand for one of a user's in an invalidation, this is true of exactly one. */
export function isPlainTag(tag: string): boolean {
  return tag.startsWith('t')
}

export function everyKeyTag(cache: string): string {
  return `e${cache}`
}

/** Every entry that was built from a cache carries this. A write that does not record its keys' tags records it instead. */
export function unrecordedTag(cache: string): string {
  return `u${cache}`
}

export function isUnrecordedTag(tag: string): boolean {
  return tag.startsWith('u')
}

/** What an invalidation of these keys invalidates in the entries that were built from them. */
export function tagsOfKeys(cache: string, ids: readonly KeyId[]): string[] {
  return [everyKeyTag(cache), ...ids.map((id) => keyTag(cache, id))]
}

/** A tag that is invalidated whenever this one is. */
export function widerTag(tag: string): string {
  const inner = readCacheTag(tag)
  if (inner === undefined) return ANY_TAG
  return inner.id === undefined ? tag : everyKeyTag(inner.cache)
}

/** Whether `tags` has all of `wanted`, which it usually starts with. */
export function hasTags(tags: readonly string[], wanted: readonly string[]): boolean {
  if (wanted.every((tag, index) => tags[index] === tag)) return true
  const all = new Set(tags)
  return wanted.every((tag) => all.has(tag))
}

function checkTags(where: string, tags: unknown): string[] {
  const list = typeof tags === 'string' ? [tags] : tags
  if (!Array.isArray(list))
    throw new TypeError(`${where}: tags must be a list of strings; got ${describeValue(tags)}`)
  return (list.length > 1 ? [...new Set(list)] : [...list]).map((tag) => check(where, 'a tag', label, tag))
}

/** An adapter passes one frozen list with every call, hits included. */
const UNSCOPED = new WeakMap<object, readonly string[]>()

/** What an entry carries for the tags that its user gave it. */
export function entryTags(where: string, tags: unknown, scope: string | undefined): readonly string[] {
  if (tags === undefined) return NO_TAGS
  if (scope !== undefined || !Array.isArray(tags) || !Object.isFrozen(tags))
    return storedTags(where, tags, scope)
  if (!UNSCOPED.has(tags)) UNSCOPED.set(tags, storedTags(where, tags, scope))
  return UNSCOPED.get(tags) ?? NO_TAGS
}

function storedTags(where: string, tags: unknown, scope: string | undefined): readonly string[] {
  const list = checkTags(where, tags)
  checkTagCount(where, list.length)
  if (scope === undefined) return list.map((tag) => `t${tag}`)
  return list.flatMap((tag) => [tenantTag(scope, tag), `a${tag}`])
}

export function checkTagCount(where: string, count: number): void {
  if (count > MOST_TAGS) throw new RangeError(`${where}: an entry may have ${MOST_TAGS} tags; got ${count}`)
}

/** What to invalidate for users' tags: in this tenant, or without one, in all. */
export function invalidatedTags(where: string, tags: unknown, scope: string | undefined): string[] {
  const stored = checkTags(where, tags).flatMap((tag) => [
    `t${tag}`,
    scope === undefined ? `a${tag}` : tenantTag(scope, tag),
  ])
  return stored.length === 0 ? stored : [...stored, ANY_TAG]
}

function tenantTag(scope: string, tag: string): string {
  return `s${JSON.stringify(scope)}${tag}`
}
