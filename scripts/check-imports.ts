import { execFileSync } from 'node:child_process'
import { existsSync, readFileSync } from 'node:fs'
import { posix } from 'node:path'

/** A folder of the core may import from itself and from later rows. */
const LAYERS = [
  ['index', 'cli'],
  ['instance'],
  ['cache'],
  ['features'],
  ['write'],
  ['read'],
  ['source'],
  ['dependencies'],
  ['local'],
  ['store'],
  ['client', 'values'],
  ['keys'],
  ['runtime'],
  ['api'],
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
  if (name === 'core' && specifier === 'ioredis' && !['client', 'api'].includes(folderOf(file)))
    return 'only client/ uses it'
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
/** The files that each file imports, types included. */
const graph = new Map<string, string[]>()
for (const file of files.split('\n').filter((path) => existsSync(path) && !path.endsWith('.test.ts'))) {
  const imported: string[] = []
  graph.set(file, imported)
  for (const [, specifier = ''] of readFileSync(file, 'utf8').matchAll(
    /(?:from |import\(|^import )'([^']+)'/gm,
  )) {
    if (specifier.startsWith('.'))
      imported.push(posix.join(posix.dirname(file), specifier).replace(/\.js$/, '.ts'))
    const problem = problemWith(file, specifier)
    if (problem === undefined) continue
    console.error(`${file} must not import ${specifier}: ${problem}`)
    process.exitCode = 1
  }
}

const visited = new Set<string>()
function findCycles(file: string, path: readonly string[]): void {
  if (path.includes(file)) {
    console.error(`These import each other: ${path.slice(path.indexOf(file)).join(' → ')}`)
    process.exitCode = 1
  } else if (!visited.has(file)) {
    visited.add(file)
    for (const imported of graph.get(file) ?? []) findCycles(imported, [...path, file])
  }
}
for (const file of graph.keys()) if (!file.startsWith('packages/testbed')) findCycles(file, [])
