import type { Invalidation } from '../api/explanation.js'
import type { Tiercel } from '../api/tiercel.js'
import type { LocalFacts } from '../features/explain/explainer.js'
import { inspectRecord } from '../features/explain/record.js'
import { describeInvalidation } from '../features/explain/summary.js'
import { describeTags } from '../features/explain/tags.js'
import { Instance } from '../instance/instance.js'
import type { KeyId } from '../keys/key.js'
import { toText as duration } from '../runtime/duration.js'
import type { StoredEntry } from '../store/record.js'
import { taken } from '../values/per-read.js'
import { createValues } from '../values/values.js'
import { ask, reportsOn } from './ask.js'
import { fields, type Output } from './command.js'
import { describeSilent } from './fleet.js'
import { type Column, table } from './table.js'
import { counted } from './text.js'

type Report = LocalFacts & { readonly instance: string }

/** Redis's time for an invalidation and an instance's may differ by this much. */
const SAME_WITHIN = 100

const time = (ms: number | undefined): string | undefined =>
  ms === undefined ? undefined : Number.isFinite(ms) ? duration(ms) : 'never'
const joined = (parts: readonly (string | false | undefined)[], by = ', '): string | undefined =>
  parts.filter(Boolean).join(by) || undefined

const COLUMNS: Column<Report>[] = [
  { title: 'instance', align: 'left', cell: ({ instance }) => instance },
  {
    title: 'local tier',
    align: 'left',
    cell: ({ local: { state, loading, writing, queued } }) =>
      joined([state, loading && 'loading', writing && 'writing', queued && 'queued']),
  },
  { title: 'mode', align: 'left', drop: 1, cell: ({ mode }) => mode },
  { title: 'age', drop: 1, cell: ({ local }) => time(local.ageMs) },
  { title: 'ends in', drop: 2, cell: ({ local }) => time(local.remainingMs) },
  { title: 'hits', drop: 3, cell: ({ local }) => local.hits?.toLocaleString('en') },
  { title: 'version', drop: 3, cell: ({ local }) => local.version?.toString() },
  {
    title: 'last ended by',
    align: 'left',
    drop: 4,
    cell: ({ lastInvalidation: last }) =>
      last && joined([last.by, last.agoMs !== undefined && `${time(last.agoMs)} ago`]),
  },
]

/** What Redis and each instance hold for a key, and what last ended it. Only its id is sent. */
export async function inspectKey(
  tiercel: Tiercel,
  cache: string,
  id: KeyId,
  keyNote?: string,
): Promise<Output> {
  const { redis, entry, ending } = await inspectRecord(Instance.redisOf(tiercel), cache, id)
  const stored = entry?.metadata.tags
  const { answers, silent } = await ask(tiercel, { about: 'key', cache, id, tags: stored })
  const instances = reportsOn(cache, answers).map(({ name: _, ...report }) => report)
  const all = [describeTags(stored ?? []), ...instances]
  const tags = distinct(all.flatMap((each) => each.tags))
  const dependsOn = distinct(all.flatMap((each) => each.dependsOn))
  const lastInvalidation = latest(ending, instances)
  const contents = entry === undefined || redis.noSuchRow ? {} : decoded(cache, entry)

  const { state, ageMs, remainingMs, bytes, version, loading, writers = 0, holdOffMs = 0 } = redis
  const overview = fields({
    redis: joined([
      state,
      redis.noSuchRow && 'no such row',
      ageMs !== undefined && `loaded ${time(ageMs)} ago`,
      state === 'fresh' &&
        (Number.isFinite(remainingMs) ? `ends in ${time(remainingMs)}` : 'does not expire'),
      bytes !== undefined && counted(bytes, 'byte'),
      version !== undefined && `version ${version}`,
      loading && 'being loaded',
      writers > 0 && counted(writers, 'writer'),
      holdOffMs > 0 && `held off for ${time(holdOffMs)}`,
    ]),
    'redis key': redis.redisKey,
    tags: joined(tags),
    'depends on': joined(
      dependsOn.map(({ cache, key = '(any key)', scope }) =>
        joined([cache, key, scope && `of ${scope}`], ' '),
      ),
    ),
    'last ended by': lastInvalidation ? describeInvalidation(lastInvalidation) : 'nothing that is remembered',
    ...contents,
    key: keyNote,
  })
  const tiers =
    instances.length > 0 ? table(COLUMNS, instances) : ['No instance that has this cache has answered.']
  return {
    data: { ...redis, tags, dependsOn, ...contents, keyNote, lastInvalidation, instances, silent },
    text: [overview, '', ...tiers, ...describeSilent(silent)].join('\n'),
  }
}

/** An instance knows more of an invalidation than Redis does, if it was there to hear it. A gap concerns it alone. */
function latest(inRedis: Invalidation | undefined, instances: readonly Report[]): Invalidation | undefined {
  const ago = (event: Invalidation | undefined): number => event?.agoMs ?? Number.POSITIVE_INFINITY
  const [heard] = instances
    .flatMap(({ lastInvalidation: last }) => (last === undefined || last.by === 'gap' ? [] : last))
    .sort((one, other) => ago(one) - ago(other))
  return heard === undefined || ago(inRedis) + SAME_WITHIN < ago(heard) ? inRedis : heard
}

function distinct<T>(items: readonly T[]): T[] {
  return [...new Map(items.map((item) => [JSON.stringify(item), item])).values()]
}

function decoded(cache: string, { bytes, start, end }: StoredEntry): object {
  try {
    return { value: taken(createValues({ cache, values: 'shared' }).decode(bytes, start, end)) }
  } catch {
    return { note: "only the application's classes or codec can decode the value" }
  }
}
