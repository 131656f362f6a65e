import { performance } from 'node:perf_hooks'
import { setTimeout as sleep } from 'node:timers/promises'
import type { AnyPolicy } from 'tiercel'
import { CONTENDERS } from '../contenders.js'
import { range } from '../workload.js'
import type { Case, Operation, Place } from './case.js'
import { pagesAndProducts, warm } from './derived-cases.js'
import { instance } from './own-cases.js'
import { peersOf, versus } from './peer-cases.js'
import { ROWS, type Row } from './rows.js'

const PAGES = 2000
const WRITE_EVERY_MS = 5
const PLAIN: AnyPolicy = { dependencies: false }

/** Redis hits, while another instance invalidates 200 tags and 200 rows a second that no page has. */
const amidWrites =
  (policy: AnyPolicy) =>
  async (place: Place): Promise<Operation> => {
    const [reader, writer] = [await instance(place), await instance(place)]
    const caches = pagesAndProducts(reader, { ...policy, maxSize: PAGES / 10 })
    const [, products] = pagesAndProducts(writer, policy)
    await warm(caches, PAGES)
    let [readAt, writes] = [0, 0]
    setInterval(() => {
      // The writer rests during the other contender's turn.
      if (performance.now() - readAt > 10 * WRITE_EVERY_MS) return
      void writer.invalidateTag(`other-${writes}`)
      void products.invalidate(`other-${writes++}`)
    }, WRITE_EVERY_MS)
    return (n) => {
      readAt = performance.now()
      return caches[0].get(n % PAGES)
    }
  }

function againstPlain(kind: string, policy: AnyPolicy): Case {
  const contenders = { with: amidWrites(policy), without: amidWrites(PLAIN) }
  return {
    group: 'latency',
    name: `${kind} Redis hit, amid invalidations`,
    callers: 1,
    hasLatency: true,
    contenders,
  }
}

const [INSTANCES, READERS] = [4, 8]

const hotKey: Case = {
  group: 'latency',
  name: `A hot key that ${READERS} callers on each of ${INSTANCES} instances miss at once, with a load of 20 to 29 ms`,
  callers: 1,
  hasLatency: true,
  isTallied: true,
  contenders: peersOf('latency', async (peer, place) => {
    let loads = 0
    async function load(id: string): Promise<Row> {
      loads++
      // One length of load could suit one interval of polling.
      await sleep(20 + (Number(id) % 10))
      return ROWS['400 B'](id, 1)
    }
    const open = CONTENDERS[peer]<Row>
    const caches = await Promise.all(
      range(INSTANCES).map(() => open({ ...place, maxSize: 1000, lifeMs: 300_000, load })),
    )
    return async (n, tally) => {
      const [began, before] = [performance.now(), loads]
      const reads = caches.flatMap((cache) => range(READERS).map(() => cache.get(String(n))))
      await Promise.all(reads.map((read) => read.then(() => tally.latencies.push(performance.now() - began))))
      tally.loads += loads - before
    }
  }),
}

export const latencyCases: Case[] = [
  ...(['miss and fill', 'miss after nine Redis hits', 'set', 'invalidate', 'Redis hit'] as const).map(
    (name) => versus('latency', name, 1),
  ),
  againstPlain('tagged', { ...PLAIN, tags: (_row, key) => [`page-${key}`] }),
  againstPlain('derived', {}),
  hotKey,
]
