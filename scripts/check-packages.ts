import assert from 'node:assert/strict'
import { execFile } from 'node:child_process'
import { cpSync, existsSync, readFileSync } from 'node:fs'
import { join, resolve } from 'node:path'
import { promisify } from 'node:util'
import { scratchFolder, startMysql, startPostgres, startRedis, startSentinel } from '@tiercel/testbed'

interface Manifest {
  readonly name: string
  readonly exports: object
  readonly dependencies?: Record<string, string>
  readonly peerDependenciesMeta?: object
}

/** A release of each optional peer that its adapter or feed does not support. */
const OLDER_PEERS = [
  '@nestjs/common@9',
  '@nestjs/core@9',
  '@opentelemetry/api@1.4',
  '@vlasky/zongji@0.5',
  'amqplib@0.8',
  'cache-manager@5',
  'mariadb@2',
  'mysql2@2',
  'pg@8.7',
  'pg-logical-replication@1',
  'prom-client@14',
]
/** Without this flag Node gives `require` the ESM build. */
const AS_JEST_LOADS = '--no-experimental-require-module'

const root = resolve('.')
const bin = (name: string, project = root): string => join(project, 'node_modules/.bin', name)
const manifestOf = (folder: string): Manifest =>
  JSON.parse(readFileSync(join(folder, 'package.json'), 'utf8'))
const folders = ['invalidation', 'core', 'adapters'].map((name) => join(root, 'packages', name))
const manifests = folders.map(manifestOf)
const peers = manifests.flatMap(({ peerDependenciesMeta = {} }) => Object.keys(peerDependenciesMeta))
const entryPoints = manifests.flatMap(({ name, exports }) =>
  Object.keys(exports).flatMap((path) => (path.endsWith('.json') ? [] : name + path.slice(1))),
)

await using redis = await startRedis()
await using sentinel = await startSentinel()
const env = {
  // What npm tells its scripts would point a nested npm back at this checkout.
  ...Object.fromEntries(
    Object.entries(process.env).filter(([name]) => !/^npm_(?!config_(registry|cache|userconfig))/.test(name)),
  ),
  // Generating Prisma's client needs no schema engine, so this keeps it from downloading one.
  PRISMA_SCHEMA_ENGINE_BINARY: process.execPath,
  CHECKPOINT_DISABLE: '1',
  REDIS_URL: redis.url,
  SENTINEL: JSON.stringify(sentinel.redis),
}

/** Rejects if the command fails, or does not end by itself. */
async function run(cwd: string, command: string, ...args: string[]): Promise<string> {
  return (await promisify(execFile)(command, args, { cwd, env, timeout: 300_000 })).stdout
}

/** A new project outside the checkout, with the files of `scripts/projects/TEMPLATE`. */
async function install(template: string, ...args: string[]): Promise<string> {
  const project = scratchFolder(template)
  cpSync(join(root, 'scripts/projects', template), project, { recursive: true })
  await run(project, 'npm', 'install', '--no-audit', '--no-fund', '--prefer-offline', ...args)
  return project
}

async function pack(folder: string): Promise<string> {
  const scratch = scratchFolder('tarball')
  const tarball = join(
    scratch,
    (await run(folder, 'npm', 'pack', '--silent', '--pack-destination', scratch)).trim(),
  )
  await run(folder, bin('publint'), '--strict', tarball)
  await run(folder, bin('attw'), tarball)
  return tarball
}

async function checkUse(project: string): Promise<void> {
  await run(project, 'node', 'one-copy.mjs')
  await run(project, 'node', AS_JEST_LOADS, 'two-copies.mjs')
}

async function checkAlone(tarballs: string[]): Promise<void> {
  const project = await install('plain', ...tarballs)
  const brought = peers.filter((name) => existsSync(join(project, 'node_modules', name)))
  assert.deepEqual(brought, [])
  await checkUse(project)
  assert.match(await run(project, 'npx', '--no-install', 'tiercel', '--help'), /inspect/)
  console.log('tarballs: bring no framework or driver, and the ESM and CommonJS builds work together')
}

