import { randomInt } from 'node:crypto'
import { pathToFileURL } from 'node:url'
import { parseArgs } from 'node:util'
import { TOPOLOGIES } from '../topologies/start.js'
import { describeViolation } from './checker.js'
import { runChaos } from './run.js'
import type { FailoverCount } from './warmth.js'

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    seed: { type: 'string', default: String(randomInt(1e9)) },
    faults: { type: 'string' },
    operations: { type: 'string' },
    only: { type: 'string' },
    beside: { type: 'string' },
    strong: { type: 'boolean' },
  },
})
const seed = Number(values.seed)
const operations = Number(values.operations ?? 0)
const faults = Number(values.faults ?? (operations > 0 ? 0 : 200))
const only = values.only?.split(',').map((name) => name.trim())
const beside = values.beside && pathToFileURL(values.beside).href
const topologies = TOPOLOGIES.filter((name) => positionals.length === 0 || positionals.includes(name))
if (!Number.isInteger(seed) || !(faults >= 0 && operations >= 0) || topologies.length < positionals.length) {
  console.error(
    `Usage: npm run chaos -- [${TOPOLOGIES.join('|')}…] [--seed N] [--faults N] [--operations N] [--only NAME,…] [--beside INDEX.JS] [--strong]`,
  )
  process.exit(2)
}

function printWarmth(title: string, counts: FailoverCount[]): void {
  if (counts.length === 0) return
  const sum = (field: 'warm' | 'total'): number => counts.reduce((all, count) => all + count[field], 0)
  console.log(`  Warm after a failover ${title}: ${sum('warm')}/${sum('total')}`)
  for (const { kind, instances, warm, total } of counts)
    console.log(`    ${kind}${instances === 'alive' ? '' : `, one ${instances}`}: ${warm}/${total}`)
}

for (const topology of topologies) {
  console.log(`${topology}: seed ${seed}`)
  const result = await runChaos({
    topology,
    seed,
    faults,
    operations,
    only,
    beside,
    strongOnly: values.strong,
  })
  const { violations, failovers, shop, hits, abandoned } = result
  const names = result.faults.map(({ name }) => name)
  const counts = Array.from(
    new Set(names),
    (name) => `${name} ${names.filter((each) => each === name).length}`,
  )
  console.log(
    `  ${result.operations} operations, ${names.length} faults (${counts.join(', ')}), ${violations.length} violations`,
  )
  if (shop.sales + shop.puts > 0)
    console.log(`  ${shop.sales} sales, ${shop.puts} write-behind puts, ${shop.losses} reports of a loss`)
  if (abandoned > 0) console.log(`  ${abandoned} writers killed between commit and invalidation`)
  if (hits.length > 0) console.log('  Hits on derived entries, local and in Redis:')
  for (const { cache, local, redis } of hits) console.log(`    ${cache}: ${local} and ${redis}`)
  const alive = failovers.filter(({ instances }) => instances === 'alive')
  printWarmth('with all instances alive', alive)
  printWarmth(
    'as instances came and went',
    failovers.filter((count) => !alive.includes(count)),
  )
  for (const violation of violations.slice(0, 5)) console.log(describeViolation(violation))
  if (violations.length > 0) process.exitCode = 1
}
