import { type Acknowledgements, encodeMessage } from '@tiercel/invalidation/internal'
import { Batcher } from '../../client/batcher.js'
import { type Argument, RedisReplyError } from '../../client/connection.js'
import { withScope } from '../../keys/address.js'
import { tagsOfKeys, unrecordedTag } from '../../keys/tags.js'
import { pause } from '../../runtime/timers.js'
import { Lease, type Stamp } from '../lease.js'
import { addressingsOf, isStricter, type SharedSettings, strictest } from '../settings.js'
import { type Change, type ChangeResult, MARKER_MS, type Offer, Operation, REPEATED } from '../store.js'
import type { RedisAccess } from './access.js'
import type { CacheSync } from './cache-sync.js'
import {
  type ChangeItem,
  changeArguments,
  failItems,
  isUnfailed,
  noteOutcomes,
  type Outcomes,
  operationsOf,
  UNDER_MARKER,
} from './change-item.js'
import { changeApart, logApart } from './changes-apart.js'
import type { HomeReply } from './home.js'
import { recordKey } from './keyspace.js'
import { asResent, batchOf, type LoggedChange } from './logged-change.js'
import { Offers } from './offers.js'
import { awaitReaders, type Register } from './register.js'
import type { Resender } from './roll/change-log.js'
import { broadcastScript, Changed } from './scripts/change.js'
import { Errand } from './scripts/roll.js'

type Broadcast = [
  results: Outcomes,
  settings: string[],
  register: Register | null,
  sequence: number,
  isFollowed: 0 | 1,
]

/** One batch's broadcast. */
interface Sending {
  readonly items: ChangeItem[]
  readonly settings: SharedSettings
  readonly errand: Errand
  /** Whether the records have been changed already. */
  readonly isApart: boolean
  readonly acks: Acknowledgements | undefined
  readonly isRepeat: boolean
}

const MIGRATION_MS = 2000
const REPEAT_AFTER = 50

/** A notice with a token says that its marker still stands. */
const MARKING: readonly string[] = [Operation.mark, Operation.notify]

/** One cache's writes to Redis: admit to the filter, change the record, remove its copies, and only then broadcast. */
export class Changes implements Resender<LoggedChange> {
  settings: SharedSettings
  /** Whether a reader with another addressing has been met. */
  hasDisagreed = false
  /** Whether entries have been built from this cache's, as far as the latest reply knew. */
  #isFollowed = false
  /** The cache's settings in Redis, and the addressings of its readers by those. */
  #recorded = ''
  #readers: string[] = []
  readonly #prefix: string
  readonly #offers: Offers
  readonly #batcher = this.#batcherFor(Errand.change)
  /** Ordinary changes wait for the roll call that these are needed for. */
  #resends: Batcher<ChangeItem> | undefined

  constructor(
    private readonly redis: RedisAccess,
    private readonly sync: CacheSync,
  ) {
    this.settings = sync.options.settings
    this.#offers = new Offers(redis, sync)
    this.#prefix = redis.keyspace.records(sync.options.cache)
  }

