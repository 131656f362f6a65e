import { clip, elapsed, pad, printable, timeOfDay, widthOf } from '../text.js'
import type { Change } from './events.js'

export interface Watched extends Change {
  /** When it arrived, in ISO 8601. */
  readonly time: string
  /** Release 0.1.0 gives neither. */
  readonly sender: string | undefined
  readonly arrivalMs: number | undefined
}

const LONGEST_OPERATION = 'invalidate'.length
/** Below these widths a terminal has no room for the sender, and then for the milliseconds. */
const [WIDE, MEDIUM] = [76, 56]

/** Lays out rows that come one at a time. A column widens when a longer name comes, and never narrows. */
export class Lines {
  #sender: number
  #cache: number

  constructor(senders: readonly string[], caches: readonly string[]) {
    const widest = (names: string[]): number => Math.max(...names.map((name) => widthOf(printable(name))))
    this.#sender = widest(['sender', ...senders])
    this.#cache = widest(['cache', ...caches])
  }

  titles(width: number): string {
    return clip(`${this.#start(width, 'time', 'took', 'sender', 'cache', 'operation')}what`, width)
  }

  row(event: Watched, width: number): string {
    const { time, arrivalMs, sender = '-', cache = '-', operation, keys, tags, scope } = event
    const took = arrivalMs === undefined ? '-' : elapsed(arrivalMs)
    const start = this.#start(width, timeOfDay(time), took, printable(sender), printable(cache), operation)
    const items = (keys ?? tags ?? [event.cache === undefined ? '(all caches)' : '(all keys)']).map(String)
    const lead = `${scope === undefined ? '' : `[${scope}] `}${tags ? 'tag ' : ''}`
    const what = printable(lead + items.join(', '))
    const room = width - widthOf(start)
    const count = items.length > 1 && widthOf(what) > room ? ` (${items.length})` : ''
    return clip(start + clip(what, room - count.length) + count, width)
  }

  #start(
    width: number,
    time: string,
    took: string,
    sender: string,
    cache: string,
    operation: string,
  ): string {
    const most = Math.floor(width / 5)
    const name = (text: string, columns: number): string => pad(clip(text, most), Math.min(columns, most))
    this.#sender = Math.max(this.#sender, widthOf(sender))
    this.#cache = Math.max(this.#cache, widthOf(cache))
    const cells = [
      ...(width < MEDIUM ? [pad(time.slice(0, 8), 8)] : [pad(time, 12), pad(took, 5, 'right')]),
      ...(width < WIDE ? [] : [name(sender, this.#sender)]),
      name(cache, this.#cache),
      pad(operation, LONGEST_OPERATION),
      '',
    ]
    return cells.join(width < MEDIUM ? ' ' : '  ')
  }
}
