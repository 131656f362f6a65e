import { spawnSync } from 'node:child_process'
import { cpSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { fileURLToPath, pathToFileURL } from 'node:url'
import { MUTANTS, type Mutant } from './mutant-list.js'
import { runChaos } from './run.js'

const ATTEMPTS = 4
const TEST_FILES = [
  ...['roll-call', 'failover', 'managed', 'durability', 'dependency-races', 'tag-markers'],
  ...['round-trips', 'shadow'],
].map((name) => `packages/core/test/${name}.test.ts`)
const root = fileURLToPath(new URL('../../../..', import.meta.url))
// Inside node_modules, so that the copies find their own dependencies.
const copies = join(root, 'node_modules/.mutant/node_modules')
const entry = join(copies, 'tiercel/dist/index.js')

function build({ file, find, put }: Mutant): void {
  for (const [from, to] of Object.entries({ core: 'tiercel', invalidation: '@tiercel/invalidation' })) {
    for (const part of ['package.json', 'dist'])
      cpSync(join(root, 'packages', from, part), join(copies, to, part), { recursive: true })
  }
  const source = readFileSync(join(copies, file), 'utf8')
  if (!find.test(source)) throw new Error(`${file} no longer holds ${find}`)
  writeFileSync(join(copies, file), source.replace(find, put))
}

async function brokenRules({ chaos }: Mutant): Promise<string[]> {
  for (let seed = 1; seed <= ATTEMPTS; seed++) {
    const module = pathToFileURL(entry).href
    const { violations } = await runChaos({ ...chaos, topology: 'standalone', seed, faults: 12, module })
    if (violations.length > 0) return [...new Set(violations.map(({ rule }) => rule))]
  }
  return []
}

function failedTests(pattern: string): string[] {
  // A test of several cases has only part of its name in its file.
  const files = TEST_FILES.filter((file) => new RegExp(pattern).test(readFileSync(join(root, file), 'utf8')))
  const args = ['vitest', 'run', '--reporter=json', '-t', pattern, ...(files.length > 0 ? files : TEST_FILES)]
  const { stdout } = spawnSync('npx', args, {
    cwd: root,
    encoding: 'utf8',
    env: { ...process.env, TIERCEL_MUTANT: entry },
  })
  const results: { assertionResults: { status: string; title: string }[] }[] = JSON.parse(stdout).testResults
  return results.flatMap(({ assertionResults }) =>
    assertionResults
      .filter(({ status }) => status === 'failed')
      .map(({ title }) => `the test "${title}" fails`),
  )
}

const wanted = new RegExp(process.argv[2] ?? '')
for (const [guard, mutant] of Object.entries(MUTANTS).filter(([name]) => wanted.test(name))) {
  build(mutant)
  const signs = mutant.test === undefined ? await brokenRules(mutant) : failedTests(mutant.test)
  console.log(`Without ${guard}: ${signs.length > 0 ? signs.join('; ') : 'NOT NOTICED'}`)
  if (signs.length === 0) process.exitCode = 1
}
rmSync(join(copies, '..'), { recursive: true, force: true })
