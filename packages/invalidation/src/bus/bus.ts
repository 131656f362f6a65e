import { Redial } from '../runtime/redial.js'
import { type Cancel, every } from '../runtime/timers.js'
import { Acknowledgements } from './acknowledgements.js'
import { Heartbeats } from './heartbeat.js'
import {
  decodeMessage,
  encodeMessage,
  type Invalidation,
  keysPrefix,
  type Notice,
  type Position,
  type Question,
  readSerial,
  type Serial,
  type Wait,
} from './message.js'
import { Numbering } from './numbering.js'

export interface Subscription {
  close(): void
}

export interface SubscriptionListener {
  message(text: string): void
  /** Bytes have arrived, which may be part of a long message. */
  progress(): void
  lost(cause: Error): void
}

/** How the bus reaches Redis. Everything must pass through one server, which orders it. */
export interface Transport {
  /** Listens to the fleet's channels and this instance's own. Resolves on the reply to `SUBSCRIBE`. */
  subscribe(listener: SubscriptionListener, signal: AbortSignal): Promise<Subscription>
  /** Publishes on this instance's own channel, and fails unless the server is a writable primary. */
  beat(text: string): Promise<void>
  /** Publishes on another instance's own channel, or without one on the channel for notices. */
  tell(instance: string | undefined, text: string): Promise<void>
}

export interface BusOptions {
  readonly instance: string
  readonly transport: Transport
  readonly clock: { now(): number }
  /** How long a subscriber may stay silent before it is replaced. */
  patience(): number
  /** Whether heartbeats are needed at present. */
  isNeeded(): boolean
  /** Applies a message, and says whether a request for acknowledgement concerns us. Our own come too, except of keys. */
  receive(message: Invalidation): boolean
  noticed(notice: Notice): void
  asked(message: Question): void
  waited(message: Wait): void
  /** The serial and position of each message, which it lacks if an earlier release published it. */
  numbered(serial: (Serial & Position) | undefined): void
  /** The server has repeated a number of this series. */
  wentBack(series: number): void
  /** A subscription has replaced another, and it is now known whether anything was missed in between. */
  resumed(hasMissed: boolean): void
  /** Messages may have been missed, so nothing learned before now can be trusted. */
  gap(cause?: Error): void
  /** Everything published before `sentAt` has been received. */
  heard(sentAt: number): void
  /** `isSlow` if an attempt to subscribe is still running. */
  failed(cause: Error, isSlow: boolean): void
}

const SLOWEST_BEAT = 250
const FASTEST_BEAT = 5
const BEATS_PER_STALENESS = 4

/** One instance's subscription to the fleet's invalidations, and its proof that it misses none. */
export class Bus {
  readonly #options: BusOptions
  /** How our own invalidations of keys begin, which spares us reading them. */
  readonly #echo: string
  readonly #redial: Redial<Subscription>
  readonly #awaited = new Map<number, Acknowledgements>()
  readonly #numbering = new Numbering()
  #subscriptions = 0
  #current: { subscription: Subscription; beats: Heartbeats } | undefined
  #interval = SLOWEST_BEAT
  #stopBeating: Cancel
  #count = 0

