import { Batcher } from '../redis/batcher.js'
import type { Connection } from '../redis/connection.js'
import type { Clock } from '../time/clock.js'
import { isForeign, judge } from './judge.js'
import { recordKey } from './keyspace.js'
import type { Link } from './link.js'
import { type Entry, findEntry } from './record.js'
import { AWAY, JUNK, MISSING, type Probe, type Sighting } from './tier.js'
import type { View } from './view.js'

/** Reads the records under one prefix, in batches of plain `MGET`s, and judges what they hold. */
export class Reads {
  readonly #link: Link
  readonly #view: View
  readonly #clock: Clock
  readonly #keyOf: (probe: Probe) => string
  readonly #batcher: Batcher<Probe>
  /** Of recent records. It keeps the reply to a batch of large values small. */
  #typicalBytes = 0

  constructor(link: Link, view: View, prefix: string) {
    this.#link = link
    this.#view = view
    this.#clock = link.router.environment.clock
    this.#keyOf = (probe) => recordKey(prefix, probe.id)
    this.#batcher = new Batcher({ send: (probes) => this.#send(probes), weigh: () => this.#typicalBytes })
  }

  add(probe: Probe): void {
    this.#batcher.add(probe)
  }

  /** Judges a record that a request sent at `sentAt` has brought. The view must serve it. */
  sight(record: Buffer, connection: Connection, sentAt: number, now: number): Sighting {
    const view = this.#view
    let entry: Entry | undefined
    try {
      entry = findEntry(record, view.terms.variant)
    } catch (error) {
      this.reportJunk(error)
      return JUNK
    }
    if (entry === undefined) return MISSING
    const { identity, offset } = connection
    const verdict = judge(entry, view, identity, now + offset, view.terms.refreshAfter)
    if (verdict === 'invalid' && isForeign(entry, identity)) connection.doubted = true
    return { verdict, entry, offset, asOf: Math.min(sentAt, view.syncedAt), now }
  }

  reportJunk(cause: unknown): void {
    this.#link.reporter.error(`cache "${this.#view.terms.cache}": a record in Redis is unreadable`, cause)
  }

  #send(probes: Probe[]): Promise<unknown> {
    const { starting, router } = this.#link
    if (starting.closed !== undefined) return starting.closed.then(() => this.#send(probes))
    const view = this.#view
    // Nothing can be judged before the first sync, and what that clears must not take these reads with it.
    if (view.recordedAt === Number.POSITIVE_INFINITY) {
      return view.sync().then(
        () => this.#send(probes),
        () => away(probes),
      )
    }
    const sentAt = this.#clock.now()
    view.prepare(sentAt)
    for (const probe of probes) probe.startedAt = sentAt
    return router.scatter(
      probes,
      this.#keyOf,
      async (connection, group, keys) => {
        const records = await connection.callBinary<(Buffer | null)[]>('mget', keys)
        if (!view.serves(this.#clock.now(), sentAt)) await view.catchUp(sentAt)
        this.#answer(group, records, connection, sentAt)
      },
      away,
    )
  }

  #answer(probes: Probe[], records: (Buffer | null)[], connection: Connection, sentAt: number): void {
    const now = this.#clock.now()
    let bytes = 0
    for (let i = 0; i < probes.length; i++) {
      const record = records[i]
      bytes += record?.length ?? 0
      ;(probes[i] as Probe).answer(record ? this.sight(record, connection, sentAt, now) : MISSING)
    }
    this.#typicalBytes = Math.max(bytes / probes.length, this.#typicalBytes / 2)
  }
}

function away(probes: Probe[]): void {
  for (const probe of probes) probe.answer(AWAY)
}
