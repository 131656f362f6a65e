import { encodeMessage, type Wait } from '@tiercel/invalidation/internal'
import { Batcher } from '../../client/batcher.js'
import { after, backoff, pause } from '../../runtime/timers.js'
import { holderOf } from '../token.js'
import type { Renewals } from './renewals.js'
import { tellScript } from './scripts/beat.js'
import type { Stamps } from './stamps.js'

interface Word {
  readonly to: string
  readonly kind: Wait['kind']
  readonly key: string
}

/** One record whose lease is waited for. */
interface Awaited {
  readonly holder: string
  readonly sleepers: Set<() => void>
}

/** A holder that has been asked is looked at this often too, since it may die or its message be lost. */
const LOOK_EVERY = 250
/** For one that cannot be asked, or has said that it is done. */
const [FIRST_POLL, SLOWEST_POLL] = [4, 50]

/** An instance that finds a key's lease taken tells its holder, who wakes it when the lease ends. */
export class Waits {
  /** Each stays while its holder is expected to answer. */
  readonly #awaited = new Map<string, Awaited>()
  /** The instances that wait for each of our own leases. */
  readonly #waiting = new Map<string, Set<string>>()
  readonly #words = new Batcher<Word>({ send: (words) => this.#send(words), weigh: ({ key }) => key.length })

  constructor(
    private readonly stamps: Stamps,
    private readonly renewals: Renewals,
    private readonly isHeard: () => boolean,
  ) {
    renewals.ended = (key) => this.ended(key)
  }

  async until(key: string, token: string, waits: number, mostMs: number): Promise<void> {
    if (waits === 0 && this.#awaited.get(key)?.holder !== token && this.isHeard()) {
      this.#wake(key)
      this.#awaited.set(key, { holder: token, sleepers: new Set() })
      this.#words.add({ to: holderOf(token), kind: 'wait', key })
    }
    const awaited = this.#awaited.get(key)
    if (awaited?.holder !== token || !this.isHeard()) return pause(backoff(waits, FIRST_POLL, SLOWEST_POLL))
    return new Promise((resolve) => {
      const wake = (): void => cancel() ?? resolve()
      const cancel = after(Math.min(mostMs, LOOK_EVERY), () => {
        awaited.sleepers.delete(wake)
        resolve()
        // Its load comes back within a round trip, if it still waits.
        after(LOOK_EVERY, () => this.#forget(key, awaited), { unref: true })
      })
      awaited.sleepers.add(wake)
    })
  }

  /** One of our leases has ended, or will have by the time that Redis has what is sent next. */
  ended(key: string): void {
    const instances = this.#waiting.size === 0 ? undefined : this.#waiting.get(key)
    if (instances === undefined) return
    this.#waiting.delete(key)
    for (const to of instances) this.#words.add({ to, kind: 'wake', key })
  }

  receive({ kind, from, keys }: Wait): void {
    const held = kind === 'wait' ? this.renewals.keys() : undefined
    for (const key of keys) {
      if (held === undefined) this.#wake(key)
      else if (held.has(key)) this.#waiting.set(key, (this.#waiting.get(key) ?? new Set<string>()).add(from))
      else this.#words.add({ to: from, kind: 'wake', key })
    }
  }

  #forget(key: string, awaited: Awaited): void {
    if (this.#awaited.get(key) === awaited && awaited.sleepers.size === 0) this.#awaited.delete(key)
  }

  #wake(key: string): void {
    const awaited = this.#awaited.get(key)
    this.#awaited.delete(key)
    for (const wake of awaited?.sleepers ?? []) wake()
  }

  #send(words: Word[]): Promise<unknown> {
    const groups = new Map<string, Word & { keys: string[] }>()
    for (const word of words) {
      const group = groups.get(word.kind + word.to) ?? { ...word, keys: [] }
      groups.set(word.kind + word.to, group)
      group.keys.push(word.key)
    }
    return Promise.all(Array.from(groups.values(), ({ to, kind, keys }) => this.#tell(to, kind, keys)))
  }

  async #tell(to: string, kind: Wait['kind'], keys: string[]): Promise<void> {
    const { home, instance } = this.stamps
    // An earlier load of this instance may hold the lease.
    if (to === instance) return this.receive({ kind, from: to, keys })
    const args = [home.keyspace.channelOf(to), encodeMessage({ kind, from: instance, keys })]
    const isTold = await home.run<[number]>(tellScript, [], args).then(
      ({ rest: [listeners] }) => listeners > 0,
      () => false,
    )
    if (!isTold && kind === 'wait') for (const key of keys) this.#wake(key)
  }
}
