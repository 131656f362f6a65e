import { getHeapStatistics } from 'node:v8'
import { UsageError } from '../command.js'
import type { Access } from './access.js'
import { entityOf } from './entities.js'
import { Fills } from './fills.js'
import { Model, repeatableRandom, type Settings } from './model.js'
import { Parts } from './parts.js'

export interface ReplayOptions extends Settings {
  readonly isTimed: boolean
  readonly isGrouped: boolean
  /** What a `set` is taken for. */
  readonly sets: 'auto' | 'fills' | 'writes'
}

const BATCH = 50_000
const MOST_ENTITIES = 100
const LONGEST_ENTITY = 200
const SAMPLED_KEYS = 100_000
/** Below this share of the reads, a doubt is not worth a warning. */
const NOTABLE = 0.01
/** In a log without times, a fill must come within so many of these steps of its miss. */
const UNTIMED_STEP_MS = 5

/** Sends each access to a model of one cache for the whole log, and to that of its entity. */
export class Replay {
  readonly whole: Model
  readonly entities: Map<string, Model> = new Map()
  fills = 0
  readonly #parts = new Parts()
  readonly #fills = new Fills()
  readonly #random = repeatableRandom()
  readonly #seen = new Set<string>()
  #repeats = 0
  #crowdedOut = 0
  #steps = 0

  constructor(private readonly options: ReplayOptions) {
    this.whole = new Model(options)
  }

  take(access: Access, now: number): void {
    if (++this.#steps % BATCH === 0) this.#catchUp()
    const { operation, life } = access
    const { sets, isTimed } = this.options
    const ids = this.#parts.idsOf(access)
    let isFill = sets === 'fills'
    if (sets === 'auto') {
      const clock = isTimed ? now : this.#steps * UNTIMED_STEP_MS
      for (const id of ids) isFill = this.#fills.note(id, operation, clock, life) || isFill
    }
    if (operation === 'expire') return
    if (operation === 'set' && isFill) this.fills++
    else if (operation === 'set' || operation === 'write') this.#write(access, ids, now)
    else for (const id of ids) this.#read(access, id, now)
  }

  warnings(): string[] {
    const { reads } = this.whole
    const { doubtful } = this.#fills
    return [
      this.#repeats < NOTABLE * reads &&
        `${this.#repeats === 0 ? 'no key is' : 'hardly any key is'} read twice; check --format and --key, and that keys hold no time or request id`,
      doubtful > NOTABLE * reads &&
        `${doubtful} sets follow a read of a key that the logged cache should still have had, and were taken for writes; if it evicts keys, give --sets fills`,
      this.#crowdedOut > NOTABLE * reads &&
        `there are more than ${MOST_ENTITIES} entities, so ${this.#crowdedOut} reads count only for the whole log`,
    ].filter((warning) => warning !== false)
  }

  #catchUp(): void {
    for (const model of [this.whole, ...this.entities.values()]) {
      model.catchUp()
      refuseIfOutOfMemory()
    }
  }

  #read(access: Access, id: string, now: number): void {
    if (this.#seen.has(id)) this.#repeats++
    // Starting afresh, unlike stopping, also sees the repeats of keys that come late in the log.
    else if (this.#seen.add(id).size > SAMPLED_KEYS) this.#seen.clear()
    const instance = Math.floor(this.#random() * (this.options.instances ?? 1))
    const chance = this.#random()
    this.whole.read(id, now, instance, chance)
    this.#entityOf(access, true)?.read(id, now, instance, chance)
  }

  #write(access: Access, ids: readonly string[], now: number): void {
    for (const model of [this.whole, this.#entityOf(access, false)]) {
      if (model === undefined) continue
      model.writes++
      for (const id of ids) model.invalidate(id, now)
    }
  }

  #entityOf({ entity, key }: Access, isRead: boolean): Model | undefined {
    const name = this.options.isGrouped ? (entity ?? entityOf(key))?.slice(0, LONGEST_ENTITY) : undefined
    if (name === undefined) return undefined
    if (!this.entities.has(name) && this.entities.size < MOST_ENTITIES)
      this.entities.set(name, new Model(this.options))
    const model = this.entities.get(name)
    if (model === undefined && isRead) this.#crowdedOut++
    return model
  }
}

/** Node would otherwise abort with a dump of its heap's state. */
function refuseIfOutOfMemory(): void {
  const { used_heap_size: used, heap_size_limit: limit } = getHeapStatistics()
  // The limit includes the young generation, which long-lived entries cannot use.
  if (used < 0.8 * (limit - 64 * 2 ** 20)) return
  throw new UsageError(
    'these settings need more memory than Node has; give fewer --sizes or --lives, or --entity none, or raise --max-old-space-size in NODE_OPTIONS',
  )
}
