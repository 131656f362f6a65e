import type { Clock } from '../../api/instance.js'
import { Batcher } from '../../client/batcher.js'
import type { Connection } from '../../client/connection.js'
import { HeldUpError } from '../../client/held-up.js'
import type { KeyId } from '../../keys/key.js'
import { findEntry, type StoredEntry } from '../record.js'
import { AWAY, JUNK, MISSING, type ReadRequest, type ReadResult, UNSETTLED } from '../store.js'
import type { RedisAccess } from './access.js'
import type { CacheSync } from './cache-sync.js'
import { Downloads } from './downloads.js'
import { checkOpening, type Fetched, Fetcher, type Method } from './fetcher.js'
import { judge } from './judge.js'
import { recordKey } from './keyspace.js'
import type { Opening } from './roll/roll.js'
import type { Withheld } from './scripts/large.js'

/**
 * Reads the records under one prefix, in batches of plain `MGET`s, and judges what they hold. An `MGET` cannot limit
 * its reply, so where values have proved too large for the link, a survey takes its place and leaves those out.
 */
export class Reads {
  readonly downloads: Downloads
  readonly #fetcher: Fetcher
  readonly #clock: Clock
  readonly #keyOf: (request: ReadRequest) => string
  readonly #batcher: Batcher<ReadRequest>
  /** Of recent records. It keeps the reply to a batch of large values small. */
  #typicalBytes = 0

  constructor(
    private readonly redis: RedisAccess,
    private readonly sync: CacheSync,
    prefix: string,
    /** What the entries are stamped with, given the name of their roll. */
    private readonly stampOf?: (id: KeyId, name: number) => number,
  ) {
    this.#clock = redis.router.environment.clock
    this.downloads = new Downloads(redis.router, sync.options.variant)
    this.#fetcher = new Fetcher(redis, sync.options)
    this.#keyOf = (request) => recordKey(prefix, request.id)
    this.#batcher = new Batcher({ send: (requests) => this.#send(requests), weigh: () => this.#typicalBytes })
  }

  add(request: ReadRequest): void {
    this.#batcher.add(request)
  }

  /** Judges a record that a request sent at `sentAt` has brought. The cache must be in sync for it. */
  judgeRecord(record: Buffer, { offset }: Connection, name: number, sentAt: number, now: number): ReadResult {
    const sync = this.sync
    let entry: StoredEntry | undefined
    try {
      entry = findEntry(record, sync.options.variant)
    } catch (error) {
      this.reportJunk(error)
      return JUNK
    }
    if (entry === undefined) return UNSETTLED
    const status = judge(entry, sync, name, now + offset, sync.options.refreshAfterWrite)
    return { status, entry, offset, asOf: sync.asOf(now, sentAt), now }
  }

  /** Fetches and judges an entry that was left out of the reply to a request sent at `sentAt`, under `opening`. */
  async download(
    key: string,
    entry: Withheld,
    opening: Opening,
    sentAt: number,
    name = opening.name,
  ): Promise<ReadResult> {
    try {
      const found = await this.downloads.fetch(key, entry)
      if (found === undefined) return UNSETTLED
      if (!this.sync.serves(this.#clock.now(), sentAt)) await this.sync.catchUp(sentAt)
      if ((await this.redis.rolls.open(found.connection)) !== opening) return UNSETTLED
      return this.judgeRecord(found.record, found.connection, name, sentAt, this.#clock.now())
    } catch {
      return AWAY
    }
  }

  reportJunk(cause: unknown): void {
    this.redis.reporter.error(`cache "${this.sync.options.cache}": a record in Redis is unreadable`, cause)
  }

  #send(requests: ReadRequest[]): Promise<unknown> {
    const { starting, router, rolls, activity } = this.redis
    activity.note()
    if (starting.closed !== undefined) return starting.closed.then(() => this.#send(requests))
    const sync = this.sync
    // Nothing can be judged before the first sync, and what that clears must not take these reads with it.
    if (!sync.isReader) {
      return sync.catchUp(this.#clock.now()).then(
        () => this.#send(requests),
        () => away(requests),
      )
    }
    const sentAt = this.#clock.now()
    sync.prepare(sentAt)
    for (const request of requests) request.sent?.(sentAt)
    let method: Method = this.downloads.areLarge ? 'survey' : this.#fetcher.method
    let wasHeldUp = false
    return router.scatter(
      requests,
      this.#keyOf,
      async (connection, group, keys) => {
        const opening = rolls.openingOn(connection) ?? (await rolls.open(connection))
        let records: Fetched[] | undefined
        try {
          records = await this.#fetcher.fetch(connection, keys, method)
        } catch (error) {
          wasHeldUp ||= error instanceof HeldUpError
          if (wasHeldUp) method = 'survey'
          throw error
        }
        if (records === undefined) return void (await this.#send(group))
        if (wasHeldUp && records.some(Array.isArray)) this.downloads.expectLarge()
        if (!sync.serves(this.#clock.now(), sentAt)) await sync.catchUp(sentAt)
        checkOpening(this.redis, connection, opening)
        this.#answer(group, records, connection, opening, sentAt)
      },
      away,
    )
  }

  #answer(
    requests: ReadRequest[],
    records: Fetched[],
    connection: Connection,
    opening: Opening,
    sentAt: number,
  ): void {
    const now = this.#clock.now()
    let bytes = 0
    connection.observeRoundTrip(now - sentAt)
    for (let i = 0; i < requests.length; i++) {
      const record = records[i]
      const request = requests[i] as ReadRequest
      if (!record) request.answer(MISSING)
      else if (Array.isArray(record)) this.#answerLater(request, record, opening, sentAt)
      else {
        bytes += record.length
        request.answer(
          this.judgeRecord(
            record,
            connection,
            this.stampOf?.(request.id, opening.name) ?? opening.name,
            sentAt,
            now,
          ),
        )
      }
    }
    this.#typicalBytes = Math.max(bytes / requests.length, this.#typicalBytes / 2)
  }

  #answerLater(request: ReadRequest, entry: Withheld, opening: Opening, sentAt: number): void {
    void this.download(
      this.#keyOf(request),
      entry,
      opening,
      sentAt,
      this.stampOf?.(request.id, opening.name),
    ).then((result) => request.answer(result))
  }
}

function away(requests: ReadRequest[]): void {
  for (const request of requests) request.answer(AWAY)
}
