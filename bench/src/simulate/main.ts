// Compares `tiercel simulate` with real instances that are sent the same requests at the same times.
import { execFileSync } from 'node:child_process'
import { setTimeout as sleep } from 'node:timers/promises'
import { fileURLToPath } from 'node:url'
import { startRedis } from '@tiercel/testbed'
import { createTiercel } from 'tiercel'
import { instanceOn } from '../features/feature.js'
import { machineTime, markdownTable, openLoop, range, seeded } from '../workload.js'
import { ofTrace, type Request, synthetic, type Workload } from './workloads.js'

interface Figures {
  readonly loads: number
  readonly localHitRate: number
}

const BIN = fileURLToPath(new URL('bin/tiercel.js', import.meta.resolve('tiercel/package.json')))
const INSTANCES = 4
const START = Date.UTC(2026, 2, 14, 9)

function lineOf({ at, key, isWrite }: Request, { isAccessLog }: Workload): string {
  const method = isWrite ? 'PUT' : 'GET'
  if (!isAccessLog) return JSON.stringify({ time: START + at, key, method })
  const clock = new Date(START + at).toISOString().slice(11, 19)
  return `192.0.2.1 - - [14/Mar/2026:${clock} +0000] "${method} /rows/${key} HTTP/1.1" 200 512`
}

function predict(workload: Workload): Figures {
  const { requests, maxSize, life, loadMs, isAlone } = workload
  // A log in whole seconds cannot say which reads met.
  const timing = workload.isAccessLog ? [] : ['--load-time', `${loadMs}ms`]
  const fleet = isAlone ? [] : ['--instances', String(INSTANCES)]
  const args = [
    BIN,
    'simulate',
    '-',
    '--json',
    '--sizes',
    String(maxSize),
    '--lives',
    life,
    ...fleet,
    ...timing,
  ]
  const input = requests.map((request) => lineOf(request, workload)).join('\n')
  return JSON.parse(execFileSync(process.execPath, args, { input, encoding: 'utf8' })).results[0]
}

async function measure({ requests, maxSize, life, loadMs, isAlone }: Workload): Promise<Figures> {
  await using redis = await startRedis()
  const instances = isAlone
    ? [createTiercel({ redis: false })]
    : await Promise.all(range(INSTANCES).map(() => instanceOn(redis.url)))
  let loads = 0
  const loader = (key: string): Promise<string> => {
    loads++
    return sleep(loadMs, key)
  }
  const caches = instances.map((tiercel) =>
    tiercel.cache('rows', { maxSize, expireAfterWrite: life, loader }),
  )
  // The caches have yet to read their settings from Redis.
  await sleep(500)
  const random = seeded(99)
  const calls: unknown[] = []
  const began = machineTime()
  await openLoop(
    requests.map(({ at }) => began + at),
    () => {
      const { key, isWrite } = requests[calls.length] as Request
      const cache = caches[Math.floor(random() * caches.length)]
      calls.push(isWrite ? cache?.invalidate(key) : cache?.get(key))
    },
  )
  await Promise.all(calls)
  const localHits = caches.reduce((sum, cache) => sum + cache.stats().localHits, 0)
  await Promise.all(instances.map((tiercel) => tiercel.close()))
  return { loads, localHitRate: localHits / requests.filter(({ isWrite }) => !isWrite).length }
}

const percent = (share: number): string => `${(100 * share).toFixed(1)}%`
const traces = process.argv.slice(2)
const table: (string | number)[][] = [
  ['Workload', 'Real loads', 'Predicted', 'Error', 'Real local hits', 'Predicted'],
]
for (const workload of traces.length > 0 ? traces.map(ofTrace) : synthetic()) {
  const [model, real] = [predict(workload), await measure(workload)]
  const shares = [model.loads / real.loads - 1, real.localHitRate, model.localHitRate]
  table.push([workload.name, real.loads, model.loads, ...shares.map(percent)])
}
console.log(markdownTable(table))
