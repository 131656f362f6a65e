import { batched } from '../../client/batcher.js'
import type { HomeSlot, Ticks } from './home.js'
import { KEEP_MS } from './scripts/roll.js'
import { readTagsScript, TAGS_PER_COMMAND } from './scripts/tags.js'

/** The latest invalidation of any of some tags, and the end of their last marker. */
export type TagTicks = Omit<Ticks, 'tagTick'>

type Ask = (tags: readonly string[]) => Promise<TagTicks>

/** Reads the ticks of tags, in batches. */
export class TagReader {
  /** Lives are rounded up to a power of two, so that one command serves many entries. A look has its own sign. */
  readonly #asks = new Map<number, Ask>()

  constructor(
    private readonly home: HomeSlot,
    private readonly observe: (ticks: Ticks) => void,
  ) {}

  /** For an entry that is about to be stored: Redis then remembers its tags for `life`. */
  remember(tags: readonly string[], life: number): Promise<TagTicks> {
    return this.#askFor(life, 1)(tags)
  }

  /** For an entry that has been read. It leaves out markers, and `life` is only for a tag that Redis has forgotten. */
  look(tags: readonly string[], life: number): Promise<TagTicks> {
    return this.#askFor(life, -1)(tags)
  }

  #askFor(life: number, sign: 1 | -1): Ask {
    const rounded = Math.min(KEEP_MS, 2 ** Math.ceil(Math.log2(Math.max(life, 1000))))
    let ask = this.#asks.get(sign * rounded)
    if (ask === undefined) {
      ask = batched((questions: (readonly string[])[]) => this.#read(questions, rounded, sign === 1))
      this.#asks.set(sign * rounded, ask)
    }
    return ask
  }

  async #read(questions: (readonly string[])[], life: number, isForFill: boolean): Promise<TagTicks[]> {
    const { home } = this
    const indexes = new Map<string, number>()
    for (const tags of questions)
      for (const tag of tags) if (!indexes.has(tag)) indexes.set(tag, indexes.size)
    const keys = home.keyspace.tags([...indexes.keys()])
    const args = [home.keyspace.home('tag', ''), life, isForFill ? 1 : 0]
    const [ticks, markers] = [[] as number[], new Map<number, number>()]
    const epochs = new Set<number>()
    for (let start = 0; start < keys.length; start += TAGS_PER_COMMAND) {
      const some = keys.slice(start, start + TAGS_PER_COMMAND)
      const reply = await home.run<[number[], [number, number][]]>(readTagsScript, some, args)
      this.observe(reply)
      epochs.add(reply.epoch)
      ticks.push(...reply.rest[0])
      for (const [index, end] of reply.rest[1]) markers.set(start + index, end)
    }
    const [epoch = 0] = epochs.size === 1 ? epochs : []
    return questions.map((tags) => {
      let [tick, markedUntil] = [0, 0]
      for (const tag of tags) {
        const index = indexes.get(tag) as number
        tick = Math.max(tick, ticks[index] as number)
        markedUntil = Math.max(markedUntil, markers.get(index) ?? 0)
      }
      return { epoch, tick, markedUntil }
    })
  }
}
