import { parseArgs } from 'node:util'
import {
  type PostgresServer,
  type RedisCluster,
  startCluster,
  startPostgres,
  startRedis,
} from '@tiercel/testbed'
import { Forked } from '../forked.js'
import { markdownTable, percentile, range } from '../workload.js'
import type { Case } from './case.js'
import { CASES } from './cases.js'
import { prepareDatabase } from './database.js'

const WARM_UP_MS = 2000
const GROUPS = [...new Set(CASES.map(({ group }) => group))]
const HELP = `Usage: npm run bench -- [GROUP…] [options]

Groups: ${GROUPS.join(', ')}. Default: all of them.

  --match REGEX   only the cases whose name matches
  --only REGEX    only the contenders whose name matches
  --rounds N      timed rounds for each contender (15)
  --ms N          the length of a round (100)
  --profile       write a CPU profile of each process into bench/results`

const { values: flags, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    match: { type: 'string', default: '' },
    only: { type: 'string', default: '' },
    rounds: { type: 'string', default: '15' },
    ms: { type: 'string', default: '100' },
    profile: { type: 'boolean' },
    help: { type: 'boolean' },
  },
})
const [rounds, ms] = [Number(flags.rounds), Number(flags.ms)]
if (flags.help || !(rounds >= 1 && ms > 0) || positionals.some((group) => !GROUPS.includes(group))) {
  console.log(HELP)
  process.exit(flags.help ? 0 : 2)
}

await using standalone = await startRedis()
let cluster: RedisCluster | undefined
let database: PostgresServer | undefined

function contendersOf(entry: Case | undefined): string[] {
  return Object.keys(entry?.contenders ?? {}).filter((name) => new RegExp(flags.only).test(name))
}

/** Each contender has its own process, and they take turns, so that a slow spell of the machine hits them alike. */
async function measure(entry: Case): Promise<number[][]> {
  if (entry.isOnCluster) cluster ??= await startCluster()
  if (entry.needsDatabase) database ??= await prepareDatabase(await startPostgres())
  const nodes = entry.isOnCluster && cluster ? cluster.nodes : [standalone]
  const redis = entry.isOnCluster ? nodes.map(({ port }) => port) : standalone.url
  const profile = flags.profile ? ['--cpu-prof', '--cpu-prof-dir=bench/results'] : []
  const workers = contendersOf(entry).map(
    (name, n) =>
      new Forked(
        new URL('worker.ts', import.meta.url),
        [CASES.indexOf(entry), name, { redis, prefix: `bench${n}`, postgres: database?.url }],
        profile,
      ),
  )
  await Promise.all(workers.map((worker) => worker.ask()))
  for (const worker of workers) await worker.ask(WARM_UP_MS)
  const rates = workers.map((): number[] => [])
  for (const _ of range(rounds)) {
    for (const [n, worker] of workers.entries()) rates[n]?.push(await worker.ask(ms))
  }
  await Promise.all(workers.map((worker) => worker.end()))
  for (const { client } of nodes) await client.flushall()
  return rates
}

for (const group of positionals.length > 0 ? positionals : GROUPS) {
  const cases = CASES.filter((entry) => entry.group === group && new RegExp(flags.match).test(entry.name))
  const names = contendersOf(cases[0])
  const ratio = <T>(cell: T): T[] => (names.length > 1 ? [cell] : [])
  const rows: (string | number)[][] = [['Case', 'Callers', ...names, ...ratio('Ratio')]]
  for (const [index, entry] of cases.entries()) {
    console.error(`${group} ${index + 1}/${cases.length}: ${entry.name}`)
    const rates = await measure(entry)
    const [first = [], ...rest] = rates
    // Rounds are compared with their neighbours in time, and then with whichever rival did best.
    const ratios = rest.map((rival) =>
      percentile(
        first.map((rate, round) => rate / (rival[round] as number)),
        0.5,
      ),
    )
    const medians = rates.map((each) => percentile(each, 0.5))
    rows.push([entry.name, entry.callers, ...medians, ...ratio(`${Math.min(...ratios).toFixed(2)}x`)])
  }
  if (cases.length > 0)
    console.log(`\n${group}: operations a second, medians of ${rounds}\n\n${markdownTable(rows)}\n`)
}
await Promise.all([cluster?.stop(), database?.kill()])