async function checkOlderPeers(tarballs: string[]): Promise<void> {
  const project = await install('plain', '--ignore-scripts', ...OLDER_PEERS, ...tarballs)
  await checkUse(project)
  await run(project, 'node', 'older-peers.mjs')
  await run(project, 'node', AS_JEST_LOADS, 'older-peers.mjs')
  console.log('tarballs: work beside older releases of their optional peers, and refuse to use them')
}

async function checkNest(tarballs: string[]): Promise<void> {
  const project = await install('nest', '--ignore-scripts', ...tarballs)
  const tsc = (...flags: string[]): Promise<string> =>
    run(project, bin('tsc', project), '--noEmit', '--incremental', 'false', ...flags)
  await tsc()
  await tsc('--module', 'node16', '--moduleResolution', 'node16', '--strict', '--skipLibCheck', 'false')
  // As Nest 10 wrote it.
  await tsc('--module', 'commonjs', '--moduleResolution', 'node', '--resolvePackageJsonExports', 'false')
  await run(project, bin('jest', project), '--runInBand')
  console.log('Nest: compiles as nodenext, node16 and commonjs, and passes its test under ts-jest')

  cpSync('packages/core/test/support/fake-timers.cjs', join(project, 'timers/fake-timers.cjs'))
  const jest = ['--experimental-vm-modules', bin('jest', project), '--detectOpenHandles', '--json']
  assert.deepEqual(JSON.parse(await run(join(project, 'timers'), 'node', ...jest)).openHandles, [])
  console.log('Jest: fake timers stall nothing, in CommonJS and ESM, and no handle stays open')
}

async function checkSql(tarballs: string[]): Promise<void> {
  const project = await install('sql', '--ignore-scripts', ...tarballs)
  await run(project, bin('prisma', project), 'generate')
  for (const extension of ['mts', 'cts'])
    cpSync(join(project, 'wiring.ts'), join(project, `wiring.${extension}`))
  await run(
    project,
    bin('tsc', project),
    '--noEmit',
    '--strict',
    '--skipLibCheck',
    '--module',
    'nodenext',
    'wiring.mts',
    'wiring.cts',
  )
  await using postgres = await startPostgres()
  await using mysql = await startMysql()
  const { host, port, user, password, database } = mysql
  const account = { host, port, user, password, database, allowPublicKeyRetrieval: true }
  const addresses = JSON.stringify({
    postgres: postgres.url,
    mysql: account,
  })
  await run(project, 'node', 'drivers.mjs', 'import', addresses)
  await run(project, 'node', AS_JEST_LOADS, 'drivers.mjs', 'require', addresses)
  console.log('SQL: each driver caches from ESM and CommonJS, and six ORMs accept its types')
}

async function checkGit(): Promise<void> {
  // A git install brings the root package, which must therefore name every runtime dependency.
  for (const [name, range] of manifests.flatMap(({ dependencies = {} }) => Object.entries(dependencies))) {
    if (!name.startsWith('@tiercel/'))
      assert.equal(manifestOf(root).dependencies?.[name], range, `the root's ${name}`)
  }
  await checkUse(await install('plain', `git+file://${root}`))
  console.log('git: installs, and both builds work')
}

async function checkTarballs(): Promise<void> {
  const tarballs = await Promise.all(folders.map(pack))
  console.log('tarballs: publint and attw pass')
  // The checkout has every peer.
  await run(
    root,
    'node',
    AS_JEST_LOADS,
    '--input-type=commonjs',
    '--eval',
    `${JSON.stringify(entryPoints)}.map((name) => require(name))`,
  )
  await checkAlone(tarballs)
  await checkOlderPeers(tarballs)
  await checkNest(tarballs)
  await checkSql(tarballs)
}

await Promise.all([checkTarballs(), checkGit()])
