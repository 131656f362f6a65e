import { Decimal } from '@prisma/client/runtime/client'
import type { Cache, PlainPolicy, Tiercel } from 'tiercel'
import { queryKey } from '../queries/key.js'
import { mayWrite } from '../queries/sql.js'
import { type DataModel, Models } from './models.js'

export interface PrismaCacheOptions {
  /** The models whose reads are cached, as the schema names them, each with its policy. */
  readonly models: Readonly<Record<string, PlainPolicy & { readonly expireAfterWrite?: number | string }>>
  /** Starts the names of its caches and tags. Each database needs its own. Default: `'prisma'`. */
  readonly name?: string | undefined
}

interface Client {
  readonly _runtimeDataModel: { readonly models: DataModel }
  $extends(extension: object): unknown
  $transaction(...args: unknown[]): Promise<unknown>
}

interface Operation {
  readonly model?: string
  readonly operation: string
  readonly args: object
  readonly __internalParams?: { readonly transaction?: unknown; readonly dataPath?: unknown }
  query(args: object): Promise<unknown>
}

const READS = /^(find|count|aggregate|groupBy)/
const DECIMAL = {
  class: Decimal,
  encode: (value: Decimal) => value.toJSON(),
  decode: (text: string) => new Decimal(text),
}

/** The text of a raw query, which comes as a string, as a list that starts with one, or as a template. */
function sqlOf(args: unknown): string {
  const first: unknown = Array.isArray(args) ? args[0] : args
  return [Object(first).strings ?? first].flat().join(' ')
}

/** Extends a Prisma client to cache the chosen models, and to invalidate them after each commit. Apply it first. */
export function withCache<C extends object>(
  prisma: C,
  tiercel: Tiercel,
  { models: policies, name = 'prisma' }: PrismaCacheOptions,
): C {
  const client = prisma as unknown as Client
  const models = new Models(client._runtimeDataModel.models)
  const caches = new Map<string | undefined, Cache<string, unknown, unknown>>()
  for (const [model, policy] of Object.entries(policies)) {
    if (!models.all.includes(model))
      throw new TypeError(`withCache: there is no model ${model}; the models are ${models.all.join(', ')}`)
    caches.set(
      model,
      tiercel.cache(`${name}:${model}`, { ...policy, values: 'copied', classes: { Decimal: DECIMAL } }),
    )
  }
  const tagsOf = (names: Iterable<string>): string[] => Array.from(names, (model) => `${name}:${model}`)
  /** The models that each open transaction may have written. */
  const open = new Set<Set<string>>()

  function $allOperations({
    model,
    operation,
    args,
    query,
    __internalParams: internal,
  }: Operation): Promise<unknown> {
    const isInTransaction = internal === undefined ? open.size > 0 : internal.transaction !== undefined
    if (
      model === undefined ? operation.startsWith('$query') && !mayWrite(sqlOf(args)) : READS.test(operation)
    ) {
      const cache = caches.get(model)
      if (cache === undefined || model === undefined || isInTransaction) return query(args)
      const call = { loader: async () => query(args), tags: tagsOf(models.read(model, args)) }
      return cache.get(queryKey(operation, args, internal?.dataPath), call)
    }
    const written = model === undefined ? models.all : models.written(model, operation, args)
    // Which of the open transactions this is cannot be told, so each of them invalidates it.
    if (isInTransaction) for (const each of open) for (const changed of written) each.add(changed)
    if (isInTransaction && open.size > 0 && internal !== undefined) return query(args)
    return query(args).finally(() => tiercel.invalidateTag(tagsOf(written)))
  }

  async function $transaction(this: unknown, ...args: unknown[]): Promise<unknown> {
    const written = new Set<string>()
    open.add(written)
    try {
      return await client.$transaction.apply(this, args)
    } finally {
      open.delete(written)
      await tiercel.invalidateTag(tagsOf(written))
    }
  }

  return client.$extends({ name: 'tiercel', query: { $allOperations }, client: { $transaction } }) as C
}
