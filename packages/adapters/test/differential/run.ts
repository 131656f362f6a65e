import type { Round, Statement, Step } from './model.js'
import { type Difference, play, type Stage, type Tally } from './play.js'
import { makeRound } from './rounds.js'

export interface Options {
  /** Each round takes the next seed, and the scene that this seed falls on. */
  readonly seed: number
  /** Only the scenes whose names start with this. */
  readonly scene?: string
  /** Writes, transactions and migrations in each round. */
  readonly length?: number
  /** For how long a failing round is shortened. */
  readonly shortenMs?: number
  isDone(tally: Totals): boolean
}

export interface Totals extends Tally {
  rounds: number
}

/** Plays rounds until it is done, or one has a difference, which `failure` then describes. */
export async function run(stage: Stage, options: Options): Promise<Totals & { failure?: string }> {
  const { scene: wanted = '', length = 40, shortenMs = 20_000 } = options
  const { name: driver, scenes } = stage.database
  const names = Object.keys(scenes).filter((name) => name.startsWith(wanted))
  if (names.length === 0)
    throw new Error(`No scene's name starts with "${wanted}"; there are: ${Object.keys(scenes).join(', ')}`)
  const totals = { rounds: 0, hits: 0, reads: 0, sent: 0 }
  for (let seed = options.seed; !options.isDone(totals); seed++) {
    const name = names[seed % names.length]
    const round = makeRound(seed, scenes[name], driver === 'pg', length)
    const difference = await play(stage, round, totals)
    totals.rounds++
    if (difference === undefined) continue
    const command = `npm run differential -- ${driver} --scene '${name}' --seed ${seed} --length ${length} --rounds 1`
    return {
      ...totals,
      failure: `${command}\n${describe(...(await shorten(stage, round, difference, shortenMs)))}`,
    }
  }
  return totals
}

/** Drops the other reads, and then ever smaller runs of steps, as long as there is still a difference. */
async function shorten(
  stage: Stage,
  round: Round,
  difference: Difference,
  ms: number,
): Promise<[Round, Difference]> {
  const deadline = Date.now() + ms
  let best: [Round, Difference] = [{ ...round, steps: round.steps.slice(0, difference.at + 1) }, difference]
  async function attempt(change: Partial<Round>): Promise<boolean> {
    const shorter = { ...best[0], ...change }
    const found = Date.now() < deadline && (await play(stage, shorter, { hits: 0, reads: 0, sent: 0 }))
    if (found) best = [{ ...shorter, steps: shorter.steps.slice(0, found.at + 1) }, found]
    return Boolean(found)
  }
  await attempt({ reads: round.reads.filter((read) => read === difference.statement) })
  for (let size = best[0].steps.length >> 1; size > 0; size >>= 1)
    for (let start = 0; start + size < best[0].steps.length; )
      if (
        !(await attempt({
          steps: best[0].steps.filter((_, index) => index < start || index >= start + size),
        }))
      )
        start += size
  return best
}

function describe({ setup, steps }: Round, { on, statement, cached, bare }: Difference): string {
  const text = ({ sql, values, via }: Statement) =>
    `${sql}${values ? `  ${JSON.stringify(values)}` : ''}${via ? ` (${via})` : ''}`
  const lines = (step: Step): string[] => {
    if ('send' in step) return step.send.map((each) => `${step.on}: ${text(each)}`)
    if ('race' in step) return step.race.flatMap(lines).map((line) => `racing, ${line}`)
    if ('check' in step) return [`${step.check.join(', ')}: read`]
    return ['wait' in step ? `wait ${step.wait} ms` : `${step.on}, twice: ${text(step.twice)}`]
  }
  const verdict = [
    `On ${on}: ${text(statement)}`,
    `  cached: ${cached.slice(0, 500)}`,
    `  bare:   ${bare.slice(0, 500)}`,
  ]
  return [...setup.map((sql) => `${sql};`), ...steps.flatMap(lines), ...verdict].join('\n')
}
