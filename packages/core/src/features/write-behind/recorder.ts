import { OverloadError, RedisUnavailableError } from '../../api/errors.js'
import { Batcher, type Pending } from '../../client/batcher.js'
import type { Script } from '../../client/script.js'
import type { KeyId } from '../../keys/key.js'
import { realClock } from '../../runtime/clock.js'
import { backoff, pause } from '../../runtime/timers.js'
import { PARTITIONS } from './format.js'
import type { Extras, Partition, Partitions, Ran } from './partitions.js'

export interface Backpressure {
  readonly maxPending: number
  /** How long a write may wait for room. */
  readonly timeout: number
  flushSoon(): void
}

export type Outcome = [kind: string, detail?: string]

export interface RecorderOptions<W> {
  /** It begins with RECORD. */
  readonly script: Script
  encode(partition: Partition, writes: W[]): Extras
  weigh(write: W): number
  readonly waitsForReplicas: boolean
  /** Whether its caller is about to be told of a change. */
  isChange(write: W, outcome: Outcome): boolean
}

interface Call<W> extends Pending<Outcome> {
  readonly write: W
}

const LATE: Outcome = ['late']

/** Records writes in their partitions, in batches, and waits while there is no room. */
export class Recorder<W extends { readonly id: KeyId }> {
  readonly #batchers = new Map<Partition, Batcher<Call<W>>>()

  constructor(
    private readonly partitions: Partitions,
    private readonly backpressure: Backpressure,
    private readonly options: RecorderOptions<W>,
  ) {
    const { uploads } = partitions.redis.router
    for (const partition of partitions.all) {
      const weigh = ({ write }: Call<W>): number => options.weigh(write)
      const send = (calls: Call<W>[]): Promise<void> =>
        uploads.run(
          calls.reduce((bytes, call) => bytes + weigh(call), 0),
          () => this.#send(partition, calls),
        )
      this.#batchers.set(partition, new Batcher({ send, weigh, mostBytes: () => uploads.piece }))
    }
  }

  async record(write: W): Promise<Outcome> {
    const { partitions, backpressure } = this
    const batcher = this.#batchers.get(partitions.of(write.id)) as Batcher<Call<W>>
    let firstRefusal: number | undefined
    for (let attempts = 0; ; attempts++) {
      const outcome = await new Promise<Outcome>((resolve, reject) => batcher.add({ write, resolve, reject }))
      if (outcome !== LATE && outcome[0] !== 'full') return outcome
      firstRefusal ??= realClock.now()
      if (realClock.now() - firstRefusal > backpressure.timeout) {
        const refusal = `${partitions.where}: the write was not taken, since`
        throw outcome === LATE
          ? new RedisUnavailableError(`${refusal} it never reached Redis within redisTimeout`)
          : new OverloadError(`${refusal} maxPending others await their flush`)
      }
      if (outcome === LATE) continue
      backpressure.flushSoon()
      await pause(backoff(attempts, 10, 200))
    }
  }

  async #send(partition: Partition, calls: Call<W>[]): Promise<void> {
    const { partitions, options } = this
    const { clock, timeout } = partitions.redis.router.environment
    const most = Math.min(Number.MAX_SAFE_INTEGER, Math.ceil(this.backpressure.maxPending / PARTITIONS))
    let sentAt = 0
    try {
      partitions.watch.announce(partitions.name)
      const ran = await partitions.run<[now: number, outcomes?: Outcome[]]>(
        partition,
        options.script,
        (connection, durability) => {
          partitions.checkEviction(durability)
          const { keys = [], args } = options.encode(
            partition,
            calls.map(({ write }) => write),
          )
          sentAt = clock.now()
          const deadline = Math.ceil(sentAt + connection.offset + timeout)
          return { keys, args: [deadline, most, ...args], ignoresReplicas: !options.waitsForReplicas }
        },
      )
      const [now, outcomes = []] = ran.rest
      if (outcomes.length === 0) ran.connection.observeTime(now, sentAt)
      this.#answer(calls, outcomes, ran)
    } catch (error) {
      for (const { reject } of calls) reject(error)
    }
  }

  /** The next batch does not wait for the replicas, so that one `WAIT` serves many. */
  #answer(calls: Call<W>[], outcomes: Outcome[], ran: Ran<unknown>): void {
    const { options } = this
    const waiting: [Call<W>, Outcome][] = []
    for (const [index, call] of calls.entries()) {
      const outcome = outcomes[index] ?? LATE
      if (options.waitsForReplicas && options.isChange(call.write, outcome)) waiting.push([call, outcome])
      else call.resolve(outcome)
    }
    if (!options.waitsForReplicas) ran.confirm()
    if (waiting.length === 0) return
    this.partitions.replicated(ran).then(
      () => {
        for (const [{ resolve }, outcome] of waiting) resolve(outcome)
      },
      (error: unknown) => {
        for (const [{ reject }] of waiting) reject(error)
      },
    )
  }
}