  constructor(options: BusOptions) {
    this.#options = options
    this.#echo = keysPrefix(options.instance)
    this.#redial = new Redial({
      dial: (signal) => this.#subscribe(signal),
      connected: (subscription) => {
        this.#current = { subscription, beats: new Heartbeats() }
        this.#subscriptions++
        this.#numbering.isNew = true
        this.beat()
      },
      failed: options.failed,
    })
    this.#stopBeating = every(this.#interval, () => this.#pulse())
  }

  start(): void {
    this.#redial.start()
  }

  /** Beats often enough to keep entries with this `maxStaleness` trusted. */
  keepFresh(maxStaleness: number): void {
    const interval = Math.max(FASTEST_BEAT, maxStaleness / BEATS_PER_STALENESS)
    if (interval >= this.#interval) return
    this.#interval = interval
    this.#stopBeating()
    this.#stopBeating = every(interval, () => this.#pulse())
  }

  beat(): void {
    if (this.#current === undefined) return
    const { beats } = this.#current
    const { instance, transport, clock } = this.#options
    const number = ++this.#count
    beats.sent(number, clock.now())
    transport.beat(encodeMessage({ kind: 'beat', from: instance, number })).then(
      () => beats.published(number),
      () => beats.failed(number),
    )
  }

  notify(notice: Notice): Promise<void> {
    const { instance, transport } = this.#options
    return transport.tell(undefined, encodeMessage({ ...notice, from: instance }))
  }

  /** Collects the acknowledgements of the message that `publish` sends, while it runs. */
  async collect<T>(publish: (acknowledgements: Acknowledgements) => Promise<T>): Promise<T> {
    const acknowledgements = new Acknowledgements(++this.#count)
    this.#awaited.set(acknowledgements.number, acknowledgements)
    try {
      return await publish(acknowledgements)
    } finally {
      this.#awaited.delete(acknowledgements.number)
    }
  }

  /** Subscribes anew, to a server that may be another one. That is no failure, unless it fails. */
  restart(): void {
    this.#unsubscribe()
    this.#subscriptions = 0
    this.#redial.stop()
    this.#redial.start()
  }

  #resubscribe(cause: Error): void {
    if (this.#current === undefined) return
    this.#unsubscribe()
    this.#redial.retry()
    this.#options.failed(cause, false)
  }

  close(): void {
    this.#stopBeating()
    this.#redial.stop()
    this.#unsubscribe()
  }

  #unsubscribe(): void {
    const current = this.#current
    this.#current = undefined
    current?.subscription.close()
  }

  async #subscribe(signal: AbortSignal): Promise<Subscription> {
    let subscription: Subscription | undefined
    const isCurrent = (): boolean =>
      subscription !== undefined && subscription === this.#current?.subscription
    const listener: SubscriptionListener = {
      message: (text) => {
        if (isCurrent()) this.#receive(text)
      },
      progress: () => {
        if (isCurrent()) this.#current?.beats.noticeTraffic()
      },
      lost: (cause) => {
        if (isCurrent()) this.#resubscribe(cause)
      },
    }
    subscription = await this.#options.transport.subscribe(listener, signal)
    return subscription
  }

  #pulse(): void {
    const patience = Math.max(2, Math.ceil(this.#options.patience() / this.#interval))
    if (this.#current?.beats.isSilent(patience)) this.#resubscribe(new Error('heartbeats do not come back'))
    else if (this.#options.isNeeded()) this.beat()
  }

  #receive(text: string): void {
    const { instance, transport } = this.#options
    const [serial, start] = readSerial(text)
    // Our own invalidations were applied when they were confirmed; a late echo must undo nothing.
    if (text.startsWith(this.#echo, start)) {
      this.#follow(serial, true)
      return
    }
    const message = decodeMessage(text)
    this.#follow(serial, message?.kind === 'keys' || message?.kind === 'tags' || message?.kind === 'epoch')
    switch (message?.kind) {
      case undefined:
        this.#options.gap(new Error('a message on the invalidation channel could not be understood'))
        return
      case 'beat':
        if (message.from === instance) this.#hear(message.number)
        return
      case 'ack':
        this.#awaited.get(message.number)?.receive(message.from)
        return
      case 'wait':
      case 'wake':
        this.#options.waited(message)
        return
      case 'question':
      case 'answer':
        this.#options.asked(message)
        return
      case 'mode':
      case 'join':
      case 'call':
      case 'pending':
      case 'flush':
        if (message.from !== instance || message.kind !== 'pending') this.#options.noticed(message)
        return
      case 'keys':
      case 'tags':
      case 'epoch': {
        if (!this.#options.receive(message)) return
        if (message.kind === 'epoch' || message.ack === undefined) return
        const ack = encodeMessage({ kind: 'ack', from: instance, number: message.ack })
        // Without it the writer waits for our registration to end, which is as safe.
        transport.tell(message.from, ack).catch(() => {})
      }
    }
  }

  #follow(serial: (Serial & Position) | undefined, isCounted: boolean): void {
    this.#options.numbered(serial)
    if (serial === undefined) return
    if (this.#numbering.hasGoneBack(serial, isCounted)) this.#options.wentBack(serial.series)
    const isResumed = this.#numbering.isNew && this.#subscriptions > 1
    const hasMissed = this.#numbering.hasMissed(serial, isCounted)
    if (hasMissed) this.#options.gap()
    if (isResumed) this.#options.resumed(hasMissed)
  }

  #hear(number: number): void {
    const sentAt = this.#current?.beats.heard(number)
    if (sentAt !== undefined) this.#options.heard(sentAt)
  }
}
