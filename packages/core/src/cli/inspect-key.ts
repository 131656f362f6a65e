import { inspectRecord } from '../features/explain/record.js'
import { describeTags } from '../features/explain/tags.js'
import type { KeyId } from '../keys/key.js'
import type { StoredEntry } from '../store/record.js'
import type { RedisAccess } from '../store/redis/access.js'
import { taken } from '../values/per-read.js'
import { createValues } from '../values/values.js'

/** What Redis holds for a key: the state of its guard, and its latest entry. */
export async function inspectKey(access: RedisAccess, cache: string, id: KeyId): Promise<object> {
  const { redis, entry } = await inspectRecord(access, cache, id)
  if (entry === undefined) return redis
  return { ...redis, ...describeTags(entry.metadata.tags), ...(!redis.noSuchRow && decoded(cache, entry)) }
}

function decoded(cache: string, { bytes, start, end }: StoredEntry): object {
  try {
    return { value: taken(createValues({ cache, values: 'shared' }).decode(bytes, start, end)) }
  } catch {
    return { note: "only the application's classes or codec can decode the value" }
  }
}
