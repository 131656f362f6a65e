import { spawnSync } from 'node:child_process'
import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { gzipSync } from 'node:zlib'
import { scratchFolder } from '@tiercel/testbed'
import fc from 'fast-check'
import { beforeEach, describe, expect, test, vi } from 'vitest'
import { BadLine } from '../dist/cli/simulate/access.js'
import { simulate } from '../dist/cli/simulate/command.js'
import { entityOf } from '../dist/cli/simulate/entities.js'
import { readTime } from '../dist/cli/simulate/fields.js'
import { parseAccessLine } from '../dist/cli/simulate/formats/access-log.js'
import { jsonLines } from '../dist/cli/simulate/formats/json-lines.js'
import { parseMonitorLine } from '../dist/cli/simulate/formats/monitor.js'
import { parseTwitterLine } from '../dist/cli/simulate/formats/twitter.js'
import { forEachLine } from '../dist/cli/simulate/text.js'

const folder = scratchFolder('logs')
const stderr = vi.spyOn(console, 'error').mockImplementation(() => {})
beforeEach(() => void stderr.mockClear())

function run(contents, flags = '', name = 'log') {
  writeFileSync(join(folder, name), Array.isArray(contents) ? contents.join('\n') : contents)
  return simulate.run([join(folder, name), ...flags.split(' ').filter(Boolean)])
}
const data = async (...args) => (await run(...args)).data
const lruLoads = ({ results }) =>
  results.filter(({ eviction }) => eviction === 'lru').map(({ loads }) => loads)
const times = (length, make) => Array.from({ length }, (_, index) => make(index))
const seeded = (property) => fc.assert(property, { seed: 1 })

test('with --load-time, reads join a running load, and a write that overtakes it has a waiting instance load again', async () => {
  const line = (at, method) => JSON.stringify({ time: 1.8e12 + at, key: 'row', method })
  const log = [...times(20, (at) => line(at, 'GET')), line(30, 'PUT')]
  const result = async (flags) => (await data(log, `--sizes 9 --lives 1m --instances 2 ${flags}`)).results[0]
  expect([await result(''), await result('--load-time 50ms')]).toMatchObject([
    { loads: 1, localHitRate: 0.9 },
    { loads: 2, localHitRate: 0 },
  ])
})

const epoch = (seconds) => 1.7e9 + Number(seconds)
const iso = (seconds) => new Date(1000 * epoch(seconds)).toISOString()
const nginx = (seconds, request, status = 200) =>
  `192.0.2.1 - - [14/Nov/2023:${iso(seconds).slice(11, 19)} +0000] "${request} HTTP/1.1" ${status} 512`
const monitor = (seconds, command, client = '0 192.0.2.1:50000') =>
  `${epoch(seconds).toFixed(6)} [${client}] ${command.replace(/\S+/g, '"$&"')}`
const commands = (text) => text.split(/,\s*/).map((command, index) => monitor(index / 100, command))

