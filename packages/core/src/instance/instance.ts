import { setMaxListeners } from 'node:events'
import type { Delivery } from '../api/calls.js'
import type { Counter } from '../api/counter.js'
import { ClosedError, RedisUnavailableError } from '../api/errors.js'
import type { Events } from '../api/events.js'
import type { Changed, Health, TiercelOptions, TiercelStats } from '../api/instance.js'
import type { LockContext } from '../api/lock.js'
import type { ResolvedPolicy } from '../api/policy.js'
import { Counts } from '../api/stats.js'
import type { Cache, Tiercel } from '../api/tiercel.js'
import type { Shared } from '../cache/assemble.js'
import { invalidateAfter, tagsToInvalidate } from '../cache/invalidate-after.js'
import { type OpenCounter, openCounter } from '../features/counter/counter.js'
import { Locks } from '../features/lock/locks.js'
import { History } from '../local/history.js'
import { LocalTags } from '../local/tags.js'
import { realClock } from '../runtime/clock.js'
import {
  callback,
  check,
  checkOptions,
  durationOrZero,
  label,
  type Schema,
  show,
} from '../runtime/options.js'
import { Problems, UnsupportedRedisError } from '../runtime/problems.js'
import { ignore, Reporter } from '../runtime/reporter.js'
import { summariseAll } from '../runtime/stats.js'
import { after, type Cancel, outside, pause, withTimeout } from '../runtime/timers.js'
import { MemoryFleet } from '../store/memory.js'
import { RedisFleet } from '../store/redis/redis-fleet.js'
import { Outbox } from '../write/outbox.js'
import { Caches } from './caches.js'
import { onExit } from './exit.js'
import { Extensions } from './extensions.js'
import { type CheckedOptions, checkTiercelOptions } from './options.js'
import { answer, type Question } from './questions.js'

const TIMEOUT = { timeout: durationOrZero } satisfies Schema<NonNullable<Parameters<Tiercel['ready']>[0]>>
const POLL_EVERY = 2
/** By then an application has made the caches that it starts with. */
const CHECK_OVERRIDES_AFTER = 10_000

/** Makes an instance. One serves all of a process's caches, on one connection to each primary and one subscriber. */
export function createTiercel(options: TiercelOptions): Tiercel {
  const checked = checkTiercelOptions(options)
  return outside(() => new Instance(checked))
}

/** Builds the parts, and owns `close`. `Tiercel` documents the methods. */
export class Instance implements Tiercel {
  readonly namespace: string
  readonly extension: Extensions
  readonly #redis: RedisFleet | undefined
  readonly #shared: Shared
  readonly #problems: Problems
  readonly #caches: Caches
  readonly #locks: Locks
  readonly #scope: ResolvedPolicy['scope']
  readonly #counters = new Map<string, OpenCounter>()
  readonly #closing = new AbortController()
  readonly #cancelOverridesCheck: Cancel
  readonly #stopWatchingExit: Cancel | undefined
  #isOpen = true
  #closed: Promise<{ undelivered: number }> | undefined

