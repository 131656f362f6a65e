import { Batcher } from '../../client/batcher.js'
import type { Router } from '../../client/router.js'
import { realClock } from '../../runtime/clock.js'
import { ignore } from '../../runtime/reporter.js'
import { ShortLivedSet } from '../../runtime/short-lived.js'
import { type Cancel, keepAlive } from '../../runtime/timers.js'
import { LEASE_MS } from '../lease.js'
import { MARKER_MS } from '../store.js'
import { renewScript } from './scripts/renew.js'

/** A lease or a marker. */
export interface Hold {
  readonly key: string
  readonly token: string
}

/** The leases that a request has asked for. Until its reply, nobody knows which of them stand. */
export interface Claim {
  readonly keys: readonly string[]
  readonly token: string
}

interface Renewal extends Hold {
  readonly ms: number
  /** Set for a release: until when it is worth another try. */
  readonly retryUntil: number
}

/** Longer than a lease, since a Redis that was stalled grants the claims that it had received when it goes on. */
const RETRY_FOR = 30_000

/** Keeps this instance's leases and markers standing for as long as their work runs, and no longer. */
export class Renewals {
  readonly leases = new ShortLivedSet<Hold>()
  readonly markers = new ShortLivedSet<Hold>()
  readonly claims = new ShortLivedSet<Claim>()
  isClosed = false
  /** Hears of each lease that this instance no longer holds. */
  ended: (key: string) => void = ignore
  readonly #batcher: Batcher<Renewal>
  readonly #stop: Cancel
  readonly #unreleased: Renewal[] = []

  constructor(router: Router) {
    const send = (renewals: Renewal[]): Promise<unknown> =>
      router.scatter(
        renewals,
        ({ key }) => key,
        (connection, group, keys) =>
          connection.run(
            renewScript,
            keys,
            group.flatMap(({ token, ms }) => [token, ms]),
          ),
        // What is not renewed lapses, which is safe. What is not released makes the fleet wait.
        (group) => this.#unreleased.push(...group.filter(({ retryUntil }) => retryUntil > realClock.now())),
      )
    this.#batcher = new Batcher({ send })
    router.events.on('connected', () => this.#retry())
    this.#stop = keepAlive(LEASE_MS, () => {
      this.#retry()
      for (const { key, token } of this.leases.values())
        this.#batcher.add({ key, token, ms: LEASE_MS, retryUntil: 0 })
      for (const { key, token } of this.markers.values())
        this.#batcher.add({ key, token, ms: MARKER_MS, retryUntil: 0 })
    })
  }

  /** Those on which it holds a lease, or may be about to. */
  keys(): Set<string> {
    const claimed = Array.from(this.claims.values(), ({ keys }) => keys).flat()
    return new Set([...claimed, ...Array.from(this.leases.values(), ({ key }) => key)])
  }

  filled(lease: Hold): void {
    if (this.leases.delete(lease)) this.ended(lease.key)
  }

  release(lease: Hold, ms: number): void {
    if (this.leases.delete(lease)) this.#giveBack(lease, ms)
  }

  refused(claim: Claim): void {
    if (this.claims.delete(claim)) for (const key of claim.keys) this.ended(key)
  }

  /** Gives back whatever a claim may have been granted. On the same connection, that runs after the claim. */
  withdraw(claim: Claim): void {
    if (this.claims.delete(claim))
      for (const key of claim.keys) this.#giveBack({ key, token: claim.token }, 0)
  }

  /** Gives the leases back, so that nobody waits for a load that will not be filled. */
  async close(): Promise<void> {
    this.isClosed = true
    this.#stop()
    this.#retry()
    for (const claim of this.claims.values()) this.withdraw(claim)
    for (const lease of this.leases.values()) this.release(lease, 0)
    await this.#batcher.drained()
  }

  #giveBack({ key, token }: Hold, ms: number): void {
    this.#batcher.add({ key, token, ms, retryUntil: ms === 0 ? realClock.now() + RETRY_FOR : 0 })
    this.ended(key)
  }

  #retry(): void {
    for (const release of this.#unreleased.splice(0)) this.#batcher.add(release)
  }
}
