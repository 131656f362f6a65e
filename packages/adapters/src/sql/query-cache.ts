import { LRUCache } from 'lru-cache'
import type { Tiercel } from 'tiercel'
import { type Catalogue, Catalogues } from './catalogues.js'
import { type Dialect, EVERYTHING, type Plan, type Session, type Statement } from './dialect.js'
import type { QueryCacheOptions } from './options.js'
import { type PrismaExtension, prismaExtension } from './prisma.js'
import { Shapes, type StatementReport } from './shapes.js'
import { Tables } from './tables.js'

/** What `withCache` adds to a driver's module. */
export interface QueryCacheControls {
  /** For each shape of statement: its hits, or why it is not cached, or why it invalidates everything. */
  explain(): StatementReport[]
  /** Invalidates every cached result in the fleet, as after a change that was made by other means. */
  clear(): ReturnType<Tiercel['invalidateTag']>
  /** For Prisma's `$extends`. It lets the driver see which loader each query belongs to. */
  readonly prisma: PrismaExtension
}

/** A plan, and what it was made under. */
export interface Planned<C, V, R> {
  readonly plan: Plan<V, R>
  readonly session: Session
  readonly catalogue: Catalogue<C>
}

/** Plans are remembered up to this many characters of their statements. */
const PLANS_SIZE = 4_000_000
const PLAN_SIZE = 1000

/** What all connections of one driver module share. */
export class QueryCache<S extends Session, C, V, R> {
  readonly tables: Tables<V, R>
  readonly catalogues: Catalogues<C>
  readonly shapes = new Shapes()
  readonly controls: QueryCacheControls
  readonly #plans = new LRUCache<string, Planned<C, V, R>>({
    maxSize: PLANS_SIZE,
    maxEntrySize: PLANS_SIZE / 2,
  })

  constructor(
    readonly tiercel: Tiercel,
    options: QueryCacheOptions,
    readonly dialect: Dialect<S, C, V, R>,
  ) {
    this.tables = new Tables(tiercel, options, dialect.sizeOf)
    this.catalogues = new Catalogues(tiercel)
    this.controls = {
      explain: () => this.shapes.report(),
      clear: () => tiercel.invalidateTag(EVERYTHING),
      prisma: prismaExtension(tiercel),
    }
  }

  plan(sql: string, session: S, catalogue: Catalogue<C>): Planned<C, V, R> {
    const key = `${session.key.length}:${session.key}${sql}`
    const known = this.#plans.get(key)
    if (known?.catalogue === catalogue) return known
    const planned = { plan: this.dialect.plan(sql, session, catalogue.contents), session, catalogue }
    this.#plans.set(key, planned, { size: PLAN_SIZE + key.length })
    return planned
  }

  /** The plan of a statement that may be answered without a connection, if all have this session. */
  planAhead({ sql }: Pick<Statement<V, R, unknown>, 'sql'>, session: S): Planned<C, V, R> | undefined {
    const catalogue = this.catalogues.fresh(session)
    return catalogue && sql !== undefined ? this.plan(sql, session, catalogue) : undefined
  }

  /**
   * Answers a read from the cache or through `fetch`. If it can do neither, it gives the reason, or `false`, and leaves
   * the statement uncounted.
   */
  async read<T>(
    { plan, session, catalogue }: Planned<C, V, R>,
    { sql, values, raw, patience }: Pick<Statement<V, R, T>, 'sql' | 'values' | 'raw' | 'patience'>,
    fetch: () => Promise<R | undefined>,
  ): Promise<{ readonly answer: T } | string | false> {
    const { read } = plan
    if (read === undefined) return false
    if (raw === undefined) return 'its result is streamed or binary'
    const refusal = read.refuse?.(values)
    if (refusal !== undefined) return refusal
    const key = JSON.stringify([session.key, catalogue.version, sql, raw.key])
    const { result, outcome } = await this.tables
      .answer({ read, values, key, patience, fetch })
      .catch((error: unknown) => {
        this.shapes.count(plan)
        throw error
      })
    if (result === undefined) return outcome !== true && outcome
    this.shapes.count(plan, outcome)
    return { answer: raw.replay(result, 0) }
  }
}
