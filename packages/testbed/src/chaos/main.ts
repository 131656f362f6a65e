import { randomInt } from 'node:crypto'
import { parseArgs } from 'node:util'
import { TOPOLOGIES } from '../topologies/start.js'
import { describeViolation } from './checker.js'
import { runChaos } from './run.js'

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    seed: { type: 'string', default: String(randomInt(1e9)) },
    faults: { type: 'string', default: '200' },
    strong: { type: 'boolean' },
  },
})
const [seed, faults] = [Number(values.seed), Number(values.faults)]
const topologies = TOPOLOGIES.filter((name) => positionals.length === 0 || positionals.includes(name))
if (!Number.isInteger(seed) || !(faults >= 0) || topologies.length < positionals.length) {
  console.error(`Usage: npm run chaos -- [${TOPOLOGIES.join('|')}…] [--seed N] [--faults N] [--strong]`)
  process.exit(2)
}

for (const topology of topologies) {
  console.log(`${topology}: seed ${seed}`)
  const {
    operations,
    violations,
    faults: injected,
  } = await runChaos({ topology, seed, faults, strongOnly: values.strong })
  const names = injected.map(({ name }) => name)
  const counts = Array.from(
    new Set(names),
    (name) => `${name} ${names.filter((each) => each === name).length}`,
  )
  console.log(
    `  ${operations} operations, ${names.length} faults (${counts.join(', ')}), ${violations.length} violations`,
  )
  for (const violation of violations.slice(0, 5)) console.log(describeViolation(violation))
  if (violations.length > 0) process.exitCode = 1
}
