import { EventEmitter } from 'node:events'
import { Bus, type Notice, type Position } from '@tiercel/invalidation/internal'
import type { Mode } from '../../api/policy.js'
import type { Environment } from '../../client/connection.js'
import { CONNECT_WITHIN, Router } from '../../client/router.js'
import type { Target } from '../../client/target.js'
import { Gate } from '../../runtime/gate.js'
import { show } from '../../runtime/options.js'
import type { Problems } from '../../runtime/problems.js'
import { ignore, type Reporter } from '../../runtime/reporter.js'
import {
  type Fleet,
  type StoreListener,
  type StoreOptions,
  type TagListener,
  type TagMarker,
  UNHEARD,
} from '../store.js'
import { holderOf, newInstanceSecret } from '../token.js'
import type { RedisAccess } from './access.js'
import { Activity } from './activity.js'
import { CacheSync } from './cache-sync.js'
import { Declarations } from './declarations.js'
import { HomeSlot } from './home.js'
import { Keyspace } from './keyspace.js'
import { Modes } from './modes.js'
import { Questions } from './questions.js'
import { Receiver } from './receiver.js'
import { RedisStore } from './redis-store.js'
import { Renewals } from './renewals.js'
import { Rolls } from './roll/rolls.js'
import { leaveScript } from './scripts/beat.js'
import { Errand } from './scripts/roll.js'
import { Stamps } from './stamps.js'
import { redisTransport } from './transport.js'
import { Waits } from './waits.js'

/** A subscriber is replaced when heartbeats have not come back for this long, or for two deadlines. */
const PATIENCE = 1000

/** This instance's place in its fleet: it hears the bus, and tells each cache what concerns it. */
export class RedisFleet implements Fleet, RedisAccess {
  readonly secret = newInstanceSecret()
  readonly router: Router
  readonly keyspace: Keyspace
  readonly stamps: Stamps
  readonly rolls: Rolls
  readonly activity: Activity
  readonly bus: Bus
  readonly renewals: Renewals
  readonly waits: Waits
  readonly modes: Modes
  readonly questions: Questions
  readonly events: Fleet['events'] = new EventEmitter()
  readonly notices: RedisAccess['notices'] = new EventEmitter()
  readonly starting: Gate
  readonly connecting: Gate
  /** Whether heartbeats are coming back. */
  isHeard = false
  readonly #syncs = new Map<string, CacheSync>()
  readonly #declarations: Declarations
  readonly #receiver: Receiver
  #hasWarned = false

