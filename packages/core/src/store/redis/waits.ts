import { encodeMessage, type Wait } from '@tiercel/invalidation/internal'
import { Batcher } from '../../client/batcher.js'
import { after, backoff, pause } from '../../runtime/timers.js'
import { type EntryToWrite, idOf, writeEntries } from '../record.js'
import { holderOf } from '../token.js'
import { decrypt, encrypt } from './encryption.js'
import type { Renewals } from './renewals.js'
import { tellScript } from './scripts/beat.js'
import { wakeScript } from './scripts/wake.js'
import type { Stamps } from './stamps.js'

/** An entry as it travels on the bus. */
interface Encrypted {
  readonly id: string
  readonly text: string
}

interface Word {
  readonly to: string
  readonly kind: Wait['kind']
  readonly key: string
  readonly entry?: Encrypted | undefined
}

/** One record whose lease is waited for. */
interface Awaited {
  readonly holder: string
  readonly sleepers: Set<(entry?: Buffer) => void>
}

/** A holder that has been asked is looked at this often too, since it may die or its message be lost. */
const LOOK_EVERY = 250
/** For one that cannot be asked, or has said that it is done. */
const [FIRST_POLL, SLOWEST_POLL] = [4, 50]

/** A larger entry would hold up the bus. */
const MOST_HANDED_OVER = 16 * 1024

function encrypted(entry: Buffer, key: string): Encrypted {
  const id = idOf(entry)
  return { id, text: encrypt(entry, key, id) }
}

/** An instance that finds a key's lease taken tells its holder, who wakes it when the lease ends, if it can with the entry. */
export class Waits {
  /** Each stays while its holder is expected to answer. */
  readonly #awaited = new Map<string, Awaited>()
  /** The instances that wait for each of our own leases. */
  readonly #waiting = new Map<string, Set<string>>()
  readonly #words = new Batcher<Word>({
    send: (words) => this.#send(words),
    weigh: ({ key, entry }) => key.length + (entry?.text.length ?? 0),
    mostBytes: () => MOST_HANDED_OVER,
  })

  constructor(
    private readonly stamps: Stamps,
    private readonly renewals: Renewals,
    private readonly isHeard: () => boolean,
  ) {
    renewals.ended = (key) => this.ended(key)
  }

  /** Resolves to the entry that was filled under `token`, if that has come with the word. */
  async until(key: string, token: string, waits: number, mostMs: number): Promise<Buffer | undefined> {
    if (waits === 0 && this.#awaited.get(key)?.holder !== token && this.isHeard()) {
      this.#wake(key)
      this.#awaited.set(key, { holder: token, sleepers: new Set() })
      this.#words.add({ to: holderOf(token), kind: 'wait', key })
    }
    const awaited = this.#awaited.get(key)
    if (awaited?.holder !== token || !this.isHeard())
      return void (await pause(backoff(waits, FIRST_POLL, SLOWEST_POLL)))
    return new Promise((resolve) => {
      const wake = (entry?: Buffer): void => cancel() ?? resolve(entry)
      const cancel = after(Math.min(mostMs, LOOK_EVERY), () => {
        awaited.sleepers.delete(wake)
        resolve(undefined)
        // Its load comes back within a round trip, if it still waits.
        after(LOOK_EVERY, () => this.#forget(key, awaited), { unref: true })
      })
      awaited.sleepers.add(wake)
    })
  }

  /** One of our leases has ended, or will have by the time that Redis has what is sent next. */
  ended(key: string, filled?: EntryToWrite, variant = 0): void {
    const instances = this.#waiting.size === 0 ? undefined : this.#waiting.get(key)
    if (instances === undefined) return
    this.#waiting.delete(key)
    const { instance } = this.stamps
    if (instances.delete(instance)) this.#words.add({ to: instance, kind: 'wake', key })
    if (instances.size === 0) return
    const isSmall = filled !== undefined && filled.contents.payload.length <= MOST_HANDED_OVER
    const entry = isSmall ? encrypted(writeEntries([filled], variant), key) : undefined
    for (const to of instances) this.#words.add({ to, kind: 'wake', key, entry })
  }

  receive({ kind, from, keys, entries }: Wait): void {
    const held = kind === 'wait' ? this.renewals.keys() : undefined
    for (const [index, key] of keys.entries()) {
      if (held === undefined) this.#wake(key, entries?.[index])
      else if (held.has(key)) this.#waiting.set(key, (this.#waiting.get(key) ?? new Set<string>()).add(from))
      else this.#words.add({ to: from, kind: 'wake', key })
    }
  }

  #forget(key: string, awaited: Awaited): void {
    if (this.#awaited.get(key) === awaited && awaited.sleepers.size === 0) this.#awaited.delete(key)
  }

  #wake(key: string, text?: string): void {
    const awaited = this.#awaited.get(key)
    if (awaited === undefined) return
    this.#awaited.delete(key)
    // A late word may bring the entry of an earlier lease, which a write has ended since. This token does not open that.
    const entry = text ? decrypt(text, key, awaited.holder) : undefined
    for (const wake of awaited.sleepers) wake(entry)
  }

  #send(words: Word[]): Promise<unknown> {
    const groups = new Map<string, [Word, ...Word[]]>()
    for (const word of words) {
      const group = groups.get(word.kind + word.to)
      if (group === undefined) groups.set(word.kind + word.to, [word])
      else group.push(word)
    }
    return Promise.all(Array.from(groups.values(), (group) => this.#tell(group)))
  }

  /** The words are of one kind, and for one instance. */
  async #tell(words: [Word, ...Word[]]): Promise<void> {
    const { home, instance } = this.stamps
    const [{ to, kind }] = words
    const message = { kind, from: instance, keys: words.map(({ key }) => key) }
    // An earlier load of this instance may hold the lease.
    if (to === instance) return this.receive(message)
    const args = [home.keyspace.channelOf(to), encodeMessage(message)]
    const filled = words.flatMap(({ key, entry }) => (entry === undefined ? [] : [{ key, id: entry.id }]))
    const entries = words.map(({ entry }) => entry?.text ?? '')
    const telling =
      filled.length === 0
        ? home.run<[number]>(tellScript, [], args)
        : home.run<[number]>(
            wakeScript,
            filled.map(({ key }) => key),
            [...args, encodeMessage({ ...message, entries }), ...filled.map(({ id }) => id)],
          )
    const isTold = await telling.then(
      ({ rest: [listeners] }) => listeners > 0,
      () => false,
    )
    if (!isTold && kind === 'wait') for (const key of message.keys) this.#wake(key)
  }
}