describe('one log', () => {
  const ROWS = ['0 a GET', '1 b GET', '2 a GET', '3 a DELETE', '4 a GET', '20 b GET'].map((row) =>
    row.split(' '),
  )
  const lines = (make) => ROWS.map((row) => `${make(...row)}\n`).join('')
  const csv = (delimiter = ',', time = epoch) =>
    `time,key,op\n${lines((at, key, op) => [time(at), key, op])}`.replaceAll(',', delimiter)
  const json = (make) => lines((...row) => JSON.stringify(make(...row)))
  const common = lines((at, key, op) => nginx(at, `${op} /${key}`))
  const COLUMNS = '--key key --time time --op op'

  test.each([
    ['plain.csv', csv(), COLUMNS],
    ['usual.csv', csv()],
    ['numbered.csv', csv().replace(/.*\n/, ''), '--key 2 --time 1 --op 3'],
    ['zipped.csv.gz', gzipSync(csv()), COLUMNS],
    ['excel.csv', `\ufeff${csv(';').replaceAll('\n', '\r\n').replace('key', ' Key ')};;\r\n`, COLUMNS],
    ['unicode.txt', Buffer.from(`\ufeff${csv('\t')}`, 'utf16le'), COLUMNS],
    ['titled.csv', `Access log, March\n\n${csv().replaceAll(',a,', ',"a,\n""quoted""",')}`, COLUMNS],
    ['iso.csv', csv(',', iso), COLUMNS],
    ['common.log', common],
    ['combined.log', common.replaceAll('\n', ' "-" "a \\"PUT /a HTTP/1.1\\" b"\r\n')],
    ['extra.log', common.replace(/^(.*\]) (.*)$/gm, 'web-1 | shop.example:443 $1 "TLSv1.3" $2 rt=0.003')],
    ['pino.log', json((at, key, method) => ({ time: 1000 * epoch(at), req: { method, url: `/${key}` } }))],
    [
      'ecs.log',
      json((at, key, op) => ({ '@timestamp': iso(at), url: { path: key }, 'http.request.method': op })),
    ],
    ...['web-1  | ', '2023-11-14T22:13:20.5Z stdout F ', 'Nov 14 22:13:20 vm node[7]: '].map((prefix) => [
      'prefixed.log',
      json((at, key, op) => ({ time: iso(at), key, op })).replaceAll('{', `${prefix}{`),
    ]),
    ['payload.csv', csv().replaceAll('\n', ', {"a":1}\n').replace(' {"a":1}', 'body')],
    ['request.log', json((at, key, op) => ({ msec: `${epoch(at)}.000`, request: `${op} /${key} HTTP/2.0` }))],
    [
      'named.log',
      json((at, key, op) => ({ a: { id: [key] }, t: Number(at), verb: op })),
      '--key a.id --time t --time-unit s --op verb',
    ],
    ['monitor.log', `OK\n${lines((at, key, op) => monitor(at, `${op.slice(0, 3)} ${key}`, '0 [::1]:5000'))}`],
    ['twitter.csv', lines((at, key, op) => `${at},k,${key},3,80,7,${op.toLowerCase()},0`)],
  ])('as %s gives the loads that were worked out by hand', async (name, contents, flags = '') => {
    const log = await data(contents, `${flags} --sizes 1,2 --lives 10s,1m`, name)
    expect([log.reads, log.writes, log.seconds, lruLoads(log)]).toEqual([5, 1, 20, [5, 5, 4, 3]])
    expect(stderr).not.toHaveBeenCalled()
  })

  test.each([
    [csv().replaceAll('GET', 'touch'), COLUMNS, /5 of 6 lines .* line 2: the operation "touch"/],
    [csv(',', () => '01/02/2026'), COLUMNS, /line 2: the time/],
    [csv(',', Number), COLUMNS, /--time-unit/],
    [csv(',', (seconds) => 1.7e9 - seconds * 1000), COLUMNS, /line 3: .*sort the log/],
    [csv().replace('key', 'id'), COLUMNS, /no header has the columns/],
    [csv().replace(',b,', ',"b,'), COLUMNS, /line 3: a quote is never closed/],
    [json((_at, id) => ({ id })), '', /say which field holds the key.*\["id"\]/],
    [json((_at, id) => ({ id })), '--key di', /no reads/],
    [common, '--format monitor', /6 of 6 lines cannot be read as monitor/],
    [common, '--time 4', /only csv and json/],
    [gzipSync(common), '', /end its name with .gz/],
    ['a\na', '--lives 1m', /need times/],
    [common, '--lives 60', /--lives must be a positive duration/],
    ['', '', /it is empty/],
    [JSON.stringify([{ key: 1 }], null, 2), '', /one JSON array/],
    ['1,secret\n2,secret', '--key id', /columns id; without a header, number the columns from 1$/],
  ])('bad input %# is refused with its cause', async (contents, flags, message) => {
    await expect(run(contents, flags)).rejects.toThrow(message)
  })

  test.each([common, gzipSync(common).subarray(0, 40)])(
    'a bad .gz file %# is named as such',
    async (bytes) => {
      await expect(run(bytes, '', 'log.gz')).rejects.toThrow(/ends in .gz, but it is not gzip, or is cut off/)
    },
  )

  test.each([
    [times(20, (n) => `id-${n}`), '', /no key is read twice/],
    [times(20, () => 'Nov 14 22:13:20 web read a'), '', /look like records/],
    [`${csv()}1700000030,a,\x9b2J\n`, '', /the operation "\\u009b2J"/],
    [csv(',', (at) => `3/4/2026 9:${at}`), '', /nothing expires, since the times in "time"/],
    [json((at, key) => ({ ts: Number(at), key })), '', /nothing expires, since the times in "ts"/],
    [csv(), '--key key', /name it with --op/],
    [times(20, (n) => nginx(20 - n, 'GET /a')), '', /sort the log/],
    [`${csv()}1700000030,\n`, COLUMNS, /line 8: column 2 is empty/],
    [`${csv()}1700000030,"cut`, COLUMNS, /1 of 7 lines/],
    [
      times(300, (n) => JSON.stringify({ key: 1, table: n % 150 })),
      '--entity table',
      /more than 100 entities/,
    ],
    [commands('GET a, SET a 1, GET a, SET a 1'), '', /1 sets follow .* --sets fills/],
  ])('doubtful input %# gets a warning', async (contents, flags, message) => {
    expect((await data(contents, flags)).warnings).toHaveLength(1)
    expect(stderr).toHaveBeenCalledWith(expect.stringMatching(message))
  })
})

