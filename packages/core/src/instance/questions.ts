import type { Health } from '../api/instance.js'
import type { Mode, PlainPolicy, Resolved } from '../api/policy.js'
import type { CacheStats, Counts } from '../api/stats.js'
import type { Tiercel } from '../api/tiercel.js'
import type { Sample } from '../features/advice/sample.js'
import type { LocalFacts } from '../features/explain/explainer.js'
import type { KeyId } from '../keys/key.js'
import { realClock } from '../runtime/clock.js'
import { INSTANCE_NAME } from '../runtime/instance-name.js'
import type { Modes } from '../store/redis/modes.js'
import type { Caches } from './caches.js'

/* What the `tiercel` command asks of the fleet's instances. No answer holds a value, or a key that was not asked about. */

export type Question =
  | { readonly about: 'stats' }
  | { readonly about: 'advice'; readonly cache?: string | undefined }
  /** `tags` are those of the key's entry in Redis, as they are stored. */
  | {
      readonly about: 'key'
      readonly cache: string
      readonly id: KeyId
      readonly tags?: readonly string[] | undefined
    }

export interface CacheReport {
  readonly mode: Mode
  /** The fleet's choice, as far as this instance has heard. */
  readonly chosenMode?: Mode | undefined
  readonly stats: CacheStats
  /** The time that `stats` covers. */
  readonly countedMs: number
  /** Its options that are numbers, text or flags. */
  readonly policy: Resolved<PlainPolicy> & { readonly expireAfterWrite?: number }
}

/** What is said of each cache that the question concerns. */
interface Reports {
  readonly stats: CacheReport
  readonly advice: ReturnType<Sample['report']>
  readonly key: LocalFacts
}

export interface Answer<About extends Question['about'] = Question['about']> {
  /** Its host and process id. */
  readonly instance: string
  readonly health: Health
  /** The invalidations of tags, which belong to no cache. */
  readonly tags: Counts
  readonly caches: readonly (Reports[About] & { readonly name: string })[]
}

/** `undefined` from an instance without caches, such as another command. */
export function answer(
  question: Question,
  { tiercel, caches, modes, tags }: { tiercel: Tiercel; caches: Caches; modes: Modes; tags: Counts },
): Answer | undefined {
  const { named } = caches
  if (named.length === 0) return undefined
  const wanted = (question.about !== 'stats' && question.cache) || undefined
  const reports = named
    .filter(({ parts }) => wanted === undefined || parts.name === wanted)
    .map(({ parts: { name, sample, explainer }, facade }) => {
      if (question.about === 'advice') return { name, ...sample.report() }
      if (question.about === 'key') return { name, ...explainer.locally(question.id, question.tags) }
      const { policy } = facade
      const plain = Object.entries(policy).filter(([, value]) => Object(value) !== value)
      return {
        ...{ name, mode: policy.mode, chosenMode: modes.of(name), policy: Object.fromEntries(plain) },
        ...{ stats: facade.stats(), countedMs: realClock.now() - facade.countedSince },
      }
    })
  return { instance: INSTANCE_NAME, health: tiercel.health(), tags, caches: reports }
}
