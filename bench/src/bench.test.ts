import { execFile } from 'node:child_process'
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { promisify } from 'node:util'
import { scratchFolder } from '@tiercel/testbed'
import { expect, test } from 'vitest'
import { judge } from './pressure/result.js'

const run = async (program, ...args) =>
  (
    await promisify(execFile)(process.execPath, [
      '--import',
      'tsx',
      join(import.meta.dirname, program),
      ...args,
    ])
  ).stdout

test('the speed benchmark prints a row for every contender', { timeout: 120_000 }, async () => {
  const table = await run('speed/main.ts', 'headline', '--match', 'local hit', '--rounds', '1', '--ms', '10')
  expect(table).toMatch(/\| local hit \| 1( \| [\d,.]+){4} \| [\d.]+x \|/)
})

test('the pressure benchmark counts in the database, and writes its report', {
  timeout: 180_000,
}, async () => {
  const out = scratchFolder('pressure')
  await run(
    'pressure/main.ts',
    ...'--scenario cold --seconds 0.5 --rate 200 --processes 1 --out'.split(' '),
    out,
  )
  const { results } = JSON.parse(readFileSync(join(out, 'pressure.json'), 'utf8'))
  expect(results.map(({ reads }) => reads)).toEqual([100, 100, 100, 100, 100, 100])
  expect([results[0].queries, results.at(-1).queries]).toEqual([100, results.at(-1).leastQueries])
  expect(readFileSync(join(out, 'pressure.html'), 'utf8').match(/<polyline/g)).toHaveLength(6)
})

test('a read is stale by the time since its version was replaced', () => {
  const reads = [50, 600, 1600].map((at) => [7, 1, at, at, at + 2])
  const log = {
    reads: [...reads, [7, 2, 1700, 1700, 1702]],
    commits: [[7, 2, 0]],
    failed: 0,
    hits: undefined,
  }
  expect(judge([log], false)).toMatchObject({ staleBy100Ms: 2, staleBy1s: 1, leastQueries: 1, p50Ms: 2 })
})
