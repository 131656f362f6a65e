import { AsyncLocalStorage } from 'node:async_hooks'
import { Dependencies } from './dependencies.js'
import type { OuterLoad, Party } from './parties.js'

/** A load that a loader is running for. */
export interface CalledFor extends OuterLoad<Dependencies> {
  /** The loaders and write functions that wait for it. */
  readonly waiters: { readonly callers: readonly Caller[] | undefined }
}

/** A transaction in which a caller has sent a statement. It is `undone` if it has ended and its writes may not stand. */
export interface Joined {
  readonly number: number
  readonly state: 'open' | 'ended' | 'undone'
  afterwards(ending: () => Promise<void>): void
}

/** One run of a loader. */
export interface LoaderRun {
  readonly cache: Party
  readonly loads: readonly CalledFor[]
  /** Hears when it begins and ceases to wait for loads. */
  readonly limiter: { lend(change: 1 | -1): void }
}

interface Callers {
  readonly storage: AsyncLocalStorage<Caller>
  running: number
  transactions: number
}

const NONE: readonly Joined[] = []

/** The ESM and the CommonJS copy of this package share it, since a loader of one may read a cache of the other. */
const SHARED = Symbol.for('tiercel.callers.1')
const callers: Callers = Reflect.get(globalThis, SHARED) ?? {
  storage: new AsyncLocalStorage(),
  running: 0,
  transactions: 0,
}
Object.defineProperty(globalThis, SHARED, { value: callers })

/** A loader or a write function that is running. It tells a read that it makes from an unrelated one. */
export class Caller {
  parent: Caller | undefined = undefined
  isOver = false
  isInsideWrite: boolean
  /** How many loaders wait in a chain that ends with this one. */
  depth = 1
  #awaited = 0
  #dependencies: Dependencies | undefined
  #nesting: (() => void)[] | undefined
  #joined: readonly Joined[] = NONE
  /** Transactions with a higher number began after it did. */
  readonly #transactions = callers.transactions

  /** Without a loader, it is a write function. It must be ended. */
  constructor(public loader?: LoaderRun) {
    this.isInsideWrite = loader === undefined
    callers.running++
  }

  static current(): Caller | undefined {
    let caller = callers.running === 0 ? undefined : callers.storage.getStore()
    // Work that a caller has left behind still has it in its context.
    while (caller?.isOver) caller = caller.parent
    return caller
  }

  static numberTransaction(): number {
    return ++callers.transactions
  }

  /** Where its reads are noted, if they are followed. Those of a write function count for the loader that called it. */
  get dependencies(): Dependencies | undefined {
    if (this.loader === undefined) return this.parent?.isOver ? undefined : this.parent?.dependencies
    const { cache, loads } = this.loader
    if (!cache.policy.dependencies) return undefined
    // After a timeout two runs may be under way, and either may answer.
    const earlier = loads[0]?.dependencies
    this.#dependencies ??= earlier?.loads === loads ? earlier : new Dependencies(cache, loads)
    return this.#dependencies
  }

  run<T>(work: () => T | PromiseLike<T>): Promise<T> {
    this.parent = Caller.current()
    this.isInsideWrite ||= this.parent?.isInsideWrite === true
    // A batch runs in no caller's context.
    const outer = this.parent ?? this.loader?.loads[0]?.waiters.callers?.[0]
    this.depth += outer?.depth ?? 0
    // A query builder starts its work only when it is awaited, which must happen in here too.
    return callers.storage.run(this, () => Promise.resolve(work()))
  }

  /** It is about to ask for a load. */
  nest(): void {
    const { loader, parent } = this
    if (loader !== undefined) this.#nesting ??= loader.loads.map(({ id }) => loader.cache.nesting.begin(id))
    else if (parent?.isOver === false) parent.nest()
  }

  join(transaction: Joined): void {
    if (this.isOver || this.#joined.at(-1) === transaction) return
    this.#joined = [
      ...this.#joined.filter((other) => other !== transaction && other.state !== 'ended'),
      transaction,
    ]
    // Its snapshot may be older than the load's lease.
    if (transaction.number <= this.#transactions) this.#withhold()
  }

  awaitLoad(): void {
    if (this.#awaited++ === 0 && !this.isOver) this.loader?.limiter.lend(1)
  }

  gotLoad(): void {
    if (--this.#awaited === 0 && !this.isOver) this.loader?.limiter.lend(-1)
  }

  /** Gives the transactions in which it has taken part. */
  end(): readonly Joined[] {
    const joined = this.#joined
    this.isOver = true
    // What a loader has read in a transaction of its own is committed data once that has ended well.
    if (joined !== NONE && joined.some(({ state }) => state !== 'ended')) this.#withhold()
    this.#joined = NONE
    if (this.#awaited > 0) this.loader?.limiter.lend(-1)
    if (this.#nesting !== undefined) for (const end of this.#nesting.splice(0)) end()
    // A connection that the loader opened keeps its context for as long as it lives.
    this.loader = this.#dependencies = undefined
    // Before Node 24, an enabled storage slows down every promise of the process.
    if (--callers.running === 0) callers.storage.disable()
    return joined
  }

  #withhold(): void {
    for (const load of this.loader?.loads ?? []) load.withhold()
  }
}