  constructor(options: CheckedOptions) {
    const { target, namespace, timeout, clock, memory } = options
    const environment = { namespace, timeout, clock }
    const reporter = new Reporter(options.logger, namespace)
    const problems = new Problems(reporter)
    const tags = new LocalTags(new History(clock, new Counts()))
    const redis = target && new RedisFleet(target, environment, reporter, problems, tags)
    const fleet = redis ?? new MemoryFleet(clock)
    const outbox = new Outbox(fleet, tags, reporter.logger)
    const closing = this.#closing.signal
    setMaxListeners(0, closing)
    const keyLocks = new Locks(redis, { kind: 'update' }, closing)
    this.namespace = namespace
    this.#redis = redis
    this.#scope = options.defaults.scope
    this.#problems = problems
    this.#locks = new Locks(redis, { kind: 'lock' }, closing)
    this.#shared = {
      ...environment,
      fleet,
      redis,
      tags,
      memory,
      outbox,
      keyLocks,
      limiters: new Map(),
      histories: new Map(),
      reporter,
      closing,
    }
    this.#caches = new Caches(this, this.#shared, options)
    if (redis !== undefined) {
      const known = { tiercel: this, caches: this.#caches, modes: redis.modes, tags: tags.history.counts }
      redis.questions.answer = (question) => answer(question as Question, known)
    }
    this.extension = new Extensions(redis, reporter, this.#caches, outbox, closing)
    this.#stopWatchingExit = redis && onExit(() => this.#reportUndelivered('the process is exiting'))
    this.#cancelOverridesCheck = after(CHECK_OVERRIDES_AFTER, () => this.#caches.checkOverrides(), {
      unref: true,
    })
  }

  /** For the `tiercel` command, which reads Redis directly. */
  static redisOf(tiercel: Tiercel): RedisFleet {
    return (tiercel as Instance).#redis as RedisFleet
  }

  /** The types of keys and values exist only for the caller. */
  cache<K, V, R>(first: string | { name: string; policy: unknown }, extra?: unknown): Cache<K, V, R> {
    this.#checkOpen()
    return outside((): Cache<unknown, unknown, unknown> => this.#caches.open(first, extra)) as Cache<K, V, R>
  }

  counter<K>(name: string, options: unknown): Counter<K> {
    this.#checkOpen()
    if (this.#counters.has(check('counter', 'the name', label, name)))
      throw new TypeError(`counter ${show(name)} already exists on this instance; share the first one`)
    const opened = openCounter(name, options, this.#scope, this.#redis, this.#closing.signal)
    this.#counters.set(name, opened)
    return opened.counter as Counter<K>
  }

  async invalidateTag(tags: unknown, options?: unknown): Promise<Delivery> {
    this.#checkOpen()
    return this.#shared.outbox.invalidateTags(tagsToInvalidate('invalidateTag', tags, options))
  }

  async invalidateAfter<T>(work: (changed: Changed) => T | PromiseLike<T>): Promise<T> {
    this.#checkOpen()
    return invalidateAfter(work, this.#shared)
  }

  async lock<T>(
    name: string,
    work: (context: LockContext) => T | PromiseLike<T>,
    options?: unknown,
  ): Promise<T> {
    check('lock', 'its second argument', callback(), work)
    return this.#locks.run(`lock ${show(name)}`, check('lock', 'the name', label, name), work, options)
  }

  async ready(options?: unknown): Promise<void> {
    const { timeout = 10_000 } = checkOptions('ready', TIMEOUT, options)
    const began = realClock.now()
    for (this.#checkOpen(); this.#redis?.isReady === false; this.#checkOpen()) {
      const waited = realClock.now() - began
      if (waited >= timeout || this.#problems.first instanceof UnsupportedRedisError)
        throw this.#problems.first ?? new RedisUnavailableError(`Redis has not answered in ${timeout} ms`)
      await pause(Math.min(POLL_EVERY + waited / 20, 50))
    }
  }

  health(): Health {
    const redis = this.#redis
    const { size, oldestMs } = this.#shared.outbox
    const { unusedOverrides } = this.#caches
    const cause = this.#problems.first?.message ?? this.extension.problem
    const state = (isUp: boolean | undefined): Health['redis'] =>
      redis === undefined ? 'off' : isUp ? 'up' : 'down'
    return {
      status: cause === undefined && redis?.isReady !== false ? 'ok' : 'degraded',
      ...{ redis: state(redis?.router.isUp), bus: state(redis?.isHeard), outbox: { size, oldestMs } },
      ...(cause !== undefined && { cause }),
      ...(unusedOverrides.length > 0 && { unusedOverrides }),
    }
  }

  stats(): TiercelStats {
    const caches = this.#caches.stats()
    const counters = Object.fromEntries(
      Array.from(this.#counters, ([name, { counter }]) => [name, counter.stats()]),
    )
    const loadLimit = this.#caches.limiters.reduce((sum, { limit }) => sum + limit, 0)
    return {
      ...summariseAll(Object.values(caches), this.#shared.tags.history.counts, loadLimit),
      caches,
      counters,
      feeds: this.extension.stats(),
    }
  }

  on<E extends keyof Events>(event: E, listener: Events[E]): () => void {
    return this.#shared.reporter.on(event, check('on', 'the listener', callback<Events[E]>(), listener))
  }

  off<E extends keyof Events>(event: E, listener: Events[E]): void {
    this.#shared.reporter.off(event, listener)
  }

  async close(options?: unknown): Promise<{ undelivered: number }> {
    const { timeout = 2000 } = checkOptions('close', TIMEOUT, options)
    this.#closed ??= this.#close(timeout)
    return this.#closed
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.close()
  }

  async #close(timeout: number): Promise<{ undelivered: number }> {
    const { outbox, fleet } = this.#shared
    const deadline = realClock.now() + timeout
    const left = (): number => Math.max(0, deadline - realClock.now())
    this.#cancelOverridesCheck()
    this.#caches.checkOverrides()
    // Feeds go first, while they can still invalidate and save their position.
    const feeds = this.extension.stop()
    if (feeds !== undefined) await withTimeout(feeds, left(), Error).catch(ignore)
    this.#isOpen = false
    const caches = this.#caches.all
    for (const { state, calls } of caches) {
      state.close()
      calls.close()
    }
    const { limiters } = this.#caches
    const started = withTimeout(Promise.all(limiters.map((limiter) => limiter.drained())), left(), Error)
    await Promise.all([outbox.drain(left()), started.catch(ignore)])
    for (const limiter of limiters) limiter.close()
    this.#closing.abort(new ClosedError())
    const flushers = [...caches.map(({ behind }) => behind?.flusher), ...this.#counters.values()]
    await withTimeout(Promise.all(flushers.map((flusher) => flusher?.close())), left(), Error).catch(ignore)
    outbox.close()
    this.#stopWatchingExit?.()
    const undelivered = this.#reportUndelivered('closed')
    await fleet.close()
    return { undelivered }
  }

  #reportUndelivered(ending: string): number {
    const { outbox, reporter } = this.#shared
    const { undelivered } = outbox
    if (undelivered > 0)
      reporter.logger.error({ undelivered }, `${ending} with ${undelivered} invalidations undelivered`)
    return undelivered
  }

  #checkOpen(): void {
    if (!this.#isOpen) throw new ClosedError()
  }
}
