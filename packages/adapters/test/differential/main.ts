import { parseArgs } from 'node:util'
import { type MysqlFlavour, startRedis } from '@tiercel/testbed'
import { DRIVERS, type DriverName, startServer } from './databases.js'
import { run } from './run.js'

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    hits: { type: 'string', default: '1000000' },
    rounds: { type: 'string', default: 'Infinity' },
    seed: { type: 'string', default: String(Date.now() % 1e5) },
    length: { type: 'string', default: '40' },
    passes: { type: 'string', default: '4' },
    scene: { type: 'string' },
    flavour: { type: 'string' },
  },
})
const unknown = positionals.find((name) => !DRIVERS.includes(name as DriverName))
if (unknown !== undefined) throw new Error(`The drivers are ${DRIVERS.join(', ')}; got ${unknown}`)

const redis = await startRedis()
for (const driver of positionals.length > 0 ? (positionals as DriverName[]) : DRIVERS) {
  const server = await startServer(driver, values.flavour as MysqlFlavour)
  const { withCache } = await import(`@tiercel/adapters/${driver}`)
  const started = Date.now()
  const { failure, ...totals } = await run(
    {
      database: server.through(driver),
      redis: redis.url,
      withCache,
      name: driver,
      passes: Number(values.passes),
    },
    {
      ...{ seed: Number(values.seed), length: Number(values.length), scene: values.scene },
      isDone: ({ hits, rounds }) => hits >= Number(values.hits) || rounds >= Number(values.rounds),
    },
  )
  console.log(driver, {
    seed: Number(values.seed),
    ...totals,
    seconds: Math.round((Date.now() - started) / 1000),
  })
  console.log(failure ?? 'No difference.')
  if (failure !== undefined) process.exitCode = 1
  await server.stop()
}
await redis.stop()
