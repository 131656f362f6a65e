import { cpSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { fileURLToPath, pathToFileURL } from 'node:url'
import { parseArgs } from 'node:util'
import { type MysqlFlavour, startRedis } from '@tiercel/testbed'
import { type DriverName, type Server, startServer } from './databases.js'
import { anySpacing, MUTANTS, type Mutant } from './mutant-list.js'
import { run } from './run.js'

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    rounds: { type: 'string', default: '20' },
    seed: { type: 'string', default: '1' },
    flavour: { type: 'string' },
  },
})
const adapters = fileURLToPath(new URL('../..', import.meta.url))
// Inside node_modules, so that the copies find their own dependencies.
const copies = join(adapters, `node_modules/.mutants-${process.pid}`)

/** Each has a folder of its own, since Node loads a file only once. */
async function build({ driver, file, find, put }: Mutant, index: number) {
  const copy = join(copies, String(index))
  for (const part of ['package.json', 'dist'])
    cpSync(join(adapters, part), join(copy, part), { recursive: true })
  const path = join(copy, 'dist', file)
  const source = readFileSync(path, 'utf8')
  const changed = source.replace(anySpacing(find), () => put)
  if (changed === source) throw new Error(`${file} no longer holds ${find}`)
  writeFileSync(path, changed)
  return import(pathToFileURL(join(copy, 'dist', driver, 'index.js')).href)
}

const redis = await startRedis()
const servers = new Map<DriverName, Server>()
const wanted = Object.entries(MUTANTS).filter(
  ([rule]) => positionals.length === 0 || positionals.some((words) => rule.startsWith(words)),
)
try {
  for (const [index, [rule, mutant]] of wanted.entries()) {
    const { driver, scene } = mutant
    const { withCache } = await build(mutant, index)
    const server = servers.get(driver) ?? (await startServer(driver, values.flavour as MysqlFlavour))
    servers.set(driver, server)
    const { failure, rounds, sent } = await run(
      { database: server.through(driver), redis: redis.url, withCache, name: driver, passes: 0.25 },
      {
        seed: Number(values.seed),
        scene,
        shortenMs: 0,
        isDone: (totals) => totals.rounds >= Number(values.rounds),
      },
    )
    const verdict = failure?.split('\n').slice(-3).join('\n  ')
    console.log(
      `Without ${rule}: ${verdict ? `noticed in round ${rounds}, after ${sent} statements\n  ${verdict}` : 'NOT NOTICED'}`,
    )
    if (failure === undefined) process.exitCode = 1
  }
} finally {
  rmSync(copies, { recursive: true, force: true })
  await Promise.all([redis, ...servers.values()].map((server) => server.stop()))
}
