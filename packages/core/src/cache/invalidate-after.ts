import type { Changed } from '../api/instance.js'
import { runWrite } from '../dependencies/transaction.js'
import { scopeText } from '../keys/address.js'
import type { KeyId } from '../keys/key.js'
import { cacheTag, invalidatedTags } from '../keys/tags.js'
import { callback, check, checkOptions } from '../runtime/options.js'
import { ignore } from '../runtime/reporter.js'
import { MarkedTags } from '../write/marked-tags.js'
import type { Marker } from '../write/writer.js'
import type { CacheParts, Shared } from './assemble.js'
import { SCOPED } from './call-schemas.js'
import { Facade } from './facade.js'

/** What to invalidate for a user's tags: in every tenant, unless the options name one. */
export function tagsToInvalidate(where: string, tags: unknown, options: unknown): string[] {
  const { scope } = checkOptions(where, SCOPED, options)
  return invalidatedTags(where, tags, scope === undefined ? scope : scopeText(where, scope))
}

/** Runs `work`, and once it has settled invalidates all that it said it changed. */
export async function invalidateAfter<T>(
  work: (changed: Changed) => T | PromiseLike<T>,
  { outbox, fleet, tags, closing }: Shared,
): Promise<T> {
  check('invalidateAfter', 'its argument', callback(), work)
  const markers = new Map<CacheParts, Map<KeyId, Promise<Marker>>>()
  const cleared = new Map<CacheParts, MarkedTags>()
  const tagged = new MarkedTags({
    ...{ where: 'invalidateAfter', tags, outbox, closing },
    strong: () => fleet.strong,
    invalidate: (names, marker) => outbox.invalidateTags(names, marker),
  })
  // It is then too late for a marker, but not for an invalidation.
  let isOver = false

  const changed = async (cache: unknown, key: unknown): Promise<void> => {
    const parts = partsOf(cache, 'changed() takes a cache, as tiercel.cache() returns, and then a key')
    const address = parts.addressing.of(key)
    if (isOver) return void (await parts.invalidator.invalidate(address.id))
    const marked = markers.get(parts) ?? new Map<KeyId, Promise<Marker>>()
    const marker = marked.get(address.id) ?? parts.writer.mark(address)
    markers.set(parts, marked.set(address.id, marker))
    await marker
  }
  changed.tag = (given: unknown, options?: unknown): Promise<void> => {
    const names = tagsToInvalidate('changed.tag', given, options)
    const marking = isOver ? outbox.invalidateTags(names).then(ignore) : tagged.mark(names)
    // Its caller need not await it, and then has the closing invalidation alone.
    marking.catch(ignore)
    return marking
  }
  changed.clear = async (cache: unknown): Promise<void> => {
    const parts = partsOf(cache, 'changed.clear() takes a cache, as tiercel.cache() returns')
    if (isOver) return void (await parts.invalidator.clear())
    const marked = cleared.get(parts) ?? parts.markClear()
    cleared.set(parts, marked)
    await marked.mark([cacheTag(parts.name)])
  }

  const end = outbox.begin()
  const close = async (): Promise<void> => {
    isOver = true
    const all = [...markers.values()].flatMap((marked) => [...marked.values()])
    // A marker that could not be placed has been its own caller's error.
    const unmarking = all.map((marker) => marker.then(({ unmark }) => unmark(), ignore))
    const closed = await Promise.allSettled([
      ...unmarking,
      ...[tagged, ...cleared.values()].map((marked) => marked.unmark()),
    ])
    end()
    for (const each of closed) if (each.status === 'rejected') throw each.reason
  }
  return runWrite(() => work(changed), close)
}

function partsOf(cache: unknown, usage: string): CacheParts {
  const parts = Facade.partsOf(cache)
  if (parts === undefined) throw new TypeError(`invalidateAfter: ${usage}`)
  parts.state.checkOpen()
  return parts
}
