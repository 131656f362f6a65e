import { type Bus, encodeMessage, type Position } from '@tiercel/invalidation/internal'
import { realClock } from '../../runtime/clock.js'
import type { Stamp } from '../lease.js'
import { Operation, type TagMarker, UNHEARD } from '../store.js'
import { HeardTags } from './heard-tags.js'
import type { HomeSlot, Ticks } from './home.js'
import type { Modes } from './modes.js'
import { awaitReaders, type Register } from './register.js'
import type { Resender } from './roll/change-log.js'
import { SETTING_MS } from './scripts/home.js'
import { Errand } from './scripts/roll.js'
import { invalidateTagsScript, newEpochScript, TAGS_PER_COMMAND } from './scripts/tags.js'
import { Sequences } from './sequences.js'
import { TagReader } from './tag-reader.js'

interface Sending {
  readonly marker?: TagMarker | undefined
  readonly errand?: Errand
  /** Whether to wait until strong readers have dropped the entries. */
  readonly isAwaited?: boolean
}

/** Stands for a new epoch in the log of changes. No stored tag is empty. */
const EVERYTHING = ''

/** What this instance knows of the namespace's epoch and tags: the invalidations that name no key. */
export class Stamps implements Ticks, Resender<string> {
  epoch = 0
  tick = 0
  tagTick = 0
  markedUntil = 0
  /** Counts the times at which all that was known had to be forgotten. */
  gaps = 0
  /** When the latest heartbeat that came back was sent. */
  heardAt = Number.NEGATIVE_INFINITY
  /** That of the latest message. Replies may have told us of later ticks, without saying what they invalidated. */
  heard = UNHEARD
  /** The longest `maxStaleness` of this instance's strong caches. */
  strongFor = 0
  readonly sequences = new Sequences()
  /** That of the fleet, as a reply last showed it. It outlasts a Redis that has restarted empty. */
  #fleetStrong = { longest: 0, until: 0 }
  readonly tags: TagReader
  readonly recent = new HeardTags(this)

  constructor(
    readonly home: HomeSlot,
    readonly instance: string,
    readonly modes: Modes,
    private readonly collect: Bus['collect'],
    private readonly forgotten: () => void,
  ) {
    this.tags = new TagReader(home, (ticks) => this.observe(ticks))
  }

  get strong(): number {
    const { longest, until } = this.#fleetStrong
    return Math.max(this.strongFor, realClock.now() < until ? longest : 0)
  }

  get heardTick(): number {
    return this.heard.epoch === this.epoch ? this.heard.tick : 0
  }

  observe({ epoch, tick, tagTick, markedUntil }: Ticks): void {
    this.markedUntil = Math.max(this.markedUntil, markedUntil)
    if (epoch === this.epoch) {
      this.tick = Math.max(this.tick, tick)
      this.tagTick = Math.max(this.tagTick, tagTick)
      return
    }
    // Should this be a late word of an older epoch, each cache's next sync corrects it before it is used.
    this.epoch = epoch
    this.tick = Math.max(tick, this.heardTick)
    this.tagTick = tagTick
    this.forget()
  }

  hear(position: Position): void {
    this.heard = position
    this.tick = Math.max(this.tick, this.heardTick)
  }

  forget(): void {
    this.gaps++
    this.recent.forget()
    this.forgotten()
  }

  isCurrent({ epoch, tick, gaps }: Stamp): boolean {
    return epoch === this.epoch && tick >= this.tagTick && gaps === this.gaps
  }

  /** Resolves to the position that the last of the tags was given. */
  async invalidate(
    tags: readonly string[],
    { marker, errand = Errand.change, isAwaited = errand !== Errand.pass }: Sending = {},
  ): Promise<Position> {
    const isMarked = marker?.operation === Operation.mark || undefined
    let position: Position = this
    for (let start = 0; start < tags.length; start += TAGS_PER_COMMAND) {
      const some = tags.slice(start, start + TAGS_PER_COMMAND)
      position = await this.collect(async (acks) => {
        const ack = isAwaited ? acks.number : undefined
        const message = encodeMessage({
          kind: 'tags',
          from: this.instance,
          tags: some,
          isMarked,
          ack,
          ...this.home.dispatch,
        })
        const args = [message, marker?.operation ?? '', marker?.token ?? '', ...some]
        const batch = { sender: this, changes: some, bytes: 2 * message.length }
        const reply = await this.home.run<[Register]>(
          invalidateTagsScript,
          this.home.keyspace.tags(some),
          args,
          errand,
          batch,
        )
        this.observe(reply)
        this.recent.add(some, reply.tick)
        const [register] = reply.rest
        if (register[1] > 0) this.#fleetStrong = { longest: register[1], until: realClock.now() + SETTING_MS }
        if (ack !== undefined) await awaitReaders(acks, register, this)
        return reply
      })
    }
    return position
  }

  async newEpoch(errand: Errand = Errand.change): Promise<void> {
    const batch = { sender: this, changes: [EVERYTHING], bytes: 0 }
    this.observe(await this.home.run(newEpochScript, [], [], errand, batch))
  }

  async resend(tags: string[]): Promise<void> {
    await (tags.includes(EVERYTHING)
      ? this.newEpoch(Errand.pass)
      : this.invalidate(tags, { errand: Errand.pass }))
  }
}
