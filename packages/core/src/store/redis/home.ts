import type { Dispatch, Position, Serial } from '@tiercel/invalidation/internal'
import { RedisUnavailableError } from '../../api/errors.js'
import type { Argument, Connection } from '../../client/connection.js'
import type { Router } from '../../client/router.js'
import type { Script } from '../../client/script.js'
import { realClock } from '../../runtime/clock.js'
import { INSTANCE_NAME } from '../../runtime/instance-name.js'
import type { Arrival } from '../store.js'
import type { Keyspace } from './keyspace.js'
import type { Batch } from './roll/change-log.js'
import type { Opening } from './roll/roll.js'
import type { Rolls } from './roll/rolls.js'
import { HOME_KEYS, SERIAL_KEY } from './scripts/home.js'
import { type Attendance, Errand } from './scripts/roll.js'
import { type ArrivalReply, arriveHomeScript } from './scripts/roll-call.js'

/** Where the namespace's invalidations stand. */
export interface Ticks extends Position {
  /** That of the latest invalidation of tags, rather than of keys. */
  readonly tagTick: number
  /** On the home's clock, a time by which the marker of every tag has lapsed. */
  readonly markedUntil: number
}

export interface HomeReply<Rest> extends Ticks {
  readonly rest: Rest
  readonly connection: Connection
  /** That of the home's roll, unless the script passed it by. */
  readonly opening: Opening | undefined
}

type Raw<Rest extends unknown[]> =
  | [
      epoch: string,
      tick: number,
      tagTick: number,
      markedUntil: number,
      series: string,
      count: number,
      serialLosses: number,
      attendance: Attendance,
      ...rest: Rest,
    ]
  | null

const EPOCHS = 1e14
const MOST_ATTEMPTS = 3

/** The slot that holds a namespace's bookkeeping and channels, so that one server puts them all in order. */
export class HomeSlot {
  /** The time of the home's server less ours. */
  offset = 0
  /** On our clock, when that was last checked. */
  offsetAt = Number.NEGATIVE_INFINITY
  /** The latest that the bus or a reply has shown. A server that shows an earlier one lacks invalidations. */
  serial: Serial = { series: 0, count: 0 }
  /** In real time, the latest broadcast from the server on which the roll was last attended. */
  raisedAt = Number.NEGATIVE_INFINITY
  /** In real time, the latest sign of an instance that does not number its broadcasts. */
  unnumberedAt = Number.NEGATIVE_INFINITY
  /** The same, where it cannot have been an eviction. */
  sharedAt = Number.NEGATIVE_INFINITY
  readonly serialKey: string
  readonly #keys: string[]
  readonly #publish: string
  #attendedSeries = 0

  constructor(
    readonly router: Router,
    readonly keyspace: Keyspace,
    private readonly rolls: Rolls,
  ) {
    this.#keys = HOME_KEYS.map((kind) => keyspace.home(kind))
    this.serialKey = keyspace.home(SERIAL_KEY)
    this.#publish = router.isCluster ? 'SPUBLISH' : 'PUBLISH'
  }

  /** For a message that is sent now. */
  get dispatch(): Dispatch {
    return {
      sender: INSTANCE_NAME,
      at: Math.round(10 * (this.router.environment.clock.now() + this.offset)) / 10,
    }
  }

  /** For a message that has just come. Each end reads the home's clock, to within a millisecond and half a round trip. */
  arrivalOf({ sender = '', at }: Dispatch): Arrival {
    const now = this.router.environment.clock.now()
    const tookMs = at === undefined ? 0 : Math.max(0, now + this.offset - at)
    return { sender, sentAt: now - tookMs, tookMs }
  }

  observe(serial: Serial | undefined): void {
    if (serial === undefined) this.unnumberedAt = realClock.now()
    else if (serial.series !== this.serial.series) {
      this.serial = serial
      this.raisedAt = Number.NEGATIVE_INFINITY
    } else if (serial.count > this.serial.count) {
      this.serial = serial
      if (serial.series === this.#attendedSeries) this.raisedAt = realClock.now()
    }
  }

  /** Runs a script that begins with HOME. A change's `batch` is logged, to be re-sent if a failover loses it. */
  async run<Rest extends unknown[] = []>(
    script: Script,
    keys: string[],
    args: Argument[],
    errand: Errand = Errand.read,
    batch?: Batch,
  ): Promise<HomeReply<Rest>> {
    const { home, joins } = this.rolls
    const { roll } = home
    for (let attempt = 0; attempt < MOST_ATTEMPTS; attempt++) {
      if (roll.isArriving && errand !== Errand.pass) await this.rolls.openHome()
      let opening: Opening | undefined
      let connection!: Connection
      const reply = await this.router.send(this.keyspace.events, (to) => {
        const { series, count } = this.serial
        connection = to
        opening = roll.opening
        const all = [...this.#busArguments(), series, count, ...roll.arguments(errand, to), ...args]
        return to.run<Raw<Rest>>(script, [...this.#keys, ...keys], all)
      })
      if (reply === null) {
        if (opening === roll.opening && !roll.isArriving) home.arrive()
        continue
      }
      const [epoch, tick, tagTick, markedUntil, series, count, serialLosses, attendance, ...rest] = reply
      if (errand !== Errand.pass && !roll.attended(opening, attendance, batch)) continue
      this.#takeOffset(connection)
      if (errand !== Errand.pass) this.#attendedSeries = Number(series)
      this.observe({ series: Number(series), count })
      if (serialLosses > 0) this.observe(undefined)
      if (serialLosses > 1) this.sharedAt = realClock.now()
      const joining = errand === Errand.change && joins.waitFor(roll)
      if (joining) await joining
      return { epoch: Number(epoch), tick, tagTick, markedUntil, rest, connection, opening }
    }
    throw new RedisUnavailableError('Redis keeps changing servers')
  }

  arrive(connection: Connection, arrival: string): Promise<ArrivalReply> {
    // A heartbeat may be heard, and the instance be ready, before any script has replied.
    this.#takeOffset(connection)
    return connection.run(arriveHomeScript, this.#keys, [...this.#busArguments(), arrival])
  }

  #takeOffset({ offset, offsetAt }: Connection): void {
    this.offset = offset
    this.offsetAt = offsetAt
  }

  #busArguments(): Argument[] {
    return [this.#publish, this.keyspace.events, 1 + Math.floor(Math.random() * EPOCHS)]
  }
}
