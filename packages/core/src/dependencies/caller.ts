import { AsyncLocalStorage } from 'node:async_hooks'
import { Dependencies } from './dependencies.js'
import type { OuterLoad, Party } from './parties.js'

/** A load that a loader is running for. */
export interface CalledFor extends OuterLoad<Dependencies> {
  /** The loaders and write functions that wait for it. */
  readonly waiters: { readonly callers: readonly Caller[] | undefined }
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
}

/** The ESM and the CommonJS copy of this package share it, since a loader of one may read a cache of the other. */
const SHARED = Symbol.for('tiercel.callers.1')
const callers: Callers = Reflect.get(globalThis, SHARED) ?? { storage: new AsyncLocalStorage(), running: 0 }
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

  awaitLoad(): void {
    if (this.#awaited++ === 0 && !this.isOver) this.loader?.limiter.lend(1)
  }

  gotLoad(): void {
    if (--this.#awaited === 0 && !this.isOver) this.loader?.limiter.lend(-1)
  }

  end(): void {
    this.isOver = true
    if (this.#awaited > 0) this.loader?.limiter.lend(-1)
    if (this.#nesting !== undefined) for (const end of this.#nesting.splice(0)) end()
    // A connection that the loader opened keeps its context for as long as it lives.
    this.loader = this.#dependencies = undefined
    // Before Node 24, an enabled storage slows down every promise of the process.
    if (--callers.running === 0) callers.storage.disable()
  }
}

export async function asWriter<T>(write: () => T | PromiseLike<T>): Promise<T> {
  const caller = new Caller()
  try {
    return await caller.run(write)
  } finally {
    caller.end()
  }
}
