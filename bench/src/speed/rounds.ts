import type { Forked } from '../forked.js'
import { percentile } from '../workload.js'
import type { Round } from './case.js'

export interface Runner {
  readonly name: string
  readonly worker: Pick<Forked, 'ask' | 'end'>
  readonly rounds: (Round & { readonly redisSeconds: number })[]
}

const WARM_UP_ROUNDS = { least: 10, most: 20 }
/** V8 optimises by the count of calls, and until then a rate can be level at a third of its final height. */
const WARM_UP_OPERATIONS = 5000
/** After this many rounds, a peer that has never come near the fastest peer's median has no more. */
const TRIAL_ROUNDS = 3
const NEAR = 0.75
/** From half of the rounds on, a case ends once the standard error of each of its medians is below this share. */
const PRECISION = 0.02

const ratesOf = ({ rounds }: Runner): number[] => rounds.map(({ rate }) => rate)
export const medianRate = (runner: Runner): number => percentile(ratesOf(runner), 0.5)

/** Each round is compared with its neighbour in time. */
export function ratiosOf(first: Runner, rival: Runner): number[] {
  return rival.rounds.map(({ rate }, round) => (first.rounds[round] as Round).rate / rate)
}

/** The standard error of a median is about the interquartile range over the root of the count. */
function isPrecise(figures: number[]): boolean {
  const spread = percentile(figures, 0.75) - percentile(figures, 0.25)
  return spread / Math.sqrt(figures.length) < PRECISION * percentile(figures, 0.5)
}

/** Runs until three rounds in a row have not beaten the best before them by 3%. */
export async function warmUp(worker: Runner['worker'], ms: number): Promise<void> {
  const rates: number[] = []
  let operations = 0
  const isWarm = (): boolean =>
    rates.length >= WARM_UP_ROUNDS.least &&
    operations >= WARM_UP_OPERATIONS &&
    Math.max(...rates.slice(-3)) <= 1.03 * Math.max(...rates.slice(0, -3))
  while (rates.length < WARM_UP_ROUNDS.most && !isWarm()) {
    const round = await worker.ask<Round>(ms)
    rates.push(round.rate)
    operations += round.operations
  }
}

/** The contenders take turns, so that a slow spell of the machine hits them alike. */
export async function takeTurns(
  runners: readonly Runner[],
  rounds: number,
  ms: number,
  redisSeconds: () => Promise<number>,
): Promise<void> {
  let [first, ...rivals] = runners as [Runner, ...Runner[]]
  for (let round = 1; round <= rounds; round++) {
    for (const runner of [first, ...rivals]) {
      const before = await redisSeconds()
      const figures = await runner.worker.ask<Round>(ms)
      runner.rounds.push({ ...figures, redisSeconds: (await redisSeconds()) - before })
    }
    if (round === TRIAL_ROUNDS) {
      const fastest = Math.max(...rivals.map(medianRate))
      rivals = rivals.filter((rival) => Math.max(...ratesOf(rival)) >= NEAR * fastest)
    }
    const figures = rivals.length > 0 ? rivals.map((rival) => ratiosOf(first, rival)) : [ratesOf(first)]
    if (round >= Math.max(rounds / 2, 5) && figures.every(isPrecise)) return
  }
}