  constructor(
    target: Target,
    environment: Environment,
    readonly reporter: Reporter,
    private readonly problems: Problems,
    localTags: TagListener,
  ) {
    const instance = holderOf(this.secret)
    const keyspace = new Keyspace(target.keyPrefix, environment.namespace, target.db)
    this.starting = new Gate(environment.timeout)
    this.connecting = new Gate(Math.max(CONNECT_WITHIN, environment.timeout))
    this.keyspace = keyspace
    const spreadKeys = ['a', 'b'].map((name) => keyspace.together('none', name))
    const router = new Router(target, spreadKeys, environment, problems, {
      connected: () => this.#connected(),
      connecting: this.connecting,
      met: (breaker) => this.rolls.met(breaker),
      mapped: () => this.rolls.mapped(),
    })
    this.router = router
    this.renewals = new Renewals(router)
    this.rolls = new Rolls({
      ...{ router, keyspace, instance, problems, reporter },
      notify: (notice) => this.bus.notify(notice),
      arriveHome: (connection, arrival) => this.stamps.home.arrive(connection, arrival),
      heard: () => {
        const { serial, raisedAt, unnumberedAt } = this.stamps.home
        return { tick: this.stamps.tick, serial, raisedAt, unnumberedAt }
      },
      changed: (isHome) => this.#changedServers(isHome),
      settled: (isHeldUp) => this.#settled(isHeldUp),
    })
    const collect: Bus['collect'] = (publish) => this.bus.collect(publish)
    const home = new HomeSlot(router, keyspace, this.rolls)
    this.modes = new Modes(home, instance, (cache, mode) => this.#obey(cache, mode))
    this.stamps = new Stamps(home, instance, this.modes, collect, () => {
      for (const sync of this.#syncs.values()) sync.forget()
      this.notices.emit('gap')
    })
    this.#declarations = new Declarations(home)
    this.#receiver = new Receiver(this.stamps, this.#syncs, localTags)
    this.waits = new Waits(this.stamps, this.renewals, () => this.isHeard)
    this.questions = new Questions(this.stamps, reporter)
    this.bus = new Bus({
      instance,
      // The subscriber can be ready before the first connection, whose own failure would be reported.
      transport: redisTransport(this.stamps, (cause) =>
        this.connecting.closed && !router.isUp ? undefined : this.#unheard(cause),
      ),
      clock: environment.clock,
      patience: () => Math.max(PATIENCE, 2 * (environment.timeout + router.roundTrip)),
      isNeeded: () => this.activity.isAwake || !this.isHeard,
      receive: (message) => this.#receiver.receive(message),
      asked: (message) => this.questions.receive(message),
      waited: (message) => this.waits.receive(message),
      noticed: (notice) => this.#noticed(notice),
      numbered: (serial) => {
        this.stamps.home.observe(serial)
        if (serial !== undefined) this.stamps.hear(serial)
      },
      wentBack: (series) => {
        // No later count can make up for it, so the next script finds the server behind.
        this.stamps.home.observe({ series, count: Number.MAX_SAFE_INTEGER })
        this.bus.beat()
      },
      resumed: (hasMissed) => this.#resumed(hasMissed),
      gap: (cause) => {
        if (cause !== undefined) reporter.error('the local tier was dropped', cause)
        this.stamps.forget()
      },
      heard: (sentAt) => this.#heard(sentAt),
      failed: (cause, isSlow) => (isSlow && this.connecting.closed ? undefined : this.#unheard(cause)),
    })
    this.activity = new Activity({
      wasRead: () => Array.from(this.#syncs.values(), ({ listener }) => listener.wasRead()).includes(true),
      woke: () => this.#check(),
      tick: () => this.#probe(),
      idleTick: () => {
        this.bus.beat()
        void this.rolls.visitNodes(Errand.beat)
      },
    })
    this.bus.start()
  }

  get isReady(): boolean {
    return this.isHeard && this.router.isUp && this.rolls.areOpen
  }

  get isUnconfirmed(): boolean {
    return this.rolls.joins.isOverdue
  }

  get heard(): Position {
    return this.stamps.heard
  }

  get strong(): number {
    return this.stamps.strong
  }

  openStore(listener: StoreListener, options: StoreOptions): RedisStore {
    // Copies on one server would spread nothing.
    const settings = this.router.isCluster ? options.settings : { ...options.settings, shards: 0 }
    const sync = new CacheSync(this.stamps, listener, { ...options, settings }, () => {
      if (settings.strong > 0) this.bus.beat()
    })
    this.#syncs.set(options.cache, sync)
    this.stamps.strongFor = Math.max(this.stamps.strongFor, settings.strong)
    this.bus.keepFresh(options.maxStaleness)
    tellHeard(sync, this.stamps.heardAt)
    listener.obey(this.modes.of(options.cache))
    if (this.isHeard) sync.declare()
    return new RedisStore(this, sync)
  }

  async invalidateTags(tags: readonly string[], marker?: TagMarker): Promise<void> {
    this.activity.note()
    await this.connecting.closed
    await this.stamps.invalidate(tags, { marker })
    if (tags.length > 0) this.#receiver.forgetUntagged()
  }

  async newEpoch(): Promise<void> {
    await this.connecting.closed
    await this.stamps.newEpoch()
  }

  async close(): Promise<void> {
    this.problems.close()
    this.bus.close()
    this.activity.close()
    this.connecting.open()
    this.isHeard = false
    // Requests to a node that is down fail at once, and the others must still get their leases back.
    if (this.router.primaries.some(({ connection }) => connection))
      await Promise.all([this.renewals.close(), this.#leave().catch(ignore)])
    this.rolls.close()
    this.router.close()
    this.starting.open()
    await this.renewals.close()
  }

  /** Spares roll calls and strong writers the wait for us. The caches have been emptied. */
  async #leave(): Promise<void> {
    const { stamps, rolls } = this
    if (stamps.strongFor === 0 && rolls.home.roll.log.latest === 0) return
    await Promise.all([
      stamps.home.run(leaveScript, [], [stamps.instance], Errand.leave),
      rolls.visitNodes(Errand.leave),
    ])
  }

  #obey(cache: string, mode: Mode | undefined): void {
    const sync = this.#syncs.get(cache)
    if (sync === undefined) return
    sync.listener.obey(mode)
    const chosen = mode === undefined ? 'the mode of its policy' : `${mode} mode`
    this.reporter.logger.warn({ cache, mode }, `cache ${show(cache)} has been put in ${chosen} for the fleet`)
  }

  #noticed(notice: Notice): void {
    if (notice.kind === 'join') this.rolls.hearJoin(notice)
    else if (notice.kind === 'call') this.#check()
    else if (notice.kind === 'mode') this.modes.all().catch(ignore)
    else this.notices.emit(notice.kind, notice.name)
  }

  #heard(sentAt: number): void {
    this.stamps.heardAt = sentAt
    this.isHeard = true
    this.problems.resolve(this.bus)
    this.starting.open()
    for (const sync of this.#syncs.values()) tellHeard(sync, sentAt)
    this.#declarations.keep(this.#syncs.values())
  }

  #resumed(hasMissed: boolean): void {
    // The arrival will say what became of the server.
    if (hasMissed && this.rolls.home.roll.isArriving) return
    const outcome = hasMissed
      ? 'may have missed invalidations, so the local tier was dropped'
      : 'has missed nothing, so the local tier was kept'
    this.reporter.logger.warn({ hasMissed }, `the subscriber has reconnected and ${outcome}`)
  }

  #unheard(cause: Error): void {
    this.isHeard = false
    this.problems.raise(this.bus, cause)
    this.starting.open()
  }

  #connected(): void {
    this.bus.beat()
    this.events.emit('connected')
    if (this.#hasWarned || !this.router.primaries.some(({ connection }) => connection?.isInfoDenied)) return
    this.#hasWarned = true
    const remedy = 'allow +info for this Redis user'
    this.reporter.logger.warn(
      {},
      `INFO is denied, so a new instance cannot tell that Redis has restarted; ${remedy}`,
    )
  }

  #settled(isHeldUp: boolean): void {
    if (isHeldUp || (this.router.isUp && this.rolls.areOpen)) this.connecting.open()
    if (!isHeldUp) this.#connected()
  }

  /** Looks for failovers that have closed no connection. */
  #probe(): void {
    void this.router.probe()
    void this.rolls.visitNodes(Errand.beat)
  }

  #check(): void {
    this.#probe()
    this.bus.beat()
  }

  #changedServers(isHome: boolean): void {
    this.stamps.forget()
    if (!isHome) return void this.events.emit('deposed')
    // The subscriber may still be listening to the server that was replaced.
    this.stamps.hear(UNHEARD)
    this.bus.restart()
  }
}

function tellHeard({ options, recordedAt, listener }: CacheSync, sentAt: number): void {
  // A strong reader counts on writers, who must first be able to know of it.
  if (options.settings.strong === 0 || (recordedAt !== undefined && sentAt >= recordedAt))
    listener.heard(sentAt)
}
