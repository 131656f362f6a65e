import { EventEmitter } from 'node:events'
import type { RedisOptions } from 'ioredis'
import { RedisUnavailableError } from '../api/errors.js'
import { Gate } from '../runtime/gate.js'
import type { Problems } from '../runtime/problems.js'
import { ignore } from '../runtime/reporter.js'
import { after, type Cancel, pause } from '../runtime/timers.js'
import { crossesSlots } from './abilities.js'
import { Breaker } from './breaker.js'
import { type Connection, type Environment, RedisReplyError } from './connection.js'
import { InterruptedError } from './held-up.js'
import { Pacer } from './pacer.js'
import { Slots, slotOf } from './slots.js'
import type { Target } from './target.js'

export interface RouterListener {
  connected(): void
  /** While it is closed, a first connection that is slow is no problem. The router opens it when one fails. */
  readonly connecting: Gate
  /** See `BreakerListener`. */
  met(breaker: Breaker): void
  /** A Cluster's slots have new owners. */
  mapped(): void
}

type Request<T> = (connection: Connection) => Promise<T>

/** What is known of a request that has been turned away. */
interface Detour {
  readonly redirects: number
  /** The node that an `ASK` named. */
  readonly asked: Breaker | undefined
  /** For how much longer a slot's migration may hold it up. */
  readonly patience: number
}

/** Enough for a handshake with TLS and a login from the other side of the world. */
export const CONNECT_WITHIN = 3000
const MOST_REDIRECTS = 4
const TRY_AGAIN_AFTER = 10
/** A Redis that refused a request counts as healthy again when it has refused none for this long. */
const FORGIVE_AFTER = 2000

/**
 * Sends each request to the primary that owns its key, on one server, Sentinel or a Cluster.
 *
 * ioredis's `Cluster` picks the node after a command is built, and resends the same arguments when redirected. Ours
 * hold the identity and the clock of the server that runs them, so a request is built anew for each connection.
 */
export class Router {
  /** Emits `connected` whenever a breaker closes. */
  readonly events: EventEmitter<{ connected: [] }> = new EventEmitter()
  readonly uploads: Pacer
  readonly downloads: Pacer
  readonly #single: Breaker | undefined
  readonly #slots: Slots | undefined
  readonly #mapping: Gate | undefined
  /** As `#mapping`, for what can wait longer than a read. */
  readonly #firstMap: Gate | undefined
  #forgive: Cancel | undefined

