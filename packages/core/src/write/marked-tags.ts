import type { Delivery } from '../api/calls.js'
import type { LocalTags } from '../local/tags.js'
import { ignore } from '../runtime/reporter.js'
import { type Cancel, keepAlive } from '../runtime/timers.js'
import { MARKER_MS, Operation, type TagMarker } from '../store/store.js'
import { newToken } from '../store/token.js'
import type { Outbox } from './outbox.js'
import { confirmWrite, refuseWrite } from './strong.js'

export interface MarkedTagsParts {
  readonly where: string
  readonly tags: LocalTags
  readonly outbox: Outbox
  readonly closing: AbortSignal
  /** The longest `maxStaleness` of the strong caches that the tags may concern, or 0. */
  strong(): number
  invalidate(tags: readonly string[], marker: TagMarker): Promise<Delivery>
}

/** The tags that one write changes. Nothing that carries one is cached until they are unmarked, or this process dies. */
export class MarkedTags {
  readonly #token = newToken()
  /** Each with the outcome of its marking, and what ends its write on this instance. */
  readonly #marked = new Map<string, { marking: Promise<Delivery>; end(): void }>()
  /** Tags that are named in one step travel together. */
  #next: { readonly tags: string[]; readonly marking: Promise<Delivery> } | undefined
  #stopRenewing: Cancel | undefined

  constructor(private readonly parts: MarkedTagsParts) {}

  async mark(tags: readonly string[]): Promise<void> {
    const { where, strong } = this.parts
    const deliveries = await Promise.all(new Set(tags.map((tag) => this.#mark(tag))))
    if (deliveries.includes('queued') && strong() > 0)
      throw refuseWrite(where, 'Redis has not confirmed its marker')
  }

  async unmark(): Promise<void> {
    if (this.#marked.size === 0) return
    const { where, closing, outbox, strong } = this.parts
    const marked = [...this.#marked.values()]
    const tags = [...this.#marked.keys()]
    const deliveries = await Promise.all(new Set(marked.map(({ marking }) => marking)))
    this.#stopRenewing?.()
    for (const { end } of marked) end()
    const isQueued = (await this.#send(tags, Operation.unmark)) === 'queued'
    // A marker that could not be placed has been its own caller's error.
    if (isQueued && strong() > 0 && !deliveries.includes('queued'))
      await confirmWrite(outbox.delivered(tags), { where, closing, strong: strong() })
  }

  #mark(tag: string): Promise<Delivery> {
    const known = this.#marked.get(tag)
    if (known !== undefined) return known.marking
    this.#next ??= { tags: [], marking: Promise.resolve().then(() => this.#sendNext()) }
    this.#next.tags.push(tag)
    this.#marked.set(tag, { marking: this.#next.marking, end: this.parts.tags.writing.begin(tag) })
    return this.#next.marking
  }

  #sendNext(): Promise<Delivery> {
    const tags = this.#next?.tags ?? []
    this.#next = undefined
    // Each renewal is a broadcast, which tells the other instances to go on looking for the marker.
    this.#stopRenewing ??= keepAlive(MARKER_MS, () =>
      this.#send([...this.#marked.keys()], Operation.mark).catch(ignore),
    )
    return this.#send(tags, Operation.mark)
  }

  #send(tags: readonly string[], operation: TagMarker['operation']): Promise<Delivery> {
    return this.parts.invalidate(tags, { operation, token: this.#token })
  }
}
