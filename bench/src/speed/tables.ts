import { markdownTable, percentile, sum } from '../workload.js'
import type { Case } from './case.js'
import { medianRate, type Runner, ratiosOf } from './rounds.js'

export interface Result {
  readonly entry: Case
  readonly runners: readonly Runner[]
}

type Row = (string | number)[]

const libraryOf = ({ name }: Runner): string => name.split(',')[0] as string
const median = (figures: number[]): number => percentile(figures, 0.5)

/** The first contender, and each other library in its fastest configuration. */
function bestOfEach({ runners }: Result): Runner[] {
  return Array.from(new Set(runners.map(libraryOf)), (library) =>
    runners
      .filter((runner) => libraryOf(runner) === library)
      .reduce((best, runner) => (medianRate(runner) > medianRate(best) ? runner : best)),
  )
}

/** The ratio to whichever rival did best, of those that ran to the end, and its name if there were several. */
function verdict({ runners }: Result): string[] {
  const [first, ...rivals] = runners as [Runner, ...Runner[]]
  const [best] = rivals
    .filter(({ rounds }) => rounds.length === first.rounds.length)
    .map((rival) => ({ rival, ratio: median(ratiosOf(first, rival)) }))
    .sort((a, b) => a.ratio - b.ratio)
  return best ? [`${best.ratio.toFixed(2)}x`, ...(rivals.length > 1 ? [libraryOf(best.rival)] : [])] : []
}

const redisMicroseconds = ({ rounds }: Runner): number =>
  median(rounds.map(({ redisSeconds, operations }) => (1e6 * redisSeconds) / operations))

function tallyTable(result: Result): string {
  const rows = bestOfEach(result).map((runner): Row => {
    const { rounds } = runner
    const latencies = rounds.flatMap((round) => round.latencies)
    const loads = sum(rounds.map((round) => round.loads)) / sum(rounds.map((round) => round.operations))
    return [libraryOf(runner), median(latencies), percentile(latencies, 0.99), loads]
  })
  return `${result.entry.name}:\n\n${markdownTable([['Cache', 'p50 ms', 'p99 ms', 'Loads a key'], ...rows])}`
}

/** For cases that have the same contenders. */
function rateTables(results: readonly Result[]): string[] {
  const [sample] = results as [Result]
  const table = (
    title: string,
    figure: (runner: Runner) => number,
    last: (result: Result) => string[],
  ): string => {
    const head = [
      'Case',
      'Callers',
      ...bestOfEach(sample).map(libraryOf),
      ...['Ratio', 'Against'].slice(0, last(sample).length),
    ]
    const rows = results.map(
      (result): Row => [
        result.entry.name,
        result.entry.callers,
        ...bestOfEach(result).map(figure),
        ...last(result),
      ],
    )
    return `${title}:\n\n${markdownTable([head, ...rows])}`
  }
  const rates = table('Operations a second', medianRate, verdict)
  // With latency Redis is nearly idle, and its time goes on waking up.
  if (sample.entry.hasLatency) return [rates]
  return [rates, table('Redis’s CPU for each operation, in µs', redisMicroseconds, () => [])]
}

export function tablesOf(results: readonly Result[]): string[] {
  const rated = results.filter(({ entry }) => !entry.isTallied)
  const columnsOf = ({ runners }: Result): string => runners.map(({ name }) => name).join()
  return [
    ...[...new Set(rated.map(columnsOf))].flatMap((columns) =>
      rateTables(rated.filter((result) => columnsOf(result) === columns)),
    ),
    ...results.filter(({ entry }) => entry.isTallied).map(tallyTable),
  ]
}
