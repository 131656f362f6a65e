import { RedisUnavailableError } from 'tiercel'
import { describe, expect, test } from 'vitest'
import { eventually } from '../../core/test/support/fleet.js'
import { gate } from '../../core/test/support/source.js'
import { price, useShop } from './pg/shop.js'

const shop = useShop()
const RAISE = 'update products set price = 11 where id = 1'

test.each([
  ['commit', 11],
  ['rollback', 10],
  ['commit and chain', 11],
  ["select 1; commit; begin; update products set name = 'x'", 11],
])(
  'a transaction reads its own rows, others read committed ones, and all are right after "%s"',
  async (ending, expected) => {
    const [{ pool, connect }, other] = [await shop.service(), await shop.service()]
    const client = await connect()
    await price(client)
    await client.query('begin')
    await client.query(RAISE)
    expect([await price(client), await price(pool), await price(other.pool)]).toEqual([11, 10, 10])
    await client.query(ending)
    expect(await price(pool)).toBe(expected)
    await eventually(async () => expect(await price(other.pool)).toBe(expected))
  },
)

test("a write in a transaction follows that transaction's search path, and its first statement may set the isolation", async () => {
  await shop.plain.query('create schema local; create table local.products as select 1 id, 50 price')
  const { pool, connect } = await shop.service()
  const local = async () => (await pool.query('select price from local.products')).rows[0].price
  const client = await connect()
  await local()
  for (const text of [
    'begin',
    'set local search_path = local',
    'set transaction isolation level serializable',
    RAISE,
    'commit',
  ])
    await client.query(text)
  expect([await local(), await price(client)]).toEqual([11, 10])
})

test.each([
  ['by key', [RAISE]],
  ['that needs its result', ["update products set price = 11 where name = 'kettle'"]],
  ['in a transaction', ['begin', RAISE, 'commit']],
])('a write %s survives a writer that is cut off after its commit', async (_how, statements) => {
  const { relay, tiercel } = await shop.fleet.relayed({ redisTimeout: '1m' })
  const tables = { products: { maxStaleness: 100 } }
  const [writer, reader] = [await shop.service({ tiercel }), await shop.service({ tables })]
  const client = await writer.connect()
  await Promise.all([price(client), price(reader.pool)])
  // The script that removes a marker is given the operation "u".
  relay.commands.hold('requests', { from: '\r\n$1\r\nu\r\n' })
  for (const text of statements) void client.query(text).catch(() => {})
  await relay.commands.held()
  relay.cut()
  expect(await price(shop.plain)).toBe(11)
  await eventually(async () => expect(await price(reader.pool)).toBe(11), 2000)
})

test('with a strong table, a commit that Redis cannot cover is refused and rolled back', async () => {
  const { relay, tiercel } = await shop.fleet.relayed({ redisTimeout: 200 })
  const { connect } = await shop.service({
    tiercel,
    tables: { products: { consistency: 'strong', maxStaleness: 100 } },
  })
  const client = await connect()
  await client.query('begin')
  await client.query(RAISE)
  relay.cut()
  await expect(client.query('commit')).rejects.toThrow(RedisUnavailableError)
  expect([client.getTransactionStatus(), await price(client)]).toEqual(['I', 10])
})

describe('a loader', () => {
  /** Its table is not listed, so that only the transaction is in question. */
  async function rowsOn() {
    const { tiercel, pool, connect } = await shop.service({ tables: {} })
    return {
      tiercel,
      pool,
      client: await connect(),
      rows: tiercel.cache('rows', { loader: (id) => price(pool, id) }),
    }
  }

  test("that reads in its caller's transaction is neither stored nor shared, and nor is what is built on it", async () => {
    const { tiercel, pool, client, rows } = await rowsOn()
    const [started, joined] = [gate(), gate()]
    const pages = tiercel.cache('pages', {})
    const page = (db) =>
      pages.get(1, {
        loader: () => rows.get(1, { loader: () => started.open() ?? joined.opened.then(() => price(db)) }),
      })
    await client.query('begin')
    await client.query(RAISE)
    const own = page(client)
    await started.opened
    const others = [page(pool), rows.get(1)]
    joined.open()
    expect([await own, ...(await Promise.all(others))]).toEqual([11, 10, 10])
    await client.query('rollback')
    expect([await rows.get(1), await page(pool)]).toEqual([10, 10])
  })

  test.each([
    ['commits', ['begin', 'commit'], true],
    ['only reads, and rolls back', ['begin', 'rollback'], true],
    ['writes, and rolls back', [`begin; ${RAISE}`, 'rollback'], false],
    ['is left open', ['begin', 'select 1'], false],
  ])('with a transaction of its own that %s is stored: %j, %s', async (_how, [first, last], isStored) => {
    const { client, rows } = await rowsOn()
    await rows.get(1, {
      loader: () => client.query(first).then(() => price(client).finally(() => client.query(last))),
    })
    expect(await rows.getIfPresent(1)).toBe(isStored ? 10 : undefined)
  })
})

describe.each([
  ['update', (rows, write) => rows.update(1, write)],
  ['put', (rows) => rows.put(1, 11)],
  [
    'invalidateAfter',
    (rows, write) => rows.tiercel.invalidateAfter((changed) => changed(rows, 1).then(write)),
  ],
])('%s inside a transaction', (_name, run) => {
  test.each([
    ['commit', 11],
    ['rollback', 10],
    ['end of its connection', 10],
  ])('ends with the %s', async (ending, expected) => {
    const { tiercel, pool, connect } = await shop.service({ tables: {} })
    const client = await connect()
    const write = () => client.query(RAISE)
    const [rows, others] = [tiercel, await shop.fleet.instance()].map((each) =>
      each.cache('rows', { loader: (id) => price(pool, id), writer: write }),
    )
    await client.query('begin')
    await run(rows, write)
    expect([await rows.get(1), await others.get(1), rows.peek(1)]).toEqual([10, 10, undefined])
    await (ending.includes(' ') ? client.end() : client.query(ending))
    expect(await rows.get(1)).toBe(expected)
    await eventually(async () =>
      expect(await others.getEntry(1)).toMatchObject({
        value: expected,
        remainingMs: expect.toSatisfy((ms) => ms > 60_000),
      }),
    )
  })
})