test('the command reads standard input, prints JSON, and counts junk on standard error', () => {
  const junk = nginx(0, 'x').replace('x HTTP/1.1', '\\x16\\x03\\x01')
  const input = [
    junk,
    ...times(10, (n) => nginx(n, 'GET /products/1')),
    nginx(9, 'GET /secret').slice(0, -15),
  ]
  const args = [join(import.meta.dirname, '../bin/tiercel.js'), 'simulate', '-', '--json']
  const child = spawnSync(process.execPath, args, { input: input.join('\n'), encoding: 'utf8' })
  const { results, skipped } = JSON.parse(child.stdout)
  expect([child.status, skipped, results[0].hitRate]).toEqual([0, 2, 0.9])
  expect(JSON.parse(child.stderr).warning).toMatch(
    /^2 of 12 lines cannot be read as access; the first is line 1/,
  )
})

test('each line may be a key, with commas and quotes', async () => {
  expect((await data('a,"1\r\na,2\n\n a,"1 \ra,2', '--sizes 5')).results).toMatchObject([
    { eviction: 'lru', hitRate: 0.5 },
    { eviction: 's3fifo', hitRate: 0.5 },
  ])
})

test("JSON lines may lie among an application's other output, and have 64-bit ids", async () => {
  const reads = times(20, (n) => `{"key":900719925474099${2 + (n % 2)},"time":12,"type":"access"}`)
  const log = await data(['> node server.js', '{"msg":"listening"}', ...reads], '--sizes 5')
  expect([log.reads, log.skipped, log.ignored, lruLoads(log)]).toEqual([20, 1, 1, [2]])
})

test('a write reaches every query of its path, unless it was refused', async () => {
  const reads = ['GET /a?x=1', 'GET /a?x=2', 'HEAD /a'].map((request) => nginx(0, request))
  const loads = async (...between) =>
    lruLoads(await data([...reads, ...between, ...reads], '--sizes 5 --lives 1m'))
  expect(await loads(nginx(0, 'PUT /a?token=1'))).toEqual([6])
  expect(await loads(nginx(0, 'PUT /a', 403), nginx(0, 'OPTIONS /a'))).toEqual([3])
})

