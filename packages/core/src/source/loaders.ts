import { outside } from '@tiercel/invalidation'
import type { Addressing } from '../keys/address.js'
import { encodeKey, type KeyId } from '../keys/key.js'
import type { Pending } from '../redis/batcher.js'
import type { Calls } from './calls.js'
import type { AnyBatchLoader, AnyLoader, Request, Source } from './source.js'
import type { Wave, Waves } from './waves.js'

export interface LoadersParts {
  readonly where: string
  readonly addressing: Addressing
  readonly calls: Calls
  readonly loader: AnyLoader | undefined
}

interface Batched extends Pending<unknown> {
  readonly request: Request
}

const NO_CONTEXT = { enter: outside }

/** Calls the loader once for each key. */
export function singleSource({ addressing, calls, loader }: LoadersParts): Source {
  return (request) =>
    calls.make([request], request, (context) =>
      ((request.loader ?? loader) as AnyLoader)(addressing.intact(request), context),
    )
}

/** Calls the batch loader once for each wave and tenant. A lone key goes to `loader`, where there is one. */
export function batchSource(parts: LoadersParts, batchLoader: AnyBatchLoader, waves: Waves): Source {
  const { where, addressing, calls } = parts
  const single = singleSource(parts)
  const batches = new WeakMap<Wave, Map<string | undefined, Batched[]>>()

  async function load(batch: Batched[]): Promise<unknown[]> {
    const requests = batch.map(({ request }) => request) as [Request, ...Request[]]
    if (requests.length === 1 && parts.loader !== undefined) return [await single(requests[0])]
    let ids: KeyId[] = []
    const rows = await calls.make(requests, NO_CONTEXT, (context) => {
      const keys = requests.map((request) => addressing.intact(request))
      ids = keys.map(encodeKey)
      return batchLoader([...new Map(ids.map((id, index) => [id, keys[index]])).values()], context)
    })
    if (!(rows instanceof Map)) {
      throw new TypeError(
        `${where}: batchLoader must return a Map from keys to values, such as new Map(rows.map((row) => [row.id, row]))`,
      )
    }
    // A driver may give back 42n or '42' for 42, and an array key is never the same object.
    const byId = new Map(Array.from(rows, ([key, value]) => [encodeKey(key), value]))
    return ids.map((id) => byId.get(id))
  }

  function dispatch(batch: Batched[]): void {
    load(batch).then(
      (values) => {
        for (const [index, { resolve }] of batch.entries()) resolve(values[index])
      },
      (error: unknown) => {
        for (const { reject } of batch) reject(error)
      },
    )
  }

  return (request) => {
    if (request.loader !== undefined) return single(request)
    return new Promise((resolve, reject) => {
      const wave = request.wave ?? waves.enter()
      request.wave = undefined
      const scopes = batches.get(wave) ?? new Map<string | undefined, Batched[]>()
      batches.set(wave, scopes)
      const batch = scopes.get(request.scope) ?? []
      if (batch.push({ request, resolve, reject }) === 1) {
        scopes.set(request.scope, batch)
        wave.whenComplete(() => dispatch(batch))
      }
      wave.leave()
    })
  }
}
