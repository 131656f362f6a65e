import { readFileSync } from 'node:fs'
import { basename } from 'node:path'
import { gunzipSync } from 'node:zlib'
import { markdownTable, range, seeded, zipf } from '../workload.js'
import { fleet } from './fleet.js'
import { lifeErrors, sizeErrors } from './traces.js'

const files = process.argv.slice(2)
if (files.some((file) => file.startsWith('-'))) {
  console.log(
    'Usage: npm run bench:advice -- [TRACE…]\n\nA trace has one key on each line, and may be gzipped.',
  )
  process.exit(2)
}

function read(file: string): string[] {
  const bytes = readFileSync(file)
  return (file.endsWith('.gz') ? gunzipSync(bytes) : bytes).toString().trim().split(/\r?\n/)
}

const traces = files.length > 0 ? files : ['Zipf']
const table: (string | number)[][] = [
  ['Trace', 'Reads', 'Sampled %', 'By size: mean error', 'Worst', 'By life: mean error', 'Worst'],
]
const meanAndWorst = (errors: number[]): number[] => [
  errors.reduce((sum, error) => sum + error) / errors.length,
  Math.max(...errors),
]
for (const name of traces) {
  const keys = files.length > 0 ? read(name) : range(500_000).map(zipf(200_000, 0.9, seeded(1)))
  const { errors, sampleRate } = await sizeErrors(keys)
  const byLife = meanAndWorst(await lifeErrors(keys))
  table.push([basename(name), keys.length, 100 * sampleRate, ...meanAndWorst(errors), ...byLife])
}
console.log(`Errors, in points\n\n${markdownTable(table)}`)
if (files.length === 0) console.log(`\nOffload of a fleet of four, %\n\n${markdownTable(await fleet(), 2)}`)
