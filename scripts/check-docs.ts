import { execFile, execFileSync } from 'node:child_process'
import { existsSync, mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { promisify } from 'node:util'
import { startPostgres, startRedis } from '@tiercel/testbed'

const OUT = '.snippets'
const BLOCKS = /<!-- declare\n(.*?)-->|<!-- step\n(.*?)-->|^```ts( run| step)?\n(.*?)^```|^````.*?^````/gms
const GLOBALS = `declare const tiercel: import('tiercel').Tiercel\ndeclare const db: any\n`
const DATABASE = `
  drop schema public cascade;
  create schema public;
  create table products (id int primary key, price int not null);
  create table categories (id int primary key);
  create table drafts (id int primary key, body text, sequence bigint);
  create table stock (sku text primary key, units int not null);
  insert into products values (42, 20), (43, 5);
  insert into stock values ('kettle', 3)`

interface Snippet {
  readonly file: string
  readonly source: string
  readonly runs: boolean
}

function snippetsOf(page: string): Snippet[] {
  const text = readFileSync(page, 'utf8')
  const snippets: Snippet[] = []
  let declared: string[] = []
  const steps: string[] = []
  for (const { 1: hidden, 2: hiddenStep, 3: mode, 4: code, index } of text.matchAll(BLOCKS)) {
    if (hiddenStep !== undefined) steps.push(hiddenStep)
    if (hidden !== undefined) declared = [...declared, ...hidden.split('\n')]
    if (code === undefined) continue
    if (mode === ' step') {
      steps.push(code)
      continue
    }
    const isShadowed = (line: string): boolean => {
      const name = /^declare \w+ (\w+)/.exec(line)?.[1]
      return new RegExp(
        `^(export )?(const|class|interface|function) ${name}\\b|^import .*\\b${name}\\b`,
        'm',
      ).test(code)
    }
    const runs = mode === ' run'
    const before = runs ? '' : declared.filter((line) => !isShadowed(line)).join('\n')
    const file = `${page.replaceAll('/', '-')}-${text.slice(0, index).split('\n').length}.mts`
    snippets.push({
      file: join(OUT, file),
      source: `${before}\n${code}\nexport {}\n`,
      runs,
    })
  }
  const whole = { file: join(OUT, `${page.replaceAll('/', '-')}.mts`), source: steps.join('\n'), runs: true }
  return steps.length === 0 ? snippets : [...snippets, whole]
}

function anchorsOf(page: string): string[] {
  const headings = readFileSync(page, 'utf8').match(/^#+ .*/gm) ?? []
  return headings.map((heading) =>
    heading
      .replace(/^#+ /, '')
      .toLowerCase()
      .replace(/[^\w -]/g, '')
      .replaceAll(' ', '-'),
  )
}

function checkLinks(page: string): void {
  const prose = readFileSync(page, 'utf8').replace(/^```.*?^```/gms, '')
  for (const [, path, anchor] of prose.matchAll(/\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)/g)) {
    const target = path ? join(dirname(page), path) : page
    if (existsSync(target) && (anchor === undefined || anchorsOf(target).includes(anchor))) continue
    console.error(`${page}: the link to ${path}${anchor ? `#${anchor}` : ''} leads nowhere`)
    process.exitCode = 1
  }
}

const pages = execFileSync('git', ['ls-files', '-co', '--exclude-standard', '*.md'], { encoding: 'utf8' })
  .trim()
  .split('\n')
const snippets = pages.flatMap(snippetsOf)
pages.forEach(checkLinks)

rmSync(OUT, { recursive: true, force: true })
mkdirSync(OUT)
for (const { file, source } of snippets) writeFileSync(file, source)
writeFileSync(join(OUT, 'globals.d.ts'), GLOBALS)
const compilerOptions = {
  noEmit: true,
  incremental: false,
  declaration: false,
  rootDir: '..',
  experimentalDecorators: true,
}
writeFileSync(
  join(OUT, 'tsconfig.json'),
  JSON.stringify({ extends: '../tsconfig.json', compilerOptions, include: ['*.mts', '*.d.ts'] }),
)
execFileSync('npx', ['tsc', '-p', OUT], { stdio: 'inherit' })

await using redis = await startRedis()
await using postgres = await startPostgres()
const env = {
  ...process.env,
  REDIS_URL: redis.url,
  DATABASE_URL: postgres.url,
  PGHOST: postgres.host,
  PGPORT: String(postgres.port),
  PGUSER: 'postgres',
  PGDATABASE: 'postgres',
}
const runnable = snippets.filter(({ runs }) => runs)
for (const { file, source } of runnable) {
  await Promise.all([redis.client.flushall(), postgres.query(DATABASE)])
  writeFileSync(file, source.replaceAll('redis://localhost:6379', redis.url))
  await promisify(execFile)('npx', ['tsx', '--tsconfig', join(OUT, 'tsconfig.json'), file], {
    env,
    timeout: 60_000,
  })
}
console.log(`${snippets.length} snippets compile, and ${runnable.length} of them ran`)
