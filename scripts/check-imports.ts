import { execFileSync } from 'node:child_process'
import { readFileSync } from 'node:fs'
import { posix } from 'node:path'

/** A folder of the core may import from itself and from later rows. */
const LAYERS = [
  ['index', 'cli'],
  ['tiercel'],
  ['instance'],
  ['cache'],
  ['audit', 'counter'],
  ['lock'],
  ['writing'],
  ['loading'],
  ['local', 'source'],
  ['remote'],
  ['redis', 'values'],
  ['keys'],
  ['report'],
  ['time'],
]

/** Which of our own packages each package's source may import. */
const PACKAGES: Record<string, string[]> = {
  invalidation: [],
  core: ['@tiercel/invalidation'],
  adapters: ['tiercel'],
  testbed: ['tiercel'],
}

const folderOf = (path: string): string => path.split('/')[3]?.replace(/\.[jt]s$/, '') ?? ''
const layerOf = (path: string): number => LAYERS.findIndex((row) => row.includes(folderOf(path)))

function problemWith(file: string, specifier: string): string | undefined {
  const name = file.split('/')[1] as string
  if (!specifier.startsWith('.')) {
    const ours = /^(tiercel|@tiercel\/[^/]+)(?=\/|$)/.exec(specifier)?.[0]
    return ours === undefined || PACKAGES[name]?.includes(ours)
      ? undefined
      : 'that package comes before this one'
  }
  const target = posix.join(posix.dirname(file), specifier)
  if (!target.startsWith(`packages/${name}/`)) return 'it reaches into another package'
  if (name !== 'core' || folderOf(file) === folderOf(target)) return undefined
  return layerOf(file) >= 0 && layerOf(file) < layerOf(target)
    ? undefined
    : 'that folder is not below this one'
}

const files = execFileSync('git', ['ls-files', '-co', '--exclude-standard', 'packages/*/src/*.ts'], {
  encoding: 'utf8',
})
for (const file of files.split('\n').filter((path) => path !== '' && !path.endsWith('.test.ts'))) {
  for (const [, specifier = ''] of readFileSync(file, 'utf8').matchAll(
    /(?:from |import\(|^import )'([^']+)'/gm,
  )) {
    const problem = problemWith(file, specifier)
    if (problem === undefined) continue
    console.error(`${file} must not import ${specifier}: ${problem}`)
    process.exitCode = 1
  }
}
