import type { Health } from '../../api/instance.js'
import type { Mode } from '../../api/policy.js'
import { type CacheStats, Counts, type ShadowStats } from '../../api/stats.js'
import type { Answer, CacheReport } from '../../instance/questions.js'
import { NO_SHADOW, summariseAll } from '../../runtime/stats.js'
import type { Answers } from '../../store/redis/questions.js'

/** Each count is for a second of the last interval, and each share and mean is of that interval. */
export type Rates = CacheStats

export interface CacheRow {
  readonly name: string
  readonly instances: readonly { readonly instance: string; readonly mode: Mode }[]
  readonly perSecond: Rates
  /** Since its instances began to count. */
  readonly total: { readonly requests: number; readonly shadow: ShadowStats }
}

export interface InstanceRow {
  readonly instance: string
  /** One that has stopped answering is shown for a while: `silent` if some subscriber is, and otherwise `gone`. */
  readonly status: Health['status'] | 'silent' | 'gone'
  readonly health?: Health
  readonly perSecond?: Rates
}

export interface Frame {
  readonly time: string
  readonly namespace: string
  readonly intervalMs: number
  readonly caches: readonly CacheRow[]
  /** Invalidations of tags, which belong to no cache. */
  readonly tags: Pick<Rates, 'invalidationsSent' | 'invalidationsReceived' | 'averageArrivalMs'>
  readonly instances: readonly InstanceRow[]
  readonly silent: number
  /** Why the fleet could not be asked. */
  readonly error?: string | undefined
}

const REMEMBER_FOR = 10_000
const COUNTS = Object.keys(new Counts()) as (keyof Counts)[]

/** What was added each second to each of the figures that `zero` has. */
function gain<Name extends string>(
  zero: Record<Name, number>,
  now: Record<NoInfer<Name>, number>,
  before: Record<NoInfer<Name>, number> | undefined,
  ms: number,
): Record<Name, number> {
  const rates = { ...zero }
  for (const name in rates) rates[name] = (1000 * (now[name] - (before?.[name] ?? 0))) / Math.max(1, ms)
  return rates
}

/** `before` is the same instance's report of `ms` ago, if it gave one. */
function ratesOf({ stats, countedMs }: CacheReport, before: CacheReport | undefined, ms: number): Rates {
  // A cache that is new, or whose stats were reset, has counted everything since then.
  const isContinued =
    before !== undefined &&
    countedMs > before.countedMs + ms / 2 &&
    COUNTS.every((name) => stats[name] >= before.stats[name])
  const [base, span] = isContinued ? [before.stats, countedMs - before.countedMs] : [undefined, countedMs]
  return {
    ...stats,
    ...gain(new Counts(), stats, base, span),
    shadow: gain(NO_SHADOW, stats.shadow, base?.shadow, span),
  }
}

function sum(all: readonly CacheStats[], own = new Counts()): CacheStats {
  return summariseAll(
    all,
    own,
    all.reduce((limit, { loadLimit }) => limit + loadLimit, 0),
  )
}

/** Turns the fleet's running counts into rates, instance by instance, so that one that comes or goes bends no figure. */
export class Frames {
  readonly #seen = new Map<
    string,
    { readonly answer: Answer<'stats'>; readonly at: number; isGone?: boolean }
  >()
  #askedAt: number | undefined

  constructor(
    private readonly namespace: string,
    private readonly wanted: readonly string[],
  ) {}

  /** `at` is when the question was sent. */
  next({ answers, silent }: Answers<Answer<'stats'>>, at: number, error?: string): Frame {
    const byCache = new Map<string, { instance: string; mode: Mode; stats: CacheStats; rates: Rates }[]>()
    const tags = new Counts()
    const instances = answers.map((answer): InstanceRow => {
      const { id, instance, health } = answer
      const last = this.#seen.get(id)
      const ms = at - (last?.at ?? at)
      const earlier = new Map(last?.answer.caches.map((report) => [report.name, report]))
      const reports = answer.caches.filter(
        ({ name }) => this.wanted.length === 0 || this.wanted.includes(name),
      )
      const all = reports.map((report) => {
        const { name, mode, stats } = report
        const rates = ratesOf(report, earlier.get(name), ms)
        if (!byCache.has(name)) byCache.set(name, [])
        byCache.get(name)?.push({ instance, mode, stats, rates })
        return rates
      })
      const own = gain(new Counts(), answer.tags, last?.answer.tags ?? answer.tags, ms)
      for (const name of COUNTS) tags[name] += own[name]
      this.#seen.set(id, { answer, at })
      return { instance, status: health.status, health, perSecond: sum(all, own) }
    })
    for (const [id, last] of this.#seen) {
      if (at - last.at > REMEMBER_FOR && last.at !== this.#askedAt) this.#seen.delete(id)
      else if (last.at !== at && error === undefined) {
        last.isGone ||= silent === 0
        instances.push({ instance: last.answer.instance, status: last.isGone ? 'gone' : 'silent' })
      }
    }
    const caches = Array.from(byCache, ([name, parts]): CacheRow => {
      const { requests, shadow } = sum(parts.map(({ stats }) => stats))
      return {
        name,
        instances: parts.map(({ instance, mode }) => ({ instance, mode })),
        perSecond: sum(parts.map(({ rates }) => rates)),
        total: { requests, shadow },
      }
    })
    const { invalidationsSent, invalidationsReceived, averageArrivalMs } = sum([], tags)
    const intervalMs = Math.round(at - (this.#askedAt ?? at))
    this.#askedAt = at
    return {
      time: new Date().toISOString(),
      namespace: this.namespace,
      intervalMs,
      // By the total, so that rows do not change places with each frame.
      caches: caches.sort((one, other) => other.total.requests - one.total.requests),
      tags: { invalidationsSent, invalidationsReceived, averageArrivalMs },
      instances: instances.sort((one, other) => Number(one.status === 'ok') - Number(other.status === 'ok')),
      silent,
      error,
    }
  }
}
