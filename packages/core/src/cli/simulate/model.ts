import type { BoundedMap } from '../../local/eviction/bounds.js'
import { createBoundedMap } from '../../local/eviction/create.js'
import { RunningLoad } from './running-load.js'

export interface Settings {
  readonly sizes: readonly number[]
  /** A log without times has one life, which has no name and no end. */
  readonly lives: readonly { readonly name: string | undefined; readonly ms: number }[]
  /** Without it, there is one instance and no Redis. */
  readonly instances: number | undefined
  readonly jitter: number
  readonly holdOff: number
  readonly loadMs: number
}

export interface Outcome {
  readonly maxSize: number
  readonly life: string | undefined
  readonly eviction: Eviction
  readonly localHits: number
  readonly loads: number
}

interface Entry {
  readonly weight: number
  readonly until: number
  /** While it is being loaded. */
  readonly load?: RunningLoad
}

/** One setting of the local tier, on the store that real caches use. */
interface Trial {
  readonly maxSize: number
  readonly eviction: Eviction
  readonly tiers: (BoundedMap<Entry> | undefined)[]
  misses: number
  /** Reads that joined a running load. */
  joins: number
}

export const EVICTIONS = ['lru', 's3fifo'] as const
type Eviction = (typeof EVICTIONS)[number]

/** Numbers from 0 to 1 that are the same in every run, so that a log always gives the same figures. */
export function repeatableRandom(): () => number {
  let state = 20_260_314
  return () => {
    state = (state * 48_271) % 2_147_483_647
    return state / 2_147_483_647
  }
}

/** Entries that leave only when they end. */
class Expiring {
  readonly #entries = new Map<string, Entry>()
  #sweepAt = 1024

  get(id: string, now: number): Entry | undefined {
    const entry = this.#entries.get(id)
    return entry !== undefined && now < entry.until ? entry : undefined
  }

  set(id: string, entry: Entry, now: number): void {
    this.#entries.set(id, entry)
    if (this.#entries.size < this.#sweepAt) return
    for (const [other, { until }] of this.#entries) if (until <= now) this.#entries.delete(other)
    this.#sweepAt = Math.max(1024, 2 * this.#entries.size)
  }

  delete(id: string): void {
    this.#entries.delete(id)
  }
}

/** The trials of one life. A local copy ends with its Redis entry, so they load alike and can share one Redis. */
interface Life {
  readonly name: string | undefined
  readonly ms: number
  readonly loadMs: number
  readonly redis: Expiring | undefined
  readonly trials: readonly Trial[]
  loads: number
}

/** A read by one instance, or an invalidation, which reaches `ALL`. */
interface Step {
  readonly id: string
  readonly localId: number
  readonly now: number
  readonly instance: number
  /** What jitter leaves of a life that starts now. */
  readonly share: number
  readonly heldUntil: number
}

const ALL = -1

/** Small integers are the fastest keys. In a tier of 100,000 entries, one miss in 40,000 will pass for a hit. */
const shorten = (digest: string): number =>
  digest.charCodeAt(0) |
  (digest.charCodeAt(1) << 8) |
  (digest.charCodeAt(2) << 16) |
  (digest.charCodeAt(3) << 24)

/** The entry that a local miss would get, from Redis or from a load. */
function readRedis(life: Life, { id, now, instance, share, heldUntil }: Step): Entry | undefined {
  const found = life.redis?.get(id, now)
  const running = found?.load !== undefined && now < found.load.endsAt ? found.load : undefined
  const start = (load: RunningLoad | undefined): Entry => {
    const entry = {
      weight: 1,
      until: Math.min(now + life.loadMs + life.ms * share, heldUntil),
      ...(load && { load }),
    }
    life.redis?.set(id, entry, now)
    life.loads++
    return entry
  }
  if (instance === ALL) {
    life.redis?.delete(id)
    const { next, alone = 0 } = running?.overtake(now + life.loadMs) ?? {}
    if (next !== undefined) start(next)
    life.loads += alone
    return undefined
  }
  running?.join(instance)
  return found ?? start(life.loadMs > 0 ? new RunningLoad(now + life.loadMs, instance) : undefined)
}

function runTrial(trial: Trial, steps: readonly Step[], entries: readonly (Entry | undefined)[]): void {
  const { maxSize, eviction, tiers } = trial
  steps.forEach(({ localId, now, instance }, index) => {
    const entry = entries[index]
    if (entry === undefined) {
      for (const tier of tiers) tier?.delete(localId)
      return
    }
    tiers[instance] ??= createBoundedMap({ maxSize, eviction, onEvict: ignore })
    const tier = tiers[instance]
    const copy = tier.get(localId)
    if (copy !== undefined && now < (copy.load?.endsAt ?? now)) trial.joins++
    if (copy !== undefined && now < copy.until) return
    if (copy !== undefined) tier.delete(localId)
    tier.set(localId, entry)
    trial.misses++
  })
}

function ignore(): void {}

/** One cache of a fleet, under every setting at once. Invalidations take no time. */
export class Model {
  reads = 0
  writes = 0
  readonly #lives: readonly Life[]
  readonly #holdOffs = new Expiring()
  readonly #steps: Step[] = []

  constructor(private readonly settings: Settings) {
    this.#lives = settings.lives.map(({ name, ms }) => ({
      name,
      ms,
      loadMs: settings.loadMs,
      redis: settings.instances === undefined ? undefined : new Expiring(),
      trials: settings.sizes.flatMap((maxSize) =>
        EVICTIONS.map((eviction) => ({ maxSize, eviction, tiers: [], misses: 0, joins: 0 })),
      ),
      loads: 0,
    }))
  }

  /** `chance`, from 0 to 1, decides the jitter of whatever this read loads. */
  read(id: string, now: number, instance: number, chance: number): void {
    this.reads++
    const heldUntil = this.#holdOffs.get(id, now)?.until ?? Number.POSITIVE_INFINITY
    const share = 1 - this.settings.jitter * chance
    this.#steps.push({ id, localId: shorten(id), now, instance, share, heldUntil })
  }

  invalidate(id: string, now: number): void {
    const { holdOff } = this.settings
    const heldUntil = holdOff > 0 ? now + holdOff : Number.POSITIVE_INFINITY
    if (holdOff > 0) this.#holdOffs.set(id, { weight: 1, until: heldUntil }, now)
    this.#steps.push({ id, localId: shorten(id), now, instance: ALL, share: 1, heldUntil })
  }

  /** Runs the steps so far through one trial after another, whose tables thus stay in the processor's cache. */
  catchUp(): void {
    const steps = this.#steps.splice(0)
    for (const life of this.#lives) {
      const entries = steps.map((step) => readRedis(life, step))
      for (const trial of life.trials) runTrial(trial, steps, entries)
    }
  }

  /** By size, then life, then eviction. */
  outcomes(): Outcome[] {
    this.catchUp()
    const { sizes } = this.settings
    const outcomes = this.#lives.flatMap(({ name, redis, trials, loads }) =>
      trials.map(({ maxSize, eviction, misses, joins }) => {
        return {
          maxSize,
          life: name,
          eviction,
          localHits: this.reads - misses - joins,
          loads: redis ? loads : misses,
        }
      }),
    )
    return outcomes.sort((a, b) => sizes.indexOf(a.maxSize) - sizes.indexOf(b.maxSize))
  }
}