  async offer(change: Change, offer: Offer): Promise<ChangeResult> {
    if (!this.#offers.begin(offer, this.settings.strong > 0)) return this.apply(change)
    try {
      return await this.apply(change, this.#batcher, offer)
    } catch (error) {
      await this.#offers.lapsed()
      throw error
    } finally {
      this.#offers.end(offer)
    }
  }

  apply(change: Change, batcher: Batcher<ChangeItem> = this.#batcher, offer?: Offer): Promise<ChangeResult> {
    return new Promise((resolve, reject) => {
      batcher.add({
        change,
        offer,
        resolve,
        reject,
        result: Changed.done,
        connection: undefined,
        name: 0,
        failure: undefined,
        wasUnseen: false,
      })
    })
  }

  async resend(changes: LoggedChange[]): Promise<void> {
    this.#resends ??= this.#batcherFor(Errand.pass)
    await Promise.all(changes.map((change) => this.apply(asResent(change), this.#resends)))
  }

  #batcherFor(errand: Errand): Batcher<ChangeItem> {
    return new Batcher({
      // A batch that waits for acknowledgements makes room for the next.
      send: (items) => new Promise<void>((landed) => this.#send(items, errand, landed).then(landed)),
      weigh: ({ change }) => (typeof change.id === 'string' ? 4 * change.id.length : 0),
    })
  }

  async #send(all: ChangeItem[], errand: Errand, landed: () => void): Promise<void> {
    const { router, bus } = this.redis
    const isResend = errand === Errand.pass
    let items = all
    let patience = MIGRATION_MS
    try {
      const starting = isResend ? undefined : this.#start(items)
      if (starting !== undefined) await starting
      while (items.length > 0) {
        const { settings } = this
        const isApart = router.isSharded
        // The database may have turned out to be sharded since the offer was made.
        if (isApart) for (const item of items) item.offer = undefined
        if (settings.filter > 0) await this.#admit(items)
        const confirmed = isApart
          ? await changeApart(this.redis, this.sync.options.cache, items, settings, isResend)
          : undefined
        const logging = confirmed && logApart(this.redis, this, confirmed)
        const isRepeat = items !== all
        // What has failed is broadcast too: a node that is down must not keep old values in the fleet's memory.
        const broadcast = (acks?: Acknowledgements): Promise<Stamp> =>
          this.#broadcast({ items, settings, errand, isApart, acks, isRepeat }, landed)
        const isAwaited =
          settings.strong > 0 &&
          !isResend &&
          items.some(({ change }) => !UNDER_MARKER.includes(change.operation))
        const stamp = await (isAwaited ? bus.collect(broadcast) : broadcast())
        if (logging !== undefined) await logging
        // Their roll is moving to another slot or server, so they are made again, under the one that follows.
        const interrupted = patience > 0 ? items.filter(({ failure }) => failure?.isPassing) : []
        const done = items.filter((item) => !interrupted.includes(item) && isUnfailed(item))
        for (const item of interrupted) item.failure = undefined
        // Some other instance has declared more than we knew of: do it again, their way.
        const wasLax = isStricter(this.settings, settings)
        if (!wasLax) for (const item of done) this.#resolve(item, stamp, settings.strong > 0 && !isResend)
        items = wasLax ? [...done, ...interrupted] : interrupted
        if (interrupted.length > 0) await pause(REPEAT_AFTER)
        patience -= REPEAT_AFTER
      }
    } catch (error) {
      for (const item of items) item.reject(error)
    }
  }

  /** What the first changes must wait for. */
  #start(items: ChangeItem[]): Promise<void> | undefined {
    const { starting, connecting, activity } = this.redis
    const sync = this.sync
    activity.note()
    const gate = starting.closed ?? connecting.closed ?? this.#offers.lapsing
    if (gate !== undefined) return gate.then(() => this.#start(items))
    // What is stored under a lease must not be older than the record of our addressing.
    if (!sync.isSynced && items.some(({ change }) => change.token !== undefined))
      return sync.catchUp(Number.NEGATIVE_INFINITY)
    return sync.recordedAt === undefined ? sync.sync() : undefined
  }

  #admit(items: ChangeItem[]): Promise<void> {
    return this.sync.options
      .admit(items.map(({ change }) => change.id))
      .catch((error) => failItems(items, error))
  }

  async #broadcast(sending: Sending, landed: () => void): Promise<Stamp> {
    const { items, settings, errand, isApart, acks } = sending
    const { stamps } = this.redis
    const { gaps } = stamps
    const wasFollowed = this.#isFollowed
    const reply = await this.#publish(sending)
    const [results, recorded, register, , isFollowed] = reply.rest
    const name = reply.opening?.name ?? 0
    if (!isApart) noteOutcomes(items, results, reply.connection, name)
    this.#readRecorded(recorded)
    const reached = this.#addressingsOf(items)
    const other = this.#readers.find((each) => !reached.includes(each))
    if (other !== undefined) this.#disagreed(items, other)
    // The script has recorded the tags of ids that the readers do not use, or none. Nor does its message tell
    // those who judge entries by the bus, so this goes for an entry that is only now being built too.
    if (other !== undefined || (isFollowed === 1 && this.hasDisagreed))
      await stamps.invalidate([unrecordedTag(this.sync.options.cache)], {
        errand,
        isAwaited: acks !== undefined,
      })
    else if (isFollowed === 1 && !wasFollowed) {
      const again = (own?: Acknowledgements): Promise<Stamp> =>
        this.#broadcast({ ...sending, isApart: true, isRepeat: true, acks: own }, landed)
      this.#isFollowed = true
      await (acks === undefined ? again() : this.redis.bus.collect(again))
    } else if (acks !== undefined && register !== null) {
      landed()
      await awaitReaders(acks, register, { instance: stamps.instance, strong: settings.strong })
    }
    return { server: name, epoch: reply.epoch, tick: reply.tick, gaps }
  }

  /** Runs the script. `unfollows` has it end all entries that were built from this cache, with no key of a tag. */
  async #publish(sending: Sending, unfollows = false): Promise<HomeReply<Broadcast>> {
    const { items, settings, errand, isApart, acks } = sending
    const { stamps } = this.redis
    const { cache } = this.sync.options
    const addressing = this.#addressingsOf(items).join('|')
    const ids = items.map(({ change }) => change.id)
    const message = encodeMessage({
      kind: 'keys',
      from: stamps.instance,
      cache,
      keys: ids,
      addressing,
      ack: acks?.number,
      operations: sending.isRepeat ? REPEATED : operationsOf(items),
      ...stamps.home.dispatch,
    })
    // Readers with another addressing cannot see a marker, so they are held off for as long as one stands.
    const marks = items.some(({ change }) => change.token !== undefined && MARKING.includes(change.operation))
    const tags = this.#isFollowed && !unfollows ? tagsOfKeys(cache, ids) : []
    const keys = [this.sync.settingsKey]
    const args: Argument[] = [
      message,
      acks ? 1 : 0,
      addressing,
      Math.max(settings.doubleDelete, marks ? MARKER_MS : 0),
      marks ? stamps.sequences.last : '',
      unrecordedTag(cache),
      unfollows ? -1 : tags.length,
      ...this.#offers.arguments(isApart ? [] : items),
    ]
    if (!isApart) {
      for (const id of ids) keys.push(recordKey(this.#prefix, id))
      args.push(...changeArguments(items, settings))
    }
    keys.push(...this.redis.keyspace.tags(tags))
    args.push(...tags)
    try {
      const reply = await stamps.home.run<Broadcast>(
        broadcastScript,
        keys,
        args,
        errand,
        batchOf(this, items),
      )
      stamps.observe(reply)
      stamps.recent.addKeys(cache, ids, reply.tick)
      if (marks) stamps.sequences.observe(reply.rest[3])
      this.#isFollowed = reply.rest[4] === 1
      return reply
    } catch (error) {
      // While the home's slot migrates, a script may name only keys that exist.
      if (tags.length > 0 && error instanceof RedisReplyError && error.code === 'TRYAGAIN')
        return this.#publish(sending, true)
      throw error
    }
  }

  /** Every reply has them, and they seldom change. */
  #readRecorded(recorded: string[]): void {
    const text = recorded.join()
    if (text === this.#recorded) return
    this.#recorded = text
    this.#readers = addressingsOf(recorded)
    this.settings = strictest(this.sync.options.settings, recorded)
  }

  #addressingsOf(items: ChangeItem[]): string[] {
    const { addressing } = this.sync.options
    return items.every(({ change }) => change.isForBoth) ? [addressing, withScope(addressing)] : [addressing]
  }

  #disagreed(items: ChangeItem[], other: string): void {
    const { cache, addressing } = this.sync.options
    this.redis.reporter.error(
      `cache ${JSON.stringify(cache)}: instances disagree on scope, hashKeys or key, so each write clears the others' entries`,
      new Error(
        `this one has ${addressing}, and another ${other}; give them the same, as with one defineCache`,
      ),
    )
    this.hasDisagreed = true
    for (const item of items) if (UNDER_MARKER.includes(item.change.operation)) item.wasUnseen = true
  }

  #resolve(
    { change, result, connection, name, wasUnseen, resolve, reject }: ChangeItem,
    stamp: Stamp,
    isStrong: boolean,
  ): void {
    const { id, token } = change
    if ((result === Changed.markerLost || wasUnseen) && isStrong) {
      // Without its marker, strong readers may have kept what they loaded during the write.
      this.apply({ operation: Operation.invalidate, id }).then(resolve, reject)
    } else if (
      (result !== Changed.leased && result !== Changed.stored) ||
      connection === undefined ||
      token === undefined
    ) {
      resolve({ stamp })
    } else {
      const own = { ...stamp, server: name }
      const lease = new Lease(id, recordKey(this.#prefix, id), token, own, connection.offset)
      lease.isFilled = result === Changed.stored
      if (!lease.isFilled) this.redis.renewals.leases.add(lease)
      resolve({ stamp, lease })
    }
  }
}
