import { execFile } from 'node:child_process'
import { join } from 'node:path'
import { promisify } from 'node:util'
import { scratchFolder } from '@tiercel/testbed'
import { expect, test } from 'vitest'

async function demo(env) {
  const args = ['--import', 'tsx', join(import.meta.dirname, '../src/main.ts')]
  return (await promisify(execFile)(process.execPath, args, { env: { ...process.env, ...env } })).stdout
}

test('the demo shows less load, one query for a stampede, and a change seen by all', {
  timeout: 120_000,
}, async () => {
  const output = await demo()
  expect(Number(/with it +(\d+) queries/.exec(output)[1])).toBeLessThanOrEqual(1000)
  expect(output).toMatch(/without the cache +6000 queries.*stampede costs +1 query.*after: +A 9, B 9, C 9/s)
  expect(output).toMatch(
    /would have spared \d\d%.*advice: \{"trial".*key 2 is reported.*last ended by a write/s,
  )
})

test('without Redis it says so, and runs local-only', { timeout: 120_000 }, async () => {
  const output = await demo({ TIERCEL_SERVERS: 'path', PATH: scratchFolder('empty') })
  expect(output).toMatch(/No Redis can be had.*after: +A 9\n/s)
})
