import type { Explanation, Invalidation, LocalExplanation } from '../../api/explanation.js'
import type { Address } from '../../keys/address.js'
import type { KeyId } from '../../keys/key.js'
import { ANY_TAG, isUsersTag, readCacheTag, readUsersTag, shortId } from '../../keys/tags.js'
import type { LocalEntry } from '../../local/entry.js'
import { type History, type Invalidated, Whole } from '../../local/history.js'
import type { LoadParts } from '../../read/parts.js'
import { INSTANCE_NAME } from '../../runtime/instance-name.js'
import { variantOf } from '../../store/record.js'
import type { RedisAccess } from '../../store/redis/access.js'
import { Operation } from '../../store/store.js'
import { type InspectedRecord, inspectRecord } from './record.js'
import { summarise } from './summary.js'
import { dependencyOn, describeTags, timed } from './tags.js'

export interface ExplainerParts
  extends Pick<LoadParts, 'party' | 'policy' | 'clock' | 'entries' | 'state' | 'tags' | 'outbox'> {
  readonly redis: RedisAccess | undefined
  readonly histories: ReadonlyMap<string, History>
}

/** What an instance knows of a key without asking Redis. */
export type LocalFacts = Pick<Explanation, 'mode' | 'local' | 'tags' | 'dependsOn' | 'lastInvalidation'>

export const OPERATION_NAMES: Readonly<Record<string, Invalidation['by']>> = {
  [Operation.invalidate]: 'invalidate',
  [Operation.take]: 'set',
  [Operation.mark]: 'update',
  [Operation.unmark]: 'update',
  [Operation.handOver]: 'update',
  [Operation.notify]: 'refresh',
  [Whole.clear]: 'clear',
  [Whole.gap]: 'gap',
}

/** Says why a key is as it is, and changes nothing. */
export class Explainer {
  constructor(private readonly parts: ExplainerParts) {}

  async explain(address: Address): Promise<Explanation> {
    const { party, policy, entries, redis } = this.parts
    const { id, scope } = address
    const key = entries.addressing.shown(address)
    await redis?.starting.closed
    const found: InspectedRecord = redis
      ? await inspectRecord(redis, party.name, id, variantOf(policy)).catch(() => ({
          redis: { state: 'away' },
        }))
      : { redis: { state: 'off' } }
    const facts = {
      ...{ cache: party.name, key, ...(scope !== undefined && { scope }), redis: found.redis },
      ...(found.ending && { lastInvalidation: found.ending }),
      ...this.locally(id, found.entry?.metadata.tags),
    }
    return { summary: summarise(facts), ...facts }
  }

  /** `storedTags` are those of its entry in Redis. */
  locally(id: KeyId, storedTags: readonly string[] = []): LocalFacts {
    const { state, outbox } = this.parts
    const entry = state.local.peek(id)
    const tags = [...(entry?.tags ?? []), ...storedTags]
    const lastInvalidation = this.#lastInvalidation(id, tags)
    const local = {
      ...this.#entry(entry),
      loading: state.running.get(id) !== undefined,
      writing: state.running.writing.has(id),
      queued: outbox.covers(id) || (tags.length > 0 && outbox.coversTags(tags)),
    }
    return { mode: state.mode, local, ...describeTags(tags), ...(lastInvalidation && { lastInvalidation }) }
  }

  #entry(entry: LocalEntry | undefined): Omit<LocalExplanation, 'loading' | 'writing' | 'queued'> {
    const { policy, clock, state } = this.parts
    if (entry === undefined) return { state: policy.maxSize === 0 ? 'off' : 'absent' }
    const now = clock.now()
    const trusted = state.trust.covers(entry.startedAt, now) ? 'fresh' : 'untrusted'
    return {
      state: entry.invalidatedTag ? 'invalidated' : now >= entry.until ? 'expired' : trusted,
      ageMs: Math.max(0, Math.round(now - entry.writtenAt)),
      remainingMs: Math.max(0, Math.round(entry.until - now)),
      hits: entry.hits,
      ...(entry.details?.version !== undefined && { version: entry.details.version }),
      ...(entry.isAbsent && { noSuchRow: true }),
    }
  }

  #lastInvalidation(id: KeyId, tags: readonly string[]): Invalidation | undefined {
    const { state, clock, histories } = this.parts
    const own = String(shortId(id))
    const found: [Invalidated | undefined, Partial<Invalidation>?][] = [
      [state.history.latest((each) => each === own)],
      [state.history.cleared],
      [state.history.gap],
    ]
    // `*` is invalidated just after each tag, and does not say which that was.
    const given = new Set(tags)
    const tagged = this.parts.tags.history.latest(
      (tag) => isUsersTag(tag) && tag !== ANY_TAG && (given.has(tag) || given.has(ANY_TAG)),
    )
    if (tagged !== undefined) found.push([tagged, { by: 'tag', tag: readUsersTag(tagged.id) }])
    for (const [cache, ids] of innerKeys(tags)) {
      const history = histories.get(cache)
      const written = history?.latest((each) => ids?.has(each) !== false)
      found.push(
        [written, { dependency: dependencyOn(cache, written?.id) }],
        [history?.cleared, { dependency: { cache } }],
      )
    }
    const at = ([event]: (typeof found)[number]): number => event?.at ?? Number.NEGATIVE_INFINITY
    const [event, details] = found.reduce((latest, each) => (at(each) > at(latest) ? each : latest))
    if (event === undefined) return undefined
    const by = OPERATION_NAMES[event.operation] ?? 'invalidate'
    const instance = by === 'gap' ? '' : (event.sender ?? INSTANCE_NAME)
    return { by, ...details, ...(instance !== '' && { instance }), ...timed(clock.now() - event.at) }
  }
}

/** By cache, the short ids that an entry with these tags was built from; `undefined` where any key counts. */
function innerKeys(tags: readonly string[]): Map<string, Set<string> | undefined> {
  const inner = new Map<string, Set<string> | undefined>()
  for (const tag of tags) {
    const { cache, id } = (/^[ke]/.test(tag) && readCacheTag(tag)) || {}
    if (cache === undefined) continue
    if (id === undefined) inner.set(cache, undefined)
    else if (inner.has(cache)) inner.get(cache)?.add(id)
    else inner.set(cache, new Set([id]))
  }
  return inner
}
