import { subscribe } from 'node:diagnostics_channel'
import { performance } from 'node:perf_hooks'
import { range } from '../workload.js'
import type { Operation, Place, Round, Tally } from './case.js'
import { CASES } from './cases.js'

const [index, contender, place] = JSON.parse(process.argv[2] as string) as [number, string, Place]
const { name, callers, contenders } = CASES[index] as (typeof CASES)[number]
const operation = (await contenders[contender]?.(place)) as Operation
const SLICE_MS = 20
let next = 0

// Entries that a hold-off or a full tier had ended would turn a case of hits into one of misses, unnoticed.
if (/\bhit\b|from Redis|getEntry/.test(name)) {
  subscribe('tracing:tiercel:load:start', (load) => {
    // The query cache looks at the catalogue every 2 s, whatever it is asked.
    if ((load as { cache: string }).cache === 'sql:catalogue') return
    throw new Error(`"${name}" called the loader, so it does not measure hits`)
  })
}

/** Calls the operation for about `ms`, and gives the time that it took. */
async function repeat(ms: number, tally: Tally): Promise<number> {
  const began = performance.now()
  await Promise.all(
    range(callers).map(async () => {
      // The clock is read seldom, and the event loop is let through now and then, as a server's would be.
      for (let count = 1, last = began; last - began < ms; ) {
        for (let i = 0; i < count; i++) await operation(next++, tally)
        const took = performance.now() - last
        if (took < SLICE_MS / 2) count *= 2
        else await new Promise(setImmediate)
        last += took
      }
    }),
  )
  return performance.now() - began
}

/** The same, less the time that `before` takes. */
async function alternate(ms: number, tally: Tally): Promise<number> {
  let took = 0
  for (const end = performance.now() + ms; performance.now() < end; ) {
    await operation.before?.(next)
    const began = performance.now()
    await operation(next++, tally)
    took += performance.now() - began
  }
  return took
}

async function time(ms: number): Promise<Round> {
  const [first, tally] = [next, { latencies: [], loads: 0 }]
  const took = await (operation.before ? alternate : repeat)(ms, tally)
  return { ...tally, operations: next - first, rate: ((next - first) * 1000) / took }
}

process.on('message', async (ms: number) => process.send?.(await time(ms)))
process.on('disconnect', () => process.exit())
process.send?.('ready')