describe("a cache's own trace", () => {
  test.each([
    // Reads, writes, fills and loads.
    ['GET a, SET a 1, GET a', [2, 0, 1, 1]],
    ['GET a, GET a, SET a 1, SET a 1, GET a', [3, 0, 2, 1]],
    ['GET a, SET a 1, SET a 2, GET a', [2, 1, 1, 2]],
    ['GET a, SET a 1 EX 60, GET a, SET a 2 EX 60, GET a', [3, 1, 1, 2]],
    ['GET a, set a ex px 5, GET a, PSETEX a 5 1, GET a, SET a 1, GET a', [4, 0, 3, 1]],
    ['GET a, SET a 1, DEL a, GET a, SETEX a 60 2, GET a', [3, 1, 2, 2]],
    ['MGET a b, MSET a 1 b 2, MGET a b, DEL a b, MGET a b', [6, 2, 2, 4]],
    ['HGETALL h, HSET h x 1 y 2, PEXPIRE h 5, HGETALL h, HSET h x 1, HGETALL h', [3, 0, 2, 1]],
    ['HGET h x, HSET h x 1, HGET h y, HSET h y 1, HMGET h x y', [4, 0, 2, 2]],
    ['HMGET h x y, HDEL h x, HMGET h x y, DEL h, HMGET h x y', [6, 2, 0, 5]],
    ['HGETALL h, HINCRBY h x 1, HGETALL h, EXPIRE h 0, HGETALL h', [3, 2, 0, 3]],
    ['PING, SELECT 0, MULTI, GET a, EXEC, EVALSHA f00 1 a, PUBLISH a 1, GETDEL a, GET a', [3, 1, 0, 2]],
  ])('%s', async (text, expected) => {
    const log = await data(commands(text), '--sizes 9 --lives 1m')
    expect([log.reads, log.writes, log.fills, ...lruLoads(log)]).toEqual(expected)
  })

  test("a script's commands count, and each database has its own keys", async () => {
    const log = ['0 lua', '0 unix:/run/redis.sock', '1 192.0.2.1:1'].map((client) =>
      monitor(0, 'get a', client),
    )
    expect(lruLoads(await data(log, '--sizes 9 --lives 1m'))).toEqual([2])
  })

  test.each([
    ['get,set,get', '', 0],
    ['get,put,get', '', 1],
    ['get,update,get', '', 1],
    ['hit,set,get', '', 1],
    ['get,set,miss,set', '', 0],
    ['get,set,get', '--sets writes', 1],
    ['get,set,get,set', '--sets fills', 0],
  ])('in CSV, %s %s has %i writes', async (operations, flags, writes) => {
    expect(await data(['key,op', ...operations.split(',').map((op) => `a,${op}`)], flags)).toMatchObject({
      writes,
    })
  })

  test("a set long after a read is a write, and Twitter's size of 0 is a miss", async () => {
    const rows = ['0,a,1,9,1,get,0', '30,a,1,9,1,set,600', '40,a,1,0,1,get,0', '40,a,1,9,1,set,600']
    expect(await data(rows)).toMatchObject({ writes: 1, fills: 1 })
  })
})

describe('entities', () => {
  test.each([
    ['product:1', 'product:*'],
    ['shop:v2:user:7:cart', 'shop:v2:user:*:cart'],
    ['user:alice', 'user:*'],
    ['user_17', 'user_*'],
    ['/products/blue-kettle/', '/products/*/'],
    ['https://shop.example/api/v1/products/1/reviews', '/api/v1/products/*/reviews'],
    ['/api/products', '/api/products'],
    ['42', undefined],
  ])('%s belongs to %s', (key, entity) => expect(entityOf(key)).toBe(entity))

  test('each has a cache of its own', async () => {
    const keys = times(9, (n) => (n % 2 === 0 ? 'product:1' : 'user:1'))
    const { data: log, text } = await run(keys, '--sizes 1')
    expect(lruLoads(log)).toEqual([9])
    expect(log.entities.map((each) => [each.entity, each.reads, ...lruLoads(each)])).toEqual([
      ['product:*', 5, 1],
      ['user:*', 4, 1],
    ])
    expect(text).toMatch(
      /user:\* in a cache of its own: 4 reads and 0 writes\n\n.*\n +1 +75.0% +1 +75.0% +1$/,
    )
    expect((await data(keys, '--entity none')).entities).toEqual([])
  })

  test('a field may name them, and is printed as text', async () => {
    const rows = times(6, (n) => JSON.stringify({ key: 1, table: n % 2 ? 'users' : '\x1b[2J' }))
    const { data: log, text } = await run(rows, '--entity table --sizes 5')
    expect([log.entities.length, lruLoads(log)]).toEqual([2, [2]])
    expect(text).not.toContain('\x1b')
  })
})

