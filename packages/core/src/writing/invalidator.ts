import type { KeyId } from '../keys/key.js'
import type { Holdings } from '../loading/holdings.js'
import type { RemovalCause } from '../local/local-tier.js'
import type { TagCells } from '../local/tag-cells.js'
import { Operation } from '../remote/scripts/change.js'
import type { Change, Delivery, Fleet, Outcome, Tier } from '../remote/tier.js'
import type { Backlog } from './backlog.js'
import type { Outbox } from './outbox.js'

const KEYS_AT_ONCE = 4096

/** Removes one cache's entries everywhere: here, in Redis, on the other instances, and here again. */
export class Invalidator {
  readonly outbox: Outbox
  readonly backlog: Backlog
  readonly #holdings: Holdings
  readonly #tier: Tier

  constructor(holdings: Holdings, tier: Tier, backlog: Backlog, outbox: Outbox) {
    this.#holdings = holdings
    this.#tier = tier
    this.backlog = backlog
    this.outbox = outbox
  }

  /** `confirmed` or `failed` runs in the same step as the second drop, so no read comes between them. */
  async change<T>(
    change: Change,
    cause: RemovalCause,
    confirmed: (outcome: Outcome) => T,
    failed: (error: unknown) => T,
  ): Promise<T> {
    this.#holdings.drop(change.id, cause)
    this.outbox.inFlight++
    let outcome: Outcome
    try {
      outcome = await this.#tier.change(change)
    } catch (error) {
      this.#holdings.drop(change.id, cause)
      return failed(error)
    } finally {
      this.outbox.inFlight--
    }
    // A read may have slipped in since the first drop, and brought the old entry back from Redis.
    this.#holdings.drop(change.id, cause)
    return confirmed(outcome)
  }

  invalidate(id: KeyId, version?: number): Promise<Delivery> {
    const change = { operation: Operation.invalidate, id, token: undefined, version }
    return this.change(change, 'explicit', delivered, () => this.queue(change))
  }

  async invalidateMany(ids: readonly KeyId[]): Promise<Delivery> {
    let delivery: Delivery = 'delivered'
    this.outbox.inFlight++
    for (let start = 0; start < ids.length; start += KEYS_AT_ONCE) {
      const some = ids.slice(start, start + KEYS_AT_ONCE).map((id) => this.invalidate(id))
      if ((await Promise.all(some)).includes('queued')) delivery = 'queued'
    }
    this.outbox.inFlight--
    return delivery
  }

  queue(change: Change): Delivery {
    this.backlog.queue(change)
    return 'queued'
  }

  clear(): Promise<Delivery> {
    return between(
      this.outbox,
      () => this.#holdings.dropAll('explicit'),
      () => this.#tier.clear(),
      () => this.backlog.queueClear(),
    )
  }
}

export function invalidateTags(
  fleet: Fleet,
  cells: TagCells,
  outbox: Outbox,
  tags: readonly string[],
): Promise<Delivery> {
  const drop = (): void => {
    for (const tag of tags) cells.invalidate(tag, 'explicit')
  }
  return between(
    outbox,
    drop,
    () => fleet.invalidateTags(tags),
    () => outbox.queueTags(tags),
  )
}

/** A new epoch, which empties every local tier as it becomes known. */
export function invalidateAll(fleet: Fleet, outbox: Outbox): Promise<Delivery> {
  return between(
    outbox,
    () => {},
    () => fleet.newEpoch(),
    () => outbox.queueEpoch(),
  )
}

/** Sends an invalidation, or queues it, between two local drops. */
async function between(
  outbox: Outbox,
  drop: () => void,
  send: () => Promise<void>,
  queue: () => void,
): Promise<Delivery> {
  drop()
  outbox.inFlight++
  try {
    await send()
    return 'delivered'
  } catch {
    queue()
    return 'queued'
  } finally {
    outbox.inFlight--
    drop()
  }
}

function delivered(): Delivery {
  return 'delivered'
}
