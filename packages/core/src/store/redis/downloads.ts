import { Batcher, type Pending } from '../../client/batcher.js'
import type { Connection } from '../../client/connection.js'
import type { Router } from '../../client/router.js'
import { realClock } from '../../runtime/clock.js'
import { UNGUARDED } from '../record.js'
import { downloadScript, type Withheld } from './scripts/large.js'

type Reply = Buffer | Withheld | null

interface Piece extends Pending<{ reply: Reply; connection: Connection }> {
  readonly key: string
  readonly id: Buffer
  readonly start: number
  readonly length: number
}

/** An entry may be replaced more often than the link can carry it. */
const MOST_RESTARTS = 2
/** A transfer that takes this share of `redisTimeout` would have held up other requests, had it gone in one piece. */
const SLOW = 0.2
const REMEMBER_FOR = 60_000

/** Fetches one cache's large entries in pieces, between which other requests get their turn. */
export class Downloads {
  readonly #batcher: Batcher<Piece>
  #largeUntil = 0

  constructor(
    private readonly router: Router,
    private readonly variant: number,
  ) {
    this.#batcher = new Batcher({
      send: (pieces) => this.#send(pieces),
      weigh: ({ length }) => length,
      mostBytes: () => router.downloads.piece,
    })
  }

  /** Whether the cache has lately had values that are too large for the link to carry whole. */
  get areLarge(): boolean {
    return this.#largeUntil > 0 && realClock.now() < this.#largeUntil
  }

  expectLarge(): void {
    this.#largeUntil = realClock.now() + REMEMBER_FOR
  }

  /** Takes note of a transfer, in either direction, that has been going on since `began`. */
  observe(began: number): void {
    if (realClock.now() - began > SLOW * this.router.environment.timeout) this.expectLarge()
  }

  /** A record with the entry or its successor, or nothing if the key no longer has one. Rejects if Redis is away. */
  async fetch(key: string, entry: Withheld): Promise<{ record: Buffer; connection: Connection } | undefined> {
    const began = realClock.now()
    let [id, total] = entry
    let record = emptyRecord(total)
    for (let start = 0, restarts = 0; restarts <= MOST_RESTARTS; ) {
      const length = Math.min(total - start, this.router.downloads.piece)
      const { reply, connection } = await this.#ask({ key, id, start, length })
      this.observe(began)
      if (reply === null) return undefined
      if (Array.isArray(reply)) {
        ;[id, total] = reply
        record = emptyRecord(total)
        start = 0
        restarts++
        continue
      }
      reply.copy(record, UNGUARDED.length + start)
      start += length
      if (start === total) return { record, connection }
    }
    throw new Error('the entry is replaced faster than it can be read')
  }

  #ask(piece: Omit<Piece, 'resolve' | 'reject'>): Promise<{ reply: Reply; connection: Connection }> {
    return new Promise((resolve, reject) => this.#batcher.add({ ...piece, resolve, reject }))
  }

  #send(pieces: Piece[]): Promise<unknown> {
    const { router } = this
    const bytes = pieces.reduce((sum, { length }) => sum + length, 0)
    return router.downloads.run(bytes, () =>
      router.scatter(
        pieces,
        ({ key }) => key,
        async (connection, group, keys) => {
          const args = [this.variant, ...group.flatMap(({ id, start, length }) => [id, start, length])]
          const replies = await connection.run<Reply[]>(downloadScript, keys, args, null)
          for (const [index, { resolve }] of group.entries())
            resolve({ reply: replies[index] as Reply, connection })
        },
        (group, error) => {
          for (const { reject } of group) reject(error)
        },
      ),
    )
  }
}

function emptyRecord(entryLength: number): Buffer {
  return Buffer.concat([UNGUARDED], UNGUARDED.length + entryLength)
}
