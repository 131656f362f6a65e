import assert from 'node:assert/strict'
import { execFileSync } from 'node:child_process'
import { mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs'
import { join, resolve } from 'node:path'
import { scratchFolder } from '@tiercel/testbed'

const root = resolve('.')
const scratch = scratchFolder('packages')
const bin = (name: string): string => join(root, 'node_modules/.bin', name)
// What npm tells its scripts would point a nested npm back at this checkout.
const env = Object.fromEntries(
  Object.entries(process.env).filter(([name]) => !/^npm_(?!config_(registry|cache|userconfig))/.test(name)),
)

function run(cwd: string, command: string, ...args: string[]): string {
  return execFileSync(command, args, { cwd, env, encoding: 'utf8', stdio: ['ignore', 'pipe', 'pipe'] })
}

const USE = `const cache = createTiercel({ redis: false }).cache('users', { loader: (id) => ({ id }) })
cache.get(7).then((user) => console.log(user.id))`

/** Installs into an empty project, and uses the package from ESM and CommonJS. */
function project(name: string, specifiers: string[]): string {
  const folder = join(scratch, name)
  mkdirSync(folder)
  writeFileSync(join(folder, 'package.json'), '{ "private": true }')
  run(folder, 'npm', 'install', '--no-audit', '--no-fund', ...specifiers)
  writeFileSync(join(folder, 'use.mjs'), `import { createTiercel } from 'tiercel'\n${USE}`)
  writeFileSync(join(folder, 'use.cjs'), `const { createTiercel } = require('tiercel')\n${USE}`)
  for (const file of ['use.mjs', 'use.cjs']) assert.equal(run(folder, 'node', file), '7\n')
  console.log(`${name}: loads from ESM and CommonJS`)
  return folder
}

const [invalidation, core, adapters] = ['invalidation', 'core', 'adapters'].map((name) => {
  const folder = join(root, 'packages', name)
  run(folder, bin('publint'), '--strict')
  const tarball = join(scratch, run(folder, 'npm', 'pack', '--silent', '--pack-destination', scratch).trim())
  run(folder, bin('attw'), tarball, '--profile', 'esm-only')
  console.log(`${name}: publint and attw pass`)
  return tarball
}) as [string, string, string]

const packed = project('tarballs', [invalidation, core, adapters])
const optional = ['invalidation', 'adapters'].flatMap((name) =>
  Object.keys(JSON.parse(readFileSync(`packages/${name}/package.json`, 'utf8')).peerDependenciesMeta),
)
const installed = readdirSync(join(packed, 'node_modules'))
assert.deepEqual(
  optional.filter((name) => installed.includes(name.split('/')[0] as string)),
  [],
)
assert.match(run(packed, 'npx', '--no-install', 'tiercel', '--help'), /inspect/)

const TYPED = `import { createTiercel } from 'tiercel'
const users = createTiercel({ redis: false }).cache('users', { loader: async (id: number) => ({ id, roles: ['a'] }) })
export const id: Promise<number | undefined> = users.get(7).then((user) => user?.id)
// @ts-expect-error: the key is a number
users.get('7')
// @ts-expect-error: the value is read-only
users.peek(7)?.roles.push('b')`
for (const file of ['typed.mts', 'typed.cts']) writeFileSync(join(packed, file), TYPED)
const types = ['--typeRoots', join(root, 'node_modules/@types'), '--types', 'node', '--skipLibCheck']
run(packed, bin('tsc'), '--noEmit', '--strict', '--module', 'nodenext', ...types, 'typed.mts', 'typed.cts')
console.log('tarballs: bring no framework or driver, and have types')

// A git install brings the root package, which must therefore name every runtime dependency.
const dependenciesOf = (folder: string): Record<string, string> =>
  JSON.parse(readFileSync(join(folder, 'package.json'), 'utf8')).dependencies
for (const [name, range] of Object.entries({
  ...dependenciesOf('packages/core'),
  ...dependenciesOf('packages/invalidation'),
})) {
  if (!name.startsWith('@tiercel/')) assert.equal(dependenciesOf('.')[name], range, `the root's ${name}`)
}
project('git', [`git+file://${root}`])
