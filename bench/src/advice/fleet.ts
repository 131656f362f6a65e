import { execFile } from 'node:child_process'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'
import { startRedis } from '@tiercel/testbed'
import type { Advice } from 'tiercel'
import { instanceOn } from '../features/feature.js'
import { machineTime, openLoop, range, seeded, zipf } from '../workload.js'

const BIN = fileURLToPath(new URL('../../../packages/core/bin/tiercel.js', import.meta.url))
const [INSTANCES, KEYS, PER_SECOND, SECONDS, WRITES] = [4, 5000, 500, 35, 0.02]
const LIVES = [1000, 5000, 15_000]
const ROUTINGS = ['at random', 'by key']

/** The same traffic goes to a cache of each life, so that the advice of each is held against what the others really did. */
export async function fleet(): Promise<(string | number)[][]> {
  await using redis = await startRedis()
  const instances = await Promise.all(range(INSTANCES).map(() => instanceOn(redis.url, 'advice')))
  const fleets = ROUTINGS.flatMap((routing, index) =>
    LIVES.map((life) => {
      const name = `routing${index}-life${life}`
      const policy = { expireAfterWrite: life, loader: (key: number) => key }
      return { routing, life, name, caches: instances.map((tiercel) => tiercel.cache(name, policy)) }
    }),
  )
  const random = seeded(3)
  const draw = zipf(KEYS, 0.9, random)
  const start = machineTime()
  const requests: unknown[] = []
  const dueTimes = range(PER_SECOND * SECONDS).map((n) => start + (1000 * n) / PER_SECOND)
  await openLoop(dueTimes, () => {
    const [key, anywhere, isWrite] = [draw(), Math.floor(random() * INSTANCES), random() < WRITES]
    for (const { routing, caches } of fleets) {
      const cache = caches[routing === 'by key' ? key % INSTANCES : anywhere]
      requests.push(isWrite ? cache?.invalidate(key) : cache?.get(key))
    }
  })
  await Promise.all(requests)

  const flags = ['--redis', redis.url, '--namespace', 'advice', '--json']
  const { stdout } = await promisify(execFile)(process.execPath, [BIN, 'advise', ...flags])
  const advice: Advice[] = JSON.parse(stdout).caches
  const rows = fleets.map(({ routing, life, caches }) => {
    const stats = caches.map((cache) => cache.stats())
    const sum = (name: 'loadedKeys' | 'requests'): number => stats.reduce((all, each) => all + each[name], 0)
    const advised = fleets
      .filter((other) => other.routing === routing)
      .map(({ name }) => advice.find(({ cache }) => cache === name)?.byLife)
      .map((byLife) => 100 * (byLife?.find(({ lifeMs }) => lifeMs === life)?.offload ?? Number.NaN))
    return [routing, `${life / 1000} s`, 100 * (1 - sum('loadedKeys') / sum('requests')), ...advised]
  })
  await Promise.all(instances.map((tiercel) => tiercel.close()))
  return [['Routed', 'Life', 'Real', ...LIVES.map((life) => `Advised at ${life / 1000} s`)], ...rows]
}
