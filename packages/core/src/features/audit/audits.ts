import type { AuditOptions, AuditResult } from '../../api/audit.js'
import type { Resolved } from '../../api/policy.js'
import { type Address, splitId } from '../../keys/address.js'
import type { LocalTier } from '../../local/local-tier.js'
import type { LoadParts } from '../../read/parts.js'
import { realClock } from '../../runtime/clock.js'
import { abortSignal, checkOptions, count, finiteDuration, flag, type Schema } from '../../runtime/options.js'
import { after, outside, pause } from '../../runtime/timers.js'
import type { Loaders } from '../../source/source.js'
import type { Auditor, Suspect } from './auditor.js'

type AuditPlan = Resolved<AuditOptions> & typeof AUDIT_DEFAULTS

interface AuditsParts extends Pick<LoadParts, 'where' | 'reporter' | 'store'> {
  readonly policy: Loaders
  readonly closing: AbortSignal
  readonly local: LocalTier
  readonly auditor: Auditor
}

const SCHEMA: Schema<AuditOptions> = {
  sample: count(1),
  repair: flag,
  every: finiteDuration,
  perSecond: count(1),
  signal: abortSignal,
}
const AUDIT_DEFAULTS = { sample: 100, repair: true, perSecond: 500 }
const KEYS_AT_ONCE = 10
const BATCHED_KEYS_AT_ONCE = 100

/** Chooses a cache's keys for audit, and paces their comparison. */
export class Audits {
  /** Each audit goes on through Redis from where the last one stopped. */
  #scan: AsyncIterator<string> | undefined

  constructor(private readonly parts: AuditsParts) {}

  async start(options: unknown): Promise<AuditResult> {
    const { where, reporter, closing } = this.parts
    const { every, ...given } = checkOptions(`${where}: audit`, SCHEMA, options)
    const plan = { ...AUDIT_DEFAULTS, ...given }
    const isOver = (): boolean => closing.aborted || plan.signal?.aborted === true
    const again = (): void => {
      if (isOver()) return
      run().catch((error: unknown) => isOver() || reporter.error(`${where}: an audit failed`, error))
    }
    const run = (): Promise<AuditResult> =>
      outside(() => this.#run(plan)).finally(
        () => every !== undefined && after(every, again, { unref: true }),
      )
    return run()
  }

  async #run(plan: AuditPlan): Promise<AuditResult> {
    const { auditor } = this.parts
    const suspects: Suspect[] = []
    let checked = 0
    let stale = 0
    const look = async (address: Address | undefined): Promise<void> => {
      const result = address && (await auditor.look(address))
      if (result === undefined) return
      checked++
      if (result.held.length > 0) suspects.push(result)
    }
    const local = this.#sampleLocal(plan.sample)
    await this.#pace(local, plan, look)
    const taken = new Set(local.map(({ id }) => String(id)))
    await this.#pace(this.#sampleRedis(plan.sample, taken), plan, async (id) =>
      look(await auditor.addressOf(id)),
    )
    if (suspects.length > 0) await auditor.grace(plan.signal ?? this.parts.closing)
    await this.#pace(suspects, plan, async (suspect) => {
      if (await auditor.lookAgain(suspect, plan.repair, 'audit')) stale++
    })
    return { checked, stale, repaired: plan.repair ? stale : 0 }
  }

  async #pace<T>(
    items: Iterable<T> | AsyncIterable<T>,
    plan: AuditPlan,
    visit: (item: T) => Promise<void>,
  ): Promise<void> {
    const { policy, closing } = this.parts
    const size = Math.min(
      plan.perSecond,
      policy.batchLoader === undefined ? KEYS_AT_ONCE : BATCHED_KEYS_AT_ONCE,
    )
    let step: T[] = []
    const take = async (): Promise<void> => {
      plan.signal?.throwIfAborted()
      closing.throwIfAborted()
      const due = realClock.now() + (1000 * step.length) / plan.perSecond
      await Promise.all(step.map(visit))
      step = []
      if (due > realClock.now()) await pause(due - realClock.now())
    }
    for await (const item of items) if (step.push(item) === size) await take()
    await take()
  }

  #sampleLocal(sample: number): Address[] {
    const chosen: Address[] = []
    let seen = 0
    for (const { id, key } of this.parts.local.entries()) {
      const place = seen++ < sample ? chosen.length : Math.floor(Math.random() * seen)
      if (place < sample) chosen[place] = { id, key, scope: splitId(id).scope }
    }
    return chosen
  }

  async *#sampleRedis(sample: number, taken: Set<string>): AsyncIterable<string> {
    const { store } = this.parts
    let isResumed = this.#scan !== undefined
    let scan = this.#scan ?? store.ids()
    this.#scan = undefined
    for (let left = sample; left > 0; ) {
      const { done, value } = await scan.next()
      if (done && !isResumed) return
      if (done) {
        isResumed = false
        scan = store.ids()
      } else if (!taken.has(value)) {
        taken.add(value)
        left--
        yield value
      }
    }
    this.#scan = scan
  }
}