describe('a fleet', () => {
  const everyTenMs = (length) => times(length, (n) => monitor(n / 100, 'GET a'))
  const first = async (log, flags) => (await data(log, `--instances 4 --sizes 9 ${flags}`)).results[0]

  test('loads once in each life, and every local copy ends with the Redis entry', async () => {
    const result = await first(everyTenMs(1000), '--lives 1s --jitter 0')
    expect(result).toMatchObject({ loads: 10, hitRate: 0.99, localHitRate: 0.96 })
  })

  test('jitter shortens the average life by half of its share', async () => {
    const { loads } = await first(everyTenMs(10_000), '--lives 1s --jitter 0.5')
    expect(Math.abs(loads - 100 / 0.755)).toBeLessThan(6)
  })

  test('a write costs a load, and another when its hold-off ends', async () => {
    const log = everyTenMs(500).with(100, monitor(1, 'DEL a'))
    expect(await first(log, '--lives 1m')).toMatchObject({ loads: 3, localHitRate: (499 - 12) / 499 })
    expect(await first(log, '--lives 1m --double-delete 0')).toMatchObject({ loads: 2 })
  })
})

describe('the parsers', () => {
  const bytes = fc.uint8Array({ minLength: 1 })
  const escaped = (value) =>
    Array.from(value, (byte) => {
      const character = String.fromCharCode(byte)
      if (/["\\]/.test(character)) return `\\${character}`
      return /[ -~]/.test(character) ? character : `\\x${byte.toString(16).padStart(2, '0')}`
    }).join('')

  test('a time means the same however it is written', () => {
    seeded(
      fc.property(fc.integer({ min: 1e9, max: 4e9 }), (seconds) => {
        const utc = new Date(seconds * 1000).toISOString()
        const later = new Date((seconds + 7200) * 1000)
        const east = later.toISOString().replace('T', ' ').replace('Z', '+02')
        const access = later.toUTCString().replace(/.*, (\d+) (\w+) (\d+) (\S+) GMT/, '$1/$2/$3:$4 +0200')
        for (const text of [
          `${seconds}`,
          `${seconds}000`,
          `${seconds}000000`,
          utc,
          utc.slice(0, 19),
          east,
          access,
        ])
          expect(readTime(text)).toBe(seconds * 1000)
      }),
    )
  })

  test("MONITOR's keys may be any bytes", () => {
    seeded(
      fc.property(fc.array(bytes, { minLength: 1 }), (keys) => {
        const line = monitor(0, 'MGET') + keys.map((key) => ` "${escaped(key)}"`).join('')
        expect(parseMonitorLine(line).map(({ key }) => key)).toEqual(keys.map(escaped))
      }),
    )
  })

  test("a client's headers cannot change what an access log's line means", () => {
    seeded(
      fc.property(fc.webPath(), bytes, (path, agent) => {
        const line = `${nginx(5, `GET /${path}`)} "-" "${escaped(agent)}"`
        expect(parseAccessLine(line)).toMatchObject([
          { operation: 'read', key: `/${path}`, time: 1000 * epoch(5) },
        ])
      }),
    )
  })

  test('a key in JSON or in a Twitter row may be any text', () => {
    seeded(
      fc.property(fc.string(), fc.jsonValue(), (text, other) => {
        const key = `k${text}`
        const line = JSON.stringify({ other, big: 2 ** 60, cache: { key } })
        expect(jsonLines([line], {}).parse(line)).toMatchObject([{ key }])
        expect(parseTwitterLine(`1,${key},2,3,4,get,0`)).toMatchObject([{ key }])
      }),
    )
  })

  test('a line that is cut off never gives another key', () => {
    const json = '{"key":"/rows/123"}'
    for (const [parse, line] of [
      [parseAccessLine, nginx(0, 'GET /rows/123')],
      [parseMonitorLine, monitor(0, 'GET /rows/123')],
      [parseTwitterLine, '1,/rows/123,2,3,4,get,0'],
      [jsonLines([json], {}).parse, json],
    ]) {
      for (let length = 1; length < line.length; length++) {
        let outcome: unknown
        try {
          outcome = parse(line.slice(0, length))[0].key
        } catch (error) {
          outcome = error.constructor
        }
        expect([BadLine, '/rows/123']).toContain(outcome)
      }
    }
  })

  test('lines are the same wherever the chunks end', async () => {
    const chunk = fc.string({ unit: fc.constantFrom('a', '\r', '\n'), minLength: 1 })
    await seeded(
      fc.asyncProperty(fc.array(chunk), async (chunks) => {
        const lines = []
        await forEachLine({ chunks }, (line) => lines.push(line))
        expect(lines).toEqual(chunks.join('').split(/\r\n|\n|\r/))
      }),
    )
  })
})
