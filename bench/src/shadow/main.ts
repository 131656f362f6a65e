import { setTimeout as sleep } from 'node:timers/promises'
import { parseArgs } from 'node:util'
import type { CacheStats, Mode, TiercelStats } from 'tiercel'
import { type Shop, startShop } from '../../../examples/shop/src/shop.js'
import { machineTime, markdownTable, openLoop, range, seeded, zipf } from '../workload.js'

const HELP = `Usage: npm run bench:shadow -- [options]

The example shop is given the same requests twice, each time from empty: with its caches in shadow mode, and then on.
Sellers are also renamed in the database alone, as by a write path that has lost its invalidation.

  --seconds N       of each run (30)
  --rate N          requests a second (400)
  --writes PERCENT  changes of price, through the admin service (2)
  --renames PERCENT (0.2)
  --seed N          (1)`

const { values: flags } = parseArgs({
  options: {
    seconds: { type: 'string', default: '30' },
    rate: { type: 'string', default: '400' },
    writes: { type: 'string', default: '2' },
    renames: { type: 'string', default: '0.2' },
    seed: { type: 'string', default: '1' },
    help: { type: 'boolean' },
  },
})
const [seconds, rate, writeShare] = [Number(flags.seconds), Number(flags.rate), Number(flags.writes) / 100]
if (flags.help || !(seconds > 0 && rate > 0 && writeShare >= 0)) {
  console.log(HELP)
  process.exit(flags.help ? 0 : 2)
}

const CACHES = ['pages', 'products', 'searches', 'sellers', 'sellers-by-email', 'stock']
const [PRODUCTS, SELLERS] = [500, 100]
/** By then every difference has been judged. */
const VERDICTS_AFTER = 2500

/** Gives a function that sends the next request. */
function visitors({ catalogues, admin, postgres }: Shop): () => Promise<unknown> {
  const random = seeded(Number(flags.seed))
  const [product, seller, page] = [
    zipf(PRODUCTS, 0.9, random),
    zipf(SELLERS, 0.9, random),
    zipf(8, 1, random),
  ]
  const send = async (url: string, init?: RequestInit): Promise<void> => {
    const response = await fetch(url, init)
    if (!response.ok) throw new Error(`${url}: ${response.status} ${await response.text()}`)
    await response.arrayBuffer()
  }
  return () => {
    const [kind, id, catalogue] = [random(), 1 + product(), catalogues[random() < 0.5 ? 0 : 1]]
    if (kind < writeShare) {
      const body = JSON.stringify({ price: Math.floor(1000 * random()) })
      return send(`${admin}/products/${id}/price`, {
        method: 'PUT',
        headers: { 'content-type': 'application/json' },
        body,
      })
    }
    if (kind > 1 - Number(flags.renames) / 100)
      return postgres.query(`update sellers set name = name || '!' where id = ${2 + seller()}`)
    if (kind > 0.8) return send(`${catalogue}/sellers/${seller()}@example.com`)
    if (kind > 0.7)
      return send(`${catalogue}/search?text=${['kettle', 'teapot', 'mug'][id % 3]}&page=${page()}`)
    return send(`${catalogue}/products/${id}${kind > 0.55 ? '/stock' : ''}`)
  }
}

/** For each cache, its stats on each catalogue. */
async function run(mode: Mode): Promise<CacheStats[][]> {
  const variables = CACHES.map((name) => [`TIERCEL_${name.replaceAll('-', '_').toUpperCase()}_MODE`, mode])
  const shop = await startShop(Object.fromEntries(variables))
  try {
    await shop.postgres.query(
      `insert into sellers (name, email) select 'Seller ' || n, n || '@example.com' from generate_series(0, ${SELLERS - 1}) n`,
    )
    // The feed's first start clears its cache.
    await sleep(VERDICTS_AFTER)
    const [next, began] = [visitors(shop), machineTime()]
    const requests: Promise<unknown>[] = []
    const dueTimes = range(seconds * rate).map((index) => began + (1000 * index) / rate)
    await openLoop(dueTimes, () => requests.push(next()))
    await Promise.all(requests)
    await sleep(VERDICTS_AFTER)
    const all = await Promise.all(
      shop.catalogues.map(async (url) => (await (await fetch(`${url}/stats`)).json()) as TiercelStats),
    )
    return CACHES.map((name) => all.flatMap(({ caches }) => caches[name] ?? []))
  } finally {
    await shop.stop()
  }
}

const sum = (stats: CacheStats[], figure: (each: CacheStats) => number): number =>
  stats.reduce((total, each) => total + figure(each), 0)

function row(name: string, shadowed: CacheStats[], on: CacheStats[]): (string | number)[] {
  const requests = sum(on, (each) => each.requests)
  const predicted =
    sum(shadowed, ({ shadow }) => shadow.wouldHit) / sum(shadowed, ({ shadow }) => shadow.requests)
  const measured = sum(on, (each) => each.sourceOffload * each.requests) / requests
  const percent = (share: number): string => `${(100 * share).toFixed(1)}%`
  return [
    name,
    requests,
    percent(predicted),
    percent(measured),
    sum(shadowed, ({ shadow }) => shadow.wouldBeStale),
  ]
}

const [shadowed, on] = [await run('shadow'), await run('normal')]
console.log(
  markdownTable([
    ['Cache', 'Reads', 'Predicted offload', 'Measured', 'Would be stale'],
    ...CACHES.map((name, index) => row(name, shadowed[index] ?? [], on[index] ?? [])),
    row('All', shadowed.flat(), on.flat()),
  ]),
)
