import type { Invalidation, RedisExplanation } from '../../api/explanation.js'
import { NOW, script } from '../../client/script.js'
import type { KeyId } from '../../keys/key.js'
import { cacheTag, isUsersTag } from '../../keys/tags.js'
import { findEntry, type StoredEntry } from '../../store/record.js'
import type { RedisAccess } from '../../store/redis/access.js'
import { judge } from '../../store/redis/judge.js'
import { recordKey } from '../../store/redis/keyspace.js'
import { GUARD } from '../../store/redis/scripts/guard.js'
import { TICKS_PER_MS } from '../../store/redis/scripts/home.js'
import { describeEnding, timed } from './tags.js'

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

const REMEMBER_TAGS_FOR = 60_000

export interface InspectedRecord {
  readonly redis: RedisExplanation
  readonly entry?: StoredEntry
  /** What Redis itself shows to have ended the entry, or to have started the key's hold-off. */
  readonly ending?: Invalidation | undefined
}

/** What Redis holds for a key: its guard, and its entry for `variant`, or else its latest. Rejects if Redis is away. */
export async function inspectRecord(
  { router, keyspace, stamps, rolls }: RedisAccess,
  cache: string,
  id: KeyId,
  variant?: number,
): Promise<InspectedRecord> {
  const key = recordKey(keyspace.records(cache), id)
  const [[now, junk, leaseEnd, holdEnd, writers, record], name] = await router.send(
    key,
    async (connection) => {
      const opening = await rolls.open(connection)
      return [await connection.run<Reply>(inspectScript, [key], [], null), opening.name] as const
    },
  )
  const entry = record === null ? undefined : readEntry(record, variant)
  const guard = { redisKey: key, loading: leaseEnd > now, writers, holdOffMs: Math.max(0, holdEnd - now) }
  const written: Invalidation | undefined =
    writers > 0 ? { by: 'update' } : holdEnd > now ? { by: 'invalidate' } : undefined
  if (entry === undefined)
    return { redis: { state: junk ? 'unreadable' : 'absent', ...guard }, ending: written }
  const { tags, heard = entry.tick } = entry.metadata
  const look = async (tag: string) => ({ tag, ...(await stamps.tags.look([tag], REMEMBER_TAGS_FOR)) })
  const [cleared, ...tagged] = await Promise.all([look(cacheTag(cache)), ...tags.map(look)])
  const [ender] = [
    ...tagged.filter(({ tick }) => tick > heard),
    ...(cleared.tick > entry.tick ? [cleared] : []),
  ].sort((one, other) => other.tick - one.tick)
  const status = ender
    ? 'invalid'
    : judge(entry, { epoch: cleared.epoch, validFrom: cleared.tick }, name, now)
  // Only the ticks of users' tags and of clears follow the server's clock.
  const isTimed = ender !== undefined && (isUsersTag(ender.tag) || ender.tag.startsWith('c'))
  const agoMs = now - (ender?.tick ?? 0) / TICKS_PER_MS
  const ageMs = Math.max(0, Math.round(now - entry.writtenAt))
  return {
    redis: {
      state: status === 'invalid' ? 'invalidated' : status === 'due' ? 'fresh' : status,
      ...guard,
      ageMs,
      remainingMs: Math.max(0, Math.round(entry.expiresAt - now)),
      version: entry.version,
      bytes: entry.payload.length,
      ...(entry.start === entry.end && { noSuchRow: true }),
    },
    entry,
    ending: ender
      ? { ...describeEnding(cache, ender.tag), ...(isTimed && timed(Math.min(agoMs, ageMs))) }
      : written,
  }
}

/** An entry of another release's format is a miss, like none. */
function readEntry(record: Buffer, variant: number | undefined): StoredEntry | undefined {
  try {
    return findEntry(record, variant)
  } catch {
    return undefined
  }
}
