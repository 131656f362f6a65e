import { encodeMessage, type Question } from '@tiercel/invalidation/internal'
import { ignore, type Reporter } from '../../runtime/reporter.js'
import { withTimeout } from '../../runtime/timers.js'
import { tellScript } from './scripts/beat.js'
import type { Stamps } from './stamps.js'

export interface Answers<T> {
  /** Each with the `id` of its instance. */
  readonly answers: (T & { readonly id: string })[]
  /** How many instances heard the question and did not answer in time. */
  readonly silent: number
}

const ANSWER_WITHIN = 1000

/** JSON has no `Infinity`, but reads a number that is too large as one. */
function toJson(value: unknown): string {
  const INFINITY = '\ud800'
  return JSON.stringify(value ?? null, (_name, part) =>
    part === Number.POSITIVE_INFINITY ? INFINITY : part,
  ).replaceAll(/(?<!\\)"\\ud800"/g, '1e999')
}

/** Puts a question to every instance over the bus, and answers those of others. Nothing is sent until somebody asks. */
export class Questions {
  /** Gives this instance's answer, if it has one. */
  answer: (question: unknown) => unknown = ignore
  readonly #open = new Map<number, (from: string, answer: object | null) => void>()
  #count = 0

  constructor(
    private readonly stamps: Stamps,
    private readonly reporter: Reporter,
  ) {}

  async ask<T>(question: object): Promise<Answers<T>> {
    const number = ++this.#count
    const answers: Answers<T>['answers'] = []
    let [heard, listeners] = [0, Number.POSITIVE_INFINITY]
    let check = ignore
    const complete = new Promise<void>((resolve) => {
      check = () => (heard >= listeners ? resolve() : undefined)
    })
    this.#open.set(number, (id, answer) => {
      if (answer !== null) answers.push({ ...(answer as T), id })
      heard++
      check()
    })
    try {
      listeners = await this.#tell(this.stamps.home.keyspace.notices, 'question', number, question)
      check()
      await withTimeout(complete, ANSWER_WITHIN, Error).catch(ignore)
      return { answers, silent: Math.max(0, listeners - heard) }
    } finally {
      this.#open.delete(number)
    }
  }

  receive({ kind, from, number, json }: Question): void {
    const respond = async (): Promise<unknown> =>
      kind === 'answer'
        ? this.#open.get(number)?.(from, JSON.parse(json))
        : this.#tell(
            this.stamps.home.keyspace.channelOf(from),
            'answer',
            number,
            this.answer(JSON.parse(json)),
          )
    respond().catch((error) =>
      this.reporter.error('a question of the tiercel command went unanswered', error),
    )
  }

  /** Resolves to the number of listeners. */
  async #tell(channel: string, kind: Question['kind'], number: number, body: unknown): Promise<number> {
    const { home, instance } = this.stamps
    const message = encodeMessage({ kind, from: instance, number, json: toJson(body) })
    return (await home.run<[number]>(tellScript, [], [channel, message])).rest[0]
  }
}
