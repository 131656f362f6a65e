import type { Tiercel } from '../api/tiercel.js'
import { Instance } from '../instance/instance.js'
import type { Answer, Question } from '../instance/questions.js'
import type { Answers } from '../store/redis/questions.js'

/** What a command answers, so that another does not take it for an instance of the application. */
interface CommandAnswer {
  readonly subscriptions: number
}

export interface FleetAnswers<About extends Question['about']> extends Answers<Answer<About>> {
  /** How many of the subscriptions to invalidations are those of commands, this one included. */
  readonly commandSubscriptions: number
}

export function answerAsCommand(tiercel: Tiercel, subscriptions: number): void {
  Instance.redisOf(tiercel).questions.answer = (): CommandAnswer => ({ subscriptions })
}

/** Resolves within a second, with an answer from each living instance that has a cache, in the order of their names. */
export async function ask<Q extends Question>(
  tiercel: Tiercel,
  question: Q,
): Promise<FleetAnswers<Q['about']>> {
  const { questions, activity } = Instance.redisOf(tiercel)
  // An idle instance sends no heartbeats, and would not notice that the answers go to a dead subscriber.
  activity.note()
  const { answers, silent } = await questions.ask<Answer<Q['about']> | CommandAnswer>(question)
  return {
    answers: answers
      .filter((answer) => 'caches' in answer)
      .sort((one, other) => one.instance.localeCompare(other.instance, 'en', { numeric: true })),
    silent,
    commandSubscriptions: answers.reduce(
      (sum, answer) => sum + ('caches' in answer ? 0 : answer.subscriptions),
      0,
    ),
  }
}

/** What each instance that has the cache has said of it. */
export function reportsOn<Report extends { readonly name: string }>(
  cache: string,
  answers: readonly { readonly instance: string; readonly caches: readonly Report[] }[],
): (Report & { readonly instance: string })[] {
  return answers.flatMap(({ instance, caches }) =>
    caches.filter(({ name }) => name === cache).map((report) => ({ instance, ...report })),
  )
}
