import type { UpdateContext } from '../api/calls.js'
import { writeEntry } from '../features/write-behind/write-behind.js'
import type { Address } from '../keys/address.js'
import type { Call } from '../read/call.js'
import { callback, check, checkOptions } from '../runtime/options.js'
import { taken } from '../values/per-read.js'
import type { Marker } from '../write/writer.js'
import type { CacheParts } from './assemble.js'
import { UPDATE } from './call-schemas.js'

export type Write<T> = (context: UpdateContext) => T | PromiseLike<T>

export async function update<T>(
  cache: CacheParts,
  address: Address,
  write: Write<T>,
  options: unknown,
): Promise<T> {
  const { where, name, writer, locks, reader, auditor, reporter } = cache
  check(where, 'write', callback(), write)
  const { exclusive, verify } = checkOptions(where, UPDATE, options)
  if (verify && !reader.canLoad()) throw new TypeError(`${where}: verify needs a loader`)
  const run = (context: UpdateContext): Promise<T> => writer.update(address, () => write(context))
  const lock = (options: unknown): Promise<T> =>
    locks.run(`${where}: the lock of an exclusive update`, JSON.stringify([name, address.id]), run, options)
  const result = await (exclusive ? lock(exclusive === true ? {} : exclusive) : run({}))
  // The write stands, so a failure to verify it must not look like its own.
  if (verify) await auditor.verify(address).catch((error) => reporter.error(`${where}: verify failed`, error))
  return result
}

export async function put(
  cache: CacheParts,
  address: Address,
  value: unknown,
  call: Call | undefined,
): Promise<void> {
  const { where, policy, entries, writer, behind, addressing } = cache
  const store = policy.writer
  if (store === undefined)
    throw new TypeError(`${where}: put needs a writer; to store in the cache alone, use set`)
  const draft = entries.draft(address, value, call)
  const write = ({ isPlaced }: Marker): unknown =>
    behind?.enqueue(address, draft.payload) ??
    store([
      writeEntry(
        { ...address, key: addressing.intact(address) },
        taken(draft.value),
        cache.store.sequence(isPlaced),
      ),
    ])
  await writer.update(address, write, draft, behind === undefined)
}
