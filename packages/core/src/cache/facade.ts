import type { Advice } from '../api/advice.js'
import type { AuditResult } from '../api/audit.js'
import type {
  CacheEntry,
  Delivery,
  InvalidateOptions,
  Reservation,
  SetResult,
  WarmProgress,
} from '../api/calls.js'
import type { Explanation } from '../api/explanation.js'
import type { Mode, ResolvedPolicy, WriteEntry } from '../api/policy.js'
import { type CacheStats, Counts } from '../api/stats.js'
import type { Cache, CacheFilter, Tiercel } from '../api/tiercel.js'
import { filterMethods } from '../features/filter/methods.js'
import type { Shadow } from '../features/shadow/shadow.js'
import { type Address, type Addressing, scopeText, splitId } from '../keys/address.js'
import { type KeyId, likelyId } from '../keys/key.js'
import { checkIterable, listKeys } from '../keys/list.js'
import { entryTags } from '../keys/tags.js'
import type { LocalEntry } from '../local/entry.js'
import type { Call } from '../read/call.js'
import type { Reads } from '../read/reader.js'
import { type Answer, ManyValues, ValueWaiter } from '../read/waiters.js'
import { warm } from '../read/warm.js'
import { realClock } from '../runtime/clock.js'
import { check, checkOptions, count } from '../runtime/options.js'
import { NO_SHADOW, summarise } from '../runtime/stats.js'
import { untilAborted } from '../runtime/timers.js'
import type { CacheParts } from './assemble.js'
import { GET, GET_ENTRY, GET_MANY, INVALIDATE, REFRESH, SCOPED, SET, WARM } from './call-schemas.js'
import { SCHEMA } from './policy-schema.js'
import { put, update, type Write } from './update.js'

/** Registered, so that the ESM and the CommonJS copy of this package recognise each other's caches. */
const PARTS = Symbol.for('tiercel.parts')
const WARM_AT_ONCE = { single: 16, batched: 500 }

/** Checks each call's arguments and hands it to the part that does the work. `Cache` documents the methods. */
export class Facade implements Cache<unknown, unknown, unknown> {
  readonly name: string
  readonly filter: CacheFilter<unknown>
  /** In real time, when its stats began. */
  countedSince = realClock.now()
  readonly #parts: CacheParts
  readonly #addressing: Addressing
  readonly #hasBareIds: boolean
  #reader: Reads
  #shadow: Shadow | undefined

  constructor(
    parts: CacheParts,
    readonly tiercel: Tiercel,
  ) {
    this.name = parts.name
    this.filter = filterMethods(parts)
    this.#parts = parts
    this.#addressing = parts.addressing
    this.#reader = parts.reader
    this.#hasBareIds = parts.addressing.name === 'none'
    parts.state.onMode = () => this.#followMode()
    this.#followMode()
  }

  static partsOf(cache: unknown): CacheParts | undefined {
    return Object(cache)[PARTS]
  }

  get [PARTS](): CacheParts {
    return this.#parts
  }

