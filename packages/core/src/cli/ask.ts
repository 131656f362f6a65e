import type { Tiercel } from '../api/tiercel.js'
import { Instance } from '../instance/instance.js'
import type { Answer, Question } from '../instance/questions.js'
import type { Answers } from '../store/redis/questions.js'

/** Resolves within a second, with an answer from each living instance that has a cache. */
export function ask<Q extends Question>(tiercel: Tiercel, question: Q): Promise<Answers<Answer<Q['about']>>> {
  return Instance.redisOf(tiercel).questions.ask(question)
}