  constructor(
    target: Target,
    /** Keys that may be read, in different slots. */
    spreadKeys: string[],
    readonly environment: Environment,
    private readonly problems: Problems,
    listener: RouterListener,
  ) {
    this.uploads = new Pacer(environment.timeout, this)
    this.downloads = new Pacer(environment.timeout, this)
    const connect = (options: RedisOptions): Breaker =>
      new Breaker(options, environment, target.cluster ? undefined : spreadKeys, {
        up: (breaker) => {
          problems.resolve(breaker)
          if (this.#slots?.isMapped === false) void this.#slots.refresh()
          this.events.emit('connected')
          listener.connected()
        },
        down: (breaker, cause, isSlow) => {
          // A seed that is down, or a replica, matters only when no other seed answers.
          if (this.#slots?.isMapped === false && this.#slots.breakers.some(isHopeful)) return
          if (isSlow && listener.connecting.closed !== undefined) return
          problems.raise(breaker, cause)
          this.#mapping?.open()
          listener.connecting.open()
        },
        met: listener.met,
      })
    if (target.cluster === undefined) {
      this.#single = connect(target.options)
      return
    }
    const mapping = new Gate(environment.timeout)
    this.#mapping = mapping
    this.#firstMap = new Gate(CONNECT_WITHIN)
    void listener.connecting.closed?.then(() => this.#firstMap?.open())
    this.#slots = new Slots({
      ...target.cluster,
      options: target.options,
      connect,
      retired: (breaker) => problems.resolve(breaker),
      mapped: (hasChanged) => {
        problems.resolve(mapping)
        mapping.open()
        this.#firstMap?.open()
        if (hasChanged) listener.mapped()
      },
      failed: (cause) => {
        problems.raise(mapping, cause)
        listener.connecting.open()
      },
    })
  }

  get isCluster(): boolean {
    return this.#slots !== undefined
  }

  /** Whether a request's keys must share a slot. */
  get isSharded(): boolean {
    return this.#single?.isSharded ?? true
  }

  /** The breakers of all known primaries. */
  get primaries(): Breaker[] {
    if (this.#single !== undefined) return [this.#single]
    return this.#slots?.isMapped ? this.#slots.breakers : []
  }

  get isUp(): boolean {
    const { primaries } = this
    return primaries.length > 0 && primaries.every((breaker) => breaker.connection)
  }

  /** To the farthest primary, in milliseconds. */
  get roundTrip(): number {
    return this.#longest('roundTrip')
  }

  get usualRoundTrip(): number {
    return this.#longest('usualRoundTrip')
  }

  #longest(time: 'roundTrip' | 'usualRoundTrip'): number {
    let longest = 0
    for (const { connection } of this.primaries) longest = Math.max(longest, connection?.[time] ?? 0)
    return longest
  }

  ownerOf(key: string): Breaker | undefined {
    return this.#single ?? this.#slots?.owner(key)
  }

  /** Looks for failovers that have closed no connection. It never rejects. */
  async probe(): Promise<void> {
    await Promise.allSettled([this.#slots?.refresh(), ...this.primaries.map((breaker) => breaker.probe())])
  }

  /** The primary that owns `key`, once the first attempt to find it has ended. */
  async locate(key: string, isPatient = false): Promise<Breaker> {
    await (isPatient ? this.#firstMap : this.#mapping)?.closed
    const breaker = this.ownerOf(key)
    if (breaker !== undefined) return breaker
    throw (
      this.problems.first ?? new RedisUnavailableError('no node of the Redis Cluster is known to own the key')
    )
  }

  /**
   * Runs `request` on the connection to the owner of `key`; again if a Cluster redirects it, or it is interrupted. It waits
   * for `patience` at most for a slot that is migrating.
   */
  send<T>(key: string, request: Request<T>, patience: number = this.environment.timeout): Promise<T> {
    return this.#send(key, request, { redirects: 0, asked: undefined, patience })
  }

  /**
   * Runs `request` for each group of items that one command may name: all of them, or on a Cluster
   * those of one slot. The groups of a node leave in one write, and each fails alone.
   */
  scatter<I>(
    items: I[],
    keyOf: (item: I) => string,
    request: (connection: Connection, group: I[], keys: string[]) => Promise<void>,
    failed: (group: I[], error: unknown) => void,
  ): Promise<unknown> {
    const sendGroup = (group: I[], keys: string[], gather: boolean): Promise<void> =>
      this.send(keys[0] as string, (connection) => {
        if (gather) connection.gather()
        return request(connection, group, keys)
      }).catch((error: unknown) => failed(group, error))
    if (!this.isSharded || items.length === 1) return sendGroup(items, items.map(keyOf), false)
    const groups = new Map<number, { group: I[]; keys: string[] }>()
    for (const item of items) {
      const key = keyOf(item)
      const slot = slotOf(key)
      const known = groups.get(slot)
      if (known === undefined) groups.set(slot, { group: [item], keys: [key] })
      known?.group.push(item)
      known?.keys.push(key)
    }
    return Promise.all(Array.from(groups.values(), ({ group, keys }) => sendGroup(group, keys, true)))
  }

  close(): void {
    this.#forgive?.()
    this.#mapping?.open()
    this.#single?.close()
    this.#slots?.close()
  }

  #send<T>(key: string, request: Request<T>, detour: Detour): Promise<T> {
    const breaker = detour.asked ?? this.ownerOf(key)
    if (breaker === undefined) return this.locate(key).then(() => this.#send(key, request, detour))
    const { connection, connecting, replacing } = breaker
    if (connection === undefined || replacing?.closed !== undefined) {
      const waiting = replacing?.closed ?? connecting.closed
      return waiting?.then(() => this.#send(key, request, detour)) ?? Promise.reject(breaker.cause)
    }
    // If ASKING fails, so does the request behind it.
    if (detour.asked) connection.call('asking', []).catch(ignore)
    return request(connection).catch(async (error: unknown) => {
      const next = await this.#detourFor(error, breaker, detour)
      if (next !== undefined) return this.#send(key, request, next)
      if (error instanceof RedisReplyError && breaker.connection === connection)
        this.#refused(error, connection)
      throw error
    })
  }

  async #detourFor(error: unknown, from: Breaker, detour: Detour): Promise<Detour | undefined> {
    const refusal = error instanceof RedisReplyError ? error : undefined
    // Some of the request's keys have moved, or do not exist. The migration's end settles that.
    if (refusal?.code === 'TRYAGAIN' && detour.patience > 0) {
      await pause(TRY_AGAIN_AFTER)
      return { redirects: 0, asked: undefined, patience: detour.patience - TRY_AGAIN_AFTER }
    }
    if (detour.redirects === MOST_REDIRECTS) return undefined
    const next = { ...detour, redirects: detour.redirects + 1, asked: undefined }
    // A demoted primary refuses a script at its first write, and its successor is about to be dialled.
    if (error instanceof InterruptedError || refusal?.code === 'READONLY') return next
    if (this.#slots === undefined || (refusal?.code !== 'MOVED' && refusal?.code !== 'ASK')) return undefined
    const node = this.#slots.follow(refusal.reply, from)
    return refusal.code === 'ASK' ? { ...next, asked: node } : next
  }

  #refused(refusal: RedisReplyError, connection: Connection): void {
    if (!this.isCluster && refusal.code === 'MOVED')
      refusal.message += ' (this server is part of a Cluster: pass an ioredis Cluster as the redis option)'
    // The database has been sharded since we connected, which the next connection will find.
    if (crossesSlots(refusal) && !this.isSharded) connection.fail(refusal)
    this.#forgive?.()
    this.#forgive = after(FORGIVE_AFTER, () => this.problems.resolve(this), { unref: true })
    this.problems.raise(this, refusal)
  }
}

function isHopeful(breaker: Breaker): boolean {
  return breaker.connection !== undefined || breaker.connecting.closed !== undefined
}