  get policy(): ResolvedPolicy {
    return Object.freeze({ ...this.#parts.policy, mode: this.mode })
  }

  get mode(): Mode {
    return this.#parts.state.mode
  }

  get(key: unknown, options?: unknown): Promise<unknown> {
    // The commonest call has a path of its own, short enough for V8 to inline whole.
    const id = options === undefined && this.#hasBareIds ? likelyId(key) : undefined
    if (id === undefined) return this.#read(key, 'read', options)
    const entry = this.#reader.hit(id, undefined)
    return entry?.promise ?? this.#answer(entry, id, key)
  }

  getIfPresent(key: unknown): Promise<unknown> {
    return this.#read(key, 'lookup', undefined)
  }

  getMany(keys: Iterable<unknown>, options?: unknown): Promise<unknown[]> {
    let call: Call | undefined
    const values = new Promise<unknown[]>((resolve, reject) => {
      const { where, addressing } = this.#parts
      const reader = this.#reader
      const list = listKeys(where, keys)
      const scope = addressing.scope()
      call = this.#call(GET_MANY, scope, options)
      const many = new ManyValues(where, call, resolve, reject)
      for (const key of list) {
        const id = addressing.id(key, scope)
        const entry = reader.hit(id, call)
        if (entry !== undefined) many.values.push(entry.take())
        else reader.miss({ id, key, scope }, 'read', call, many.waiter())
      }
      many.done()
    })
    return untilAborted(values, call?.signal)
  }

  async getEntry(key: unknown, options?: unknown): Promise<CacheEntry<unknown> | undefined> {
    const address = this.#address(key)
    const call = this.#call(GET_ENTRY, address.scope, options)
    const hit = this.#reader.hit(address.id, call)
    const { entry, origin }: Answer = hit
      ? { entry: hit, origin: 'local' }
      : await this.#reader.answer(address, call?.load === false ? 'lookup' : 'read', call)
    if (entry?.value === undefined) return undefined
    const now = Math.floor(this.#parts.clock.now())
    const ageMs = Math.max(0, now - entry.writtenAt)
    return { value: entry.take(), tier: origin, ageMs, remainingMs: Math.max(0, entry.expiresAt - now) }
  }

  peek(key: unknown): unknown {
    return this.#reader.look(this.#addressing.id(key, this.#addressing.scope()))?.take()
  }

  async update<T>(key: unknown, write: Write<T>, options?: unknown): Promise<T> {
    return update(this.#parts, this.#address(key), write, options)
  }

  async put(key: unknown, value: unknown, options?: unknown): Promise<void> {
    const address = this.#address(key)
    return put(this.#parts, address, value, this.#call(SET, address.scope, options))
  }

  async set(key: unknown, value: unknown, options?: unknown): Promise<SetResult> {
    const address = this.#address(key)
    return this.#parts.writer.set(address, value, this.#call(SET, address.scope, options))
  }

  invalidate(key: unknown, options?: unknown): Promise<Delivery> {
    try {
      if (options === undefined) return this.#parts.invalidator.invalidate(this.#address(key).id)
      return this.#invalidate([key], checkOptions(this.#parts.where, INVALIDATE, options))
    } catch (error) {
      return Promise.reject(error)
    }
  }

  async invalidateMany(keys: Iterable<unknown>, options?: unknown): Promise<Delivery> {
    const { where } = this.#parts
    return this.#invalidate(listKeys(where, keys), checkOptions(where, SCOPED, options))
  }

  async clear(): Promise<Delivery> {
    this.#parts.state.checkOpen()
    return this.#parts.invalidator.clear()
  }

  async refresh(key: unknown, options?: unknown): Promise<unknown> {
    const address = this.#address(key)
    const call = this.#call(REFRESH, address.scope, options)
    this.#requireLoader('refresh', call)
    return this.#parts.writer.reload(address, call)
  }

  async warm(keys: Iterable<unknown> | AsyncIterable<unknown>, options?: unknown): Promise<WarmProgress> {
    const { where, policy } = this.#parts
    checkIterable(where, keys, [Symbol.iterator, Symbol.asyncIterator])
    this.#requireLoader('warm')
    const concurrency = policy.batchLoader === undefined ? WARM_AT_ONCE.single : WARM_AT_ONCE.batched
    return warm(this.#parts, keys, { concurrency, ...checkOptions(where, WARM, options) })
  }

  async reserve(key: unknown, options?: unknown): Promise<Reservation<unknown, unknown>> {
    const address = this.#address(key)
    return this.#parts.writer.reserve(address, this.#call(SET, address.scope, options))
  }

  async flush(): Promise<void> {
    await this.#parts.behind?.flusher.flush()
  }

  async setAside(): Promise<WriteEntry[]> {
    return this.#parts.behind?.setAside() ?? []
  }

  async audit(options?: unknown): Promise<AuditResult> {
    this.#requireLoader('audit')
    return this.#parts.audits.start(options)
  }

  setMode(mode: Mode): void {
    this.#parts.state.obey(check(this.#parts.where, 'mode', SCHEMA.mode, mode))
  }

  async explain(key: unknown, options?: unknown): Promise<Explanation> {
    const { where, state, addressing, explainer } = this.#parts
    state.checkOpen()
    const scope = addressing.scope(checkOptions(where, SCOPED, options).scope)
    return explainer.explain({ id: addressing.id(key, scope), key, scope })
  }

  advice(): Advice {
    return this.#parts.sample.advice()
  }

  hotKeys(most = 10): { key: unknown; hits: number; scope?: string }[] {
    const { local } = this.#parts.state
    const top = local.hotKeys.top(check(this.#parts.where, 'count', count(1), most), local.entries())
    return top.map(({ id, key, hits }) => {
      const { scope } = splitId(id)
      return { key: this.#addressing.shown({ id, key, scope }), hits, ...(scope !== undefined && { scope }) }
    })
  }

  stats(): CacheStats {
    const { counts, state, calls, behind } = this.#parts
    const levels = {
      size: state.local.size,
      activeLoads: calls.active,
      queuedLoads: calls.queued,
      loadLimit: calls.parts.limiter.limit,
    }
    return {
      ...summarise(counts, levels, this.#shadow?.stats ?? NO_SHADOW),
      ...(behind && { writeBehind: behind.flusher.stats() }),
    }
  }

  resetStats(): void {
    const { counts, state, sample } = this.#parts
    Object.assign(counts, new Counts())
    this.countedSince = realClock.now()
    sample.reset()
    if (this.#shadow !== undefined) this.#shadow.stats = { ...NO_SHADOW }
    state.local.hotKeys.reset()
    for (const entry of state.local.entries()) entry.hits = 0
  }

  #followMode(): void {
    const { state, reader, openShadow } = this.#parts
    const isShadow = state.mode === 'shadow' && !state.isClosed
    if (isShadow) this.#shadow ??= openShadow()
    else this.#shadow?.suspects.repair()
    this.#reader = (isShadow && this.#shadow) || reader
  }

  /** Not `async`: a hit returns its entry's own promise, and allocates nothing. */
  #read(key: unknown, purpose: 'read' | 'lookup', options: unknown): Promise<unknown> {
    try {
      const scope = this.#addressing.scope()
      const id = this.#addressing.id(key, scope)
      const call = this.#call(GET, scope, options)
      const entry = this.#reader.hit(id, call)
      if (entry !== undefined) return entry.promise ?? entry.answer()
      return this.#miss({ id, key, scope }, purpose, call)
    } catch (error) {
      return Promise.reject(error)
    }
  }

  #answer(entry: LocalEntry | undefined, id: KeyId, key: unknown): Promise<unknown> {
    if (entry !== undefined) return entry.answer()
    if (typeof id === 'string' && !id.isWellFormed()) return this.#read(key, 'read', undefined)
    return this.#miss({ id, key, scope: undefined }, 'read', undefined)
  }

  #miss(address: Address, purpose: 'read' | 'lookup', call: Call | undefined): Promise<unknown> {
    if (call?.signal !== undefined || call?.minVersion !== undefined)
      return this.#reader.answer(address, purpose, call).then(({ entry }) => entry?.take())
    return new Promise((resolve, reject) =>
      this.#reader.miss(address, purpose, call, new ValueWaiter(resolve, reject)),
    )
  }

  #invalidate(keys: readonly unknown[], { scope, version }: InvalidateOptions): Promise<Delivery> {
    const { where, state, addressing, invalidator } = this.#parts
    state.checkOpen()
    const own = addressing.scope(scope)
    // Without `scope` of its own, the tenant is meant for a rule's tags, or for services that do have one.
    const scopes = scope !== undefined && own === undefined ? [own, scopeText(where, scope)] : [own]
    const ids = scopes.flatMap((each) => keys.map((key) => addressing.id(key, each)))
    return invalidator.invalidateMany(ids, version, scopes.length > 1)
  }

  /** Checks the options of a call that may store an entry. */
  #call(
    schema: typeof SET,
    scope: string | undefined,
    options: unknown,
  ): (Call & { load?: boolean }) | undefined {
    if (options === undefined) return undefined
    const { where, policy } = this.#parts
    const call: Call = checkOptions(where, schema, options)
    if (call.minVersion !== undefined && policy.version === undefined)
      throw new TypeError(`${where}: minVersion needs a version function in the policy`)
    call.signal?.throwIfAborted()
    return call.tags === undefined ? call : Object.assign(call, { tags: entryTags(where, call.tags, scope) })
  }

  #address(key: unknown): Address {
    this.#parts.state.checkOpen()
    return this.#addressing.of(key)
  }

  #requireLoader(method: string, call?: Call): void {
    this.#parts.state.checkOpen()
    if (!this.#parts.reader.canLoad(call))
      throw new TypeError(`${this.#parts.where}: ${method} needs a loader`)
  }
}
