import { execFileSync } from 'node:child_process'
import { randomInt } from 'node:crypto'
import { mkdirSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { parseArgs } from 'node:util'
import { Forked } from '../forked.js'
import type { Case } from './case.js'
import { CASES } from './cases.js'
import { type Runner, takeTurns, warmUp } from './rounds.js'
import { Servers } from './servers.js'
import { type Result, tablesOf } from './tables.js'

const GROUPS = [...new Set(CASES.map(({ group }) => group))]
const HELP = `Usage: npm run bench -- [GROUP…] [options]

Groups: ${GROUPS.join(', ')}. Default: all of them.

  --match REGEX   only the cases whose name matches
  --only REGEX    only the contenders whose name matches
  --rounds N      the most timed rounds for each contender (15)
  --ms N          the length of a round (100)
  --latency MS    what the group "latency" adds to a round trip (4)
  --seed N        for the keys and rows of the group "varied" (a new one for each run)
  --out FOLDER    for the tables and profiles (bench/results)
  --profile       write a CPU profile of each process`

const { values: flags, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    match: { type: 'string', default: '' },
    only: { type: 'string', default: '' },
    rounds: { type: 'string', default: '15' },
    ms: { type: 'string', default: '100' },
    latency: { type: 'string', default: '4' },
    seed: { type: 'string', default: String(randomInt(1, 1_000_000)) },
    out: { type: 'string', default: 'bench/results' },
    profile: { type: 'boolean' },
    help: { type: 'boolean' },
  },
})
const numbers = [flags.rounds, flags.ms, flags.latency, flags.seed].map(Number)
const [rounds, ms, latencyMs, seed] = numbers as [number, number, number, number]
const contendersOf = ({ contenders }: Case): string[] =>
  Object.keys(contenders).filter((name) => new RegExp(flags.only).test(name))
const groups = positionals.length > 0 ? positionals : GROUPS
const cases = groups
  .flatMap((group) => CASES.filter((entry) => entry.group === group))
  .filter((entry) => new RegExp(flags.match).test(entry.name) && contendersOf(entry).length > 0)
if (
  flags.help ||
  ![...numbers, cases.length].every((n) => n > 0) ||
  groups.some((group) => !GROUPS.includes(group))
) {
  console.log(HELP)
  process.exit(flags.help ? 0 : 2)
}

await using servers = new Servers()
// A run starts hundreds of processes, and tsx would more than double the time that each takes to load.
execFileSync('npx', ['tsc', '-p', join(import.meta.dirname, 'tsconfig.worker.json')], { stdio: 'inherit' })

/** Each contender has its own process. */
async function measure(entry: Case): Promise<Result> {
  const place = await servers.placeFor(entry)
  // Prisma generates its client as TypeScript.
  const [module, loader] = entry.needsDatabase
    ? ['worker.ts', process.execArgv]
    : ['../../dist/speed/worker.js', []]
  const runners = contendersOf(entry).map((name, n): Runner => {
    const input = [CASES.indexOf(entry), name, { ...place, seed, prefix: `bench${n}` }]
    const label = [entry.group, entry.name, entry.callers, name].join(' ').replace(/\W+/g, '-')
    const profile = ['--cpu-prof', `--cpu-prof-dir=${flags.out}`, `--cpu-prof-name=${label}.cpuprofile`]
    const worker = new Forked(new URL(module, import.meta.url), input, [
      ...loader,
      ...(flags.profile ? profile : []),
    ])
    return { name, worker, rounds: [] }
  })
  await Promise.all(runners.map(({ worker }) => worker.ask()))
  // The latency comes after the warm-up, since at a few hundred calls a second V8 would take minutes to optimise.
  for (const { worker } of runners) await warmUp(worker, ms)
  if (entry.hasLatency) {
    await servers.delay(latencyMs)
    await Promise.all(runners.map(({ worker }) => worker.ask(3 * ms)))
  }
  // A p99 needs more samples than a rate does.
  await takeTurns(runners, rounds, entry.isTallied ? 3 * ms : ms, () => servers.cpuSeconds(entry))
  await Promise.all(runners.map(({ worker }) => worker.end()))
  await servers.reset(entry)
  return { entry, runners }
}

const file = join(flags.out, `speed-node${Number.parseInt(process.versions.node, 10)}.md`)
const sections = [
  `# Speed on Node ${process.versions.node}\n\nMedians of up to ${rounds} rounds of ${ms} ms.`,
]
mkdirSync(flags.out, { recursive: true })
for (const group of new Set(cases.map(({ group }) => group))) {
  const results: Result[] = []
  for (const entry of cases.filter((entry) => entry.group === group)) {
    console.error(
      `[${cases.indexOf(entry) + 1}/${cases.length}, ${process.uptime().toFixed(0)} s] ${group}: ${entry.name}`,
    )
    results.push(await measure(entry))
  }
  const parts = [`## ${group}`, ...tablesOf(results)]
  if (group === 'varied') parts.push(`The seed is ${seed}.`)
  if (group === 'latency')
    parts.push(`A bare PING takes ${(await servers.roundTripMs(latencyMs)).toFixed(2)} ms.`)
  sections.push(parts.join('\n\n'))
  console.log(`\n${sections.at(-1)}\n`)
  writeFileSync(file, `${sections.join('\n\n')}\n`)
}
console.log(`The tables are in ${file}`)
