import { encodeMessage } from '@tiercel/invalidation/internal'
import type { Mode } from '../../api/policy.js'
import { ignore } from '../../runtime/reporter.js'
import type { HomeSlot } from './home.js'
import { chooseModesScript } from './scripts/modes.js'

interface Choice {
  /** `undefined` once the mode has been handed back to each instance's policy. */
  readonly mode: Mode | undefined
  /** On the home's clock. */
  readonly at: number
}

const MODES: readonly Mode[] = ['normal', 'shadow', 'bypass']

function lineOf([cache, { mode, at }]: [string, Choice]): string {
  return `${encodeURIComponent(cache)} ${mode ?? 'policy'} ${at}`
}

/**
 * The modes that operators have chosen for the fleet. They come with every heartbeat and sync, so no lost message hides
 * one. An instance that knows of a later choice than Redis does, as after a restart, writes it back.
 */
export class Modes {
  readonly #choices = new Map<string, Choice>()
  /** What Redis last showed, if it lacked nothing. */
  #complete: string | undefined = ''

  constructor(
    private readonly home: HomeSlot,
    private readonly instance: string,
    private readonly chosen: (cache: string, mode: Mode | undefined) => void,
  ) {}

  of(cache: string): Mode | undefined {
    return this.#choices.get(cache)?.mode
  }

  /** Reads the choices that are in force. */
  async all(): Promise<Map<string, Mode>> {
    await this.#write([])
    return new Map([...this.#choices].flatMap(([cache, { mode }]) => (mode ? [[cache, mode] as const] : [])))
  }

  set(cache: string, mode: Mode | undefined): Promise<void> {
    return this.#write([[cache, { mode, at: 0 }]])
  }

  observe(lines: string): void {
    if (lines === this.#complete) return
    const stored = new Map<string, number>()
    for (const [, name = '', given, time] of lines.matchAll(/(\S+) (\S+) (\d+)/g)) {
      const [cache, mode, at] = [
        decodeURIComponent(name),
        MODES.find((known) => known === given),
        Number(time),
      ]
      stored.set(cache, at)
      if (at <= (this.#choices.get(cache)?.at ?? 0)) continue
      this.#choices.set(cache, { mode, at })
      this.chosen(cache, mode)
    }
    const lost = [...this.#choices].filter(([cache, { at }]) => at > (stored.get(cache) ?? 0))
    this.#complete = lost.length === 0 ? lines : undefined
    if (lost.length > 0) this.#write(lost).catch(ignore)
  }

  async #write(choices: [string, Choice][]): Promise<void> {
    const notice = encodeMessage({ kind: 'mode', from: this.instance })
    const args = [choices.map(lineOf).join('\n'), this.home.keyspace.notices, notice]
    this.observe((await this.home.run<[string]>(chooseModesScript, [], args)).rest[0])
  }
}
