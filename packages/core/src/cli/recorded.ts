import type { Breaker } from '../client/breaker.js'
import { cacheTag } from '../keys/tags.js'
import { realClock } from '../runtime/clock.js'
import type { RedisAccess } from '../store/redis/access.js'

/* What Redis records of caches. It is all that is known of instances that are frozen, or too old to answer questions. */

/** `SCAN` walks all of a server's keys, which may be many millions. */
const SCAN_FOR = 3000
const KEYS_PER_SCAN = 2000
const TAG_KEY = /^\{([^{}]+)\}:tag:c[^:]+$/

export interface Listing {
  readonly names: string[]
  /** False if Redis has too many keys to look through, or refuses to. */
  readonly isComplete: boolean
}

/** A cache's settings, with the most recently renewed last. Any writer leaves a `wrote:`, so those are left out. */
export async function readSettings({ router, keyspace }: RedisAccess, cache: string): Promise<string[]> {
  const key = keyspace.home('settings', cache)
  const settings = await router.send(key, (to) => to.call<string[]>('zrange', [key, 0, -1]))
  return settings.filter((setting) => !setting.startsWith('wrote:'))
}

/** Whether some instance has used the cache lately. Redis may have evicted either sign of that. */
export async function isRecorded(redis: RedisAccess, cache: string): Promise<boolean> {
  const key = tagKey(redis, cache)
  const hasTag = await redis.router.send(key, (to) => to.call<number>('exists', [key]))
  return hasTag === 1 || (await readSettings(redis, cache)).length > 0
}

export async function recordedCaches(redis: RedisAccess): Promise<Listing> {
  const start = tagKey(redis, '')
  const { names: keys, isComplete } = await scan(await redis.router.locate(start), `${literally(start)}*`)
  return { names: keys.map((key) => unescapeName(key.slice(start.length))), isComplete }
}

/** Every sync keeps this key. Release 0.1.0 leaves no other sign of a cache that is on its defaults. */
function tagKey({ keyspace }: RedisAccess, cache: string): string {
  return keyspace.home('tag', cacheTag(cache))
}

/** The other namespaces with the same key prefix. */
export async function recordedNamespaces(redis: RedisAccess): Promise<string[]> {
  const own = tagKey(redis, '')
  const prefix = own.slice(0, own.lastIndexOf('{'))
  const found = await Promise.all(
    redis.router.primaries.map((node) => scan(node, `${literally(prefix)}{*}:tag:c*`)),
  )
  const keys = found.flatMap(({ names }) => names).filter((key) => !key.startsWith(own))
  const names = keys.flatMap((key) => TAG_KEY.exec(key.slice(prefix.length))?.[1] ?? [])
  return [...new Set(names)].map(unescapeName).sort()
}

async function scan({ connection }: Breaker, pattern: string): Promise<Listing> {
  const keys = new Set<string>()
  const deadline = realClock.now() + SCAN_FOR
  let cursor: string | undefined
  while (cursor !== '0' && realClock.now() < deadline) {
    const args = [cursor ?? 0, 'MATCH', pattern, 'COUNT', KEYS_PER_SCAN]
    const reply = await connection?.call<[string, string[]]>('scan', args).catch(() => undefined)
    if (reply === undefined) break
    cursor = reply[0]
    for (const key of reply[1]) keys.add(key)
  }
  return { names: [...keys], isComplete: cursor === '0' }
}

function literally(text: string): string {
  return text.replace(/[*?[\]\\]/g, '\\$&')
}

function unescapeName(name: string): string {
  return name.replace(/%(23|25|3A|7B|7D)/g, (escaped) => decodeURIComponent(escaped))
}
