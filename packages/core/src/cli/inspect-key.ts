import { NOW, script } from '../client/script.js'
import type { KeyId } from '../keys/key.js'
import { cacheTag, isUsersTag } from '../keys/tags.js'
import { findEntry, type StoredEntry } from '../store/record.js'
import type { RedisAccess } from '../store/redis/access.js'
import { judge } from '../store/redis/judge.js'
import { recordKey } from '../store/redis/keyspace.js'
import { GUARD } from '../store/redis/scripts/guard.js'
import { taken } from '../values/per-read.js'
import { createValues } from '../values/values.js'

const inspectScript = script(
  'inspect',
  NOW,
  GUARD,
  `
local bytes = redis.pcall('GET', KEYS[1])
local record, writers = parse(bytes), 0
for _ in pairs(record.writers) do writers = writers + 1 end
return { now, record.junk and 1 or 0, record.leaseEnd, record.holdEnd, writers, not record.junk and bytes or false }`,
)

type Reply = [
  now: number,
  junk: number,
  leaseEnd: number,
  holdEnd: number,
  writers: number,
  record: Buffer | null,
]

/** What Redis holds for a key: the state of its guard, and its latest entry. */
export async function inspectKey(
  { router, keyspace, stamps, rolls }: RedisAccess,
  cache: string,
  id: KeyId,
): Promise<object> {
  const key = recordKey(keyspace.records(cache), id)
  const [[now, junk, leaseEnd, holdEnd, writers, record], name] = await router.send(
    key,
    async (connection) => {
      const opening = await rolls.open(connection)
      return [await connection.run<Reply>(inspectScript, [key], [], null), opening.name] as const
    },
  )
  const entry = record === null ? undefined : latestEntry(record)
  const guard = { redisKey: key, loading: leaseEnd > now, writers, holdOffMs: Math.max(0, holdEnd - now) }
  if (entry === undefined) return { state: junk ? 'unreadable' : 'absent', ...guard }
  const { tags, heard = entry.tick } = entry.metadata
  const [{ epoch, tick }, tagged] = await Promise.all([
    stamps.tags.look([cacheTag(cache)], 60_000),
    stamps.tags.look(tags, 60_000),
  ])
  const status = tagged.tick > heard ? 'invalid' : judge(entry, { epoch, validFrom: tick }, name, now)
  return {
    state: status === 'invalid' ? 'invalidated' : status,
    ...guard,
    ageMs: Math.max(0, Math.round(now - entry.writtenAt)),
    remainingMs: Math.max(0, Math.round(entry.expiresAt - now)),
    version: entry.version,
    // A tenant's tag is stored twice.
    tags: tags.filter((tag) => isUsersTag(tag) && !tag.startsWith('s')).map((tag) => tag.slice(1) || tag),
    bytes: entry.payload.length,
    ...decoded(cache, entry),
  }
}

/** An entry of another release's format is a miss, like none. */
function latestEntry(record: Buffer): StoredEntry | undefined {
  try {
    return findEntry(record, undefined)
  } catch {
    return undefined
  }
}

function decoded(cache: string, { bytes, start, end }: StoredEntry): object {
  if (start === end) return { noSuchRow: true }
  try {
    return { value: taken(createValues({ cache, values: 'shared' }).decode(bytes, start, end)) }
  } catch {
    return { note: "only the application's classes or codec can decode the value" }
  }
}
