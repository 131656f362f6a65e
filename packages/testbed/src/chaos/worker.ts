import { once } from 'node:events'
import { appendFileSync, fstatSync, openSync, writeSync } from 'node:fs'
import { join } from 'node:path'
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises'
import { Cluster } from 'ioredis'
import type { Cache, Changed, Tiercel } from 'tiercel'
import { type DerivedReader, defineDerived, defineOuter, takeHits } from './derived.js'
import {
  ENTITIES,
  type Entity,
  isStrong,
  keysOf,
  type MarkedWay,
  RELEASED_ENTITIES,
  range,
  tagOf,
} from './entities.js'
import { type Event, isOperation, now } from './history.js'
import { KEYS, MAX_STALENESS, type WorkerInput } from './members.js'
import { Random } from './random.js'
import { Shop } from './shop.js'

const input: WorkerInput = JSON.parse(process.argv[2] as string)
const { ClosedError, createTiercel, RedisUnavailableError, UnconfirmedWriteError }: typeof import('tiercel') =
  await import(input.module)
process.send?.({})
await once(process, 'message')

const random = new Random(input.seed)
const connect = (): Tiercel =>
  createTiercel({
    redis: input.cluster
      ? new Cluster(input.cluster.seeds, { ...input.cluster, lazyConnect: true })
      : input.redis,
    namespace: 'chaos',
    logger: { info() {}, warn() {}, error() {} },
  })
const tiercel = connect()
/** A second instance in one of the processes, which defines only outer caches. */
const outsider = input.hasDerived && input.index === 1 ? connect() : undefined

const entities = input.hasDerived ? ENTITIES : RELEASED_ENTITIES
const entityOf = (name: string): Entity => entities[name] as Entity

/** Less than `redisTimeout`. */
const SURELY_PLACED_WITHIN = 200
const READERS = 6
/** The visitor, who has no key of its own among `KEYS`, writes only when it is asked to. */
const WRITERS = KEYS.includes(input.index) ? 2 : 0

const COLD_KEYS = KEYS.map((key) => 100 + key)
const UNTOUCHED_KEYS = range(48)

let unsaved: Event[] = []
let isRunning = true
let isUndrained = false
let isClosing = false
let coldLoads = 0
let operations = 0
const files = new Map<string, number>()

function fileOf(name: string, key: number): number {
  const path = join(input.folder, `${name}-${key}`)
  if (!files.has(path)) files.set(path, openSync(path, 'a'))
  return files.get(path) as number
}

const versionOf = (name: string, key: number): number => fstatSync(fileOf(name, key)).size
const commit = (name: string, key: number): number =>
  writeSync(fileOf(name, key), '.') && versionOf(name, key)

function record(start: number, event: object): void {
  unsaved.push({ process: input.name, start, end: now(), ...event } as Event)
}

function save(): void {
  // `close()` empties the outbox even of what it could not deliver.
  if (isUndrained && !isClosing && tiercel.health().outbox.size === 0) {
    isUndrained = false
    record(now(), { kind: 'drained' })
  }
  if (unsaved.length > 0)
    appendFileSync(join(input.folder, `${input.name}.log`), `${JSON.stringify(unsaved)}\n`)
  operations += unsaved.filter(isOperation).length
  unsaved = []
}

const caches: Cache<number, number>[] = input.caches.map((name) =>
  tiercel.cache(name, {
    ...entityOf(name).policy,
    maxStaleness: MAX_STALENESS,
    expireAfterWrite: '1h',
    async loader(key: number, context) {
      if (COLD_KEYS.includes(key)) coldLoads++
      const version = versionOf(name, key)
      await sleep(random.chance(0.2) ? random.between(10, 40) : 1)
      if (entityOf(name).taggedBy === 'loader') context.tag(tagOf(name, key))
      return version
    },
    writer: (entries) => entries.map(({ key }) => commit(name, key)),
    tags: entityOf(name).taggedBy === 'policy' ? (_version, key) => [tagOf(name, key)] : undefined,
  }),
)

let untouchedLoads = 0
const untouched = tiercel.cache('untouched', {
  maxSize: 0,
  expireAfterWrite: '1d',
  loader: (_key: number) => ++untouchedLoads,
})

const cacheNamed = (name: string): Cache<number, number> | undefined =>
  caches.find((cache) => cache.name === name)

function locate(row: string): [Cache<number, number>, number] {
  const [name, key] = row.split('/') as [string, string]
  return [cacheNamed(name) as Cache<number, number>, Number(key)]
}

const derive = (consistency: 'bounded' | 'strong'): Record<'own' | 'outer', DerivedReader[]> => ({
  own: defineDerived(
    tiercel,
    { consistency, maxSize: input.index === 2 ? 0 : undefined },
    {
      async read(row) {
        const [cache, key] = locate(row)
        return (await cache.get(key)) ?? -1
      },
      next(row) {
        const [cache, key] = locate(row)
        return `${cache.name}/${(key + 1) % keysOf(cache).length}`
      },
      aside: (row) => `${consistency === 'strong' ? 'grants' : 'rare'}/${locate(row)[1]}`,
    },
    random,
  ),
  outer: outsider ? defineOuter(outsider, consistency) : [],
})
const derived = input.hasDerived ? { bounded: derive('bounded'), strong: derive('strong') } : undefined

async function read(cache: Cache<number, number>, key = random.pick(keysOf(cache))): Promise<void> {
  const start = now()
  const keys = random.chance(0.05) ? KEYS : [key]
  const versions = keys.length > 1 ? await cache.getMany(keys) : [await cache.get(keys[0] as number)]
  for (const [n, key] of keys.entries())
    record(start, { kind: 'read', key: `${cache.name}/${key}`, version: versions[n] ?? -1 })
}

async function readDerived(
  whose: 'own' | 'outer',
  rows: Cache<number, number>,
  key = random.pick(keysOf(rows)),
): Promise<void> {
  if (derived === undefined) return
  const { cache, read } = random.pick(derived[isStrong(rows.name) ? 'strong' : 'bounded'][whose])
  const [start, row] = [now(), `${rows.name}/${key}`]
  const versions = await read(row)
  if (versions === undefined && whose === 'outer') return
  record(start, {
    kind: 'derived read',
    process: whose === 'own' ? input.name : `${input.name}'`,
    through: `${cache.name} ${row}`,
    versions: versions ?? [[row, -1]],
  })
}

function recordHits(): void {
  if (derived === undefined) return
  for (const { cache } of Object.values(derived).flatMap(({ own, outer }) => [...own, ...outer])) {
    const hits = takeHits(cache)
    record(now(), {
      kind: 'hits',
      ...hits,
      ...(cache.tiercel === outsider && { cache: `${cache.name}, from outside` }),
    })
  }
}

function mark(changed: Changed, how: MarkedWay, cache: Cache<number, number>, key: number): Promise<void> {
  if (how === 'changed.tag') return changed.tag(tagOf(cache.name, key))
  return how === 'changed.clear' ? changed.clear(cache) : changed(cache, key)
}

async function commitSlowly(name: string, key: number): Promise<number> {
  await sleep(random.between(0, 4))
  const committed = commit(name, key)
  await sleep(random.between(0, 4))
  return committed
}

async function write(cache: Cache<number, number>, key: number): Promise<void> {
  const { name } = cache
  /** Each follows the commit. */
  const ways = {
    async invalidate() {
      // The lookup has this turn's reads leave before its changes, so the read slips in ahead of the deletion.
      const [, delivery] = await Promise.all([
        cache.getIfPresent(-1),
        cache.invalidate(key),
        random.chance(0.3) && void attempt(() => read(cache, key)),
      ])
      return delivery
    },
    tag: () => tiercel.invalidateTag(tagOf(name, key)),
    clear: () => cache.clear(),
    set: (version: number) => cache.set(key, version),
    refresh: () => cache.refresh(key),
  }
  const how = random.pick(entityOf(name).ways)
  const start = now()
  let version = versionOf(name, key) + 1
  let isQueued = false
  if (how === 'put') await cache.put(key, version)
  else if (how === 'update') version = await cache.update(key, () => commitSlowly(name, key))
  else if (how === 'changed' || how === 'changed.tag' || how === 'changed.clear') {
    version = await tiercel.invalidateAfter((changed) =>
      mark(changed, how, cache, key).then(() => commitSlowly(name, key)),
    )
  } else {
    version = commit(name, key)
    isQueued = (await ways[how](version)) === 'queued'
  }
  record(start, { kind: 'write', key: `${name}/${key}`, version, how, ...(isQueued && { isQueued }) })
  isUndrained = true
  save()
  if (random.chance(0.5)) void attempt(() => readDerived('own', cache, key))
}

/** Commits under a marker, and never ends the write. It resolves when the process is ready to be killed. */
function abandon(cache: Cache<number, number>, key: number): Promise<void> {
  const how = random.pick<MarkedWay>(['changed', 'changed.tag', 'changed.clear'])
  const start = now()
  return new Promise((resolve, reject) => {
    const work = async (changed: Changed): Promise<void> => {
      await mark(changed, how, cache, key)
      // A key's marker that Redis did not take raises no error, and promises nothing.
      if (now() - start < SURELY_PLACED_WITHIN && isHealthy(tiercel)) {
        // Loads that begin under the marker read the old row.
        await sleep(random.between(0, 80))
        record(start, {
          kind: 'abandoned',
          key: `${cache.name}/${key}`,
          version: commit(cache.name, key),
          how,
        })
        save()
      }
      resolve()
      await once(process, 'exit')
    }
    tiercel
      .invalidateAfter(work)
      .catch((error) => (error instanceof RedisUnavailableError ? resolve() : reject(error)))
  })
}

function isHealthy(instance: Tiercel): boolean {
  const { status, outbox } = instance.health()
  return status === 'ok' && outbox.size === 0
}

async function attempt(step: () => Promise<unknown>): Promise<void> {
  const start = now()
  await step().catch((error: Error) => {
    if (!(isClosing && error instanceof ClosedError))
      record(start, { kind: 'failure', message: String(error.stack) })
  })
}

async function loop(step: () => Promise<unknown>): Promise<void> {
  while (isRunning) await attempt(step)
}

async function readStep(
  readOne: (cache: Cache<number, number>) => Promise<void>,
  among: Cache<number, number>[] = caches,
): Promise<void> {
  for (let n = 0; n < 3; n++) await readOne(random.pick(among))
  await (random.chance(0.5) ? sleep(input.readPause) : nextTurn())
}

async function writeStep(writer: number): Promise<void> {
  await sleep(random.between(20, 200))
  const cache = random.pick(caches.filter(({ name }) => !entityOf(name).isSpared))
  // Racing sets and puts may leave either value, so each of those keys has one writer.
  if (cache.name === 'owned' && writer !== 0) return
  const key = cache.name === 'owned' ? input.index : random.pick(keysOf(cache))
  try {
    // A second write soon after the first meets the loads that the first has caused.
    for (let n = random.pick([1, 2, 3]); n > 0; n--)
      await write(cache, key).then(() => sleep(random.between(0, 8)))
  } catch (error) {
    const isAllowed = error instanceof RedisUnavailableError || error instanceof UnconfirmedWriteError
    // Nobody knows which caches a tag concerns, so in a fleet with strong ones every marker on a tag is strong.
    if (!isAllowed || !(isStrong(cache.name) || entityOf(cache.name).ways.includes('changed.tag')))
      throw error
  }
}

const shop =
  input.shop &&
  new Shop(tiercel, input, random, (start, event) => {
    record(start, event)
    save()
  })

/** A reader for each. Pages of hot keys are nearly always being loaded, and would hold up the reading of those that are cached. */
const derivedFrom = [caches, ...caches.filter((cache) => keysOf(cache) !== KEYS).map((cache) => [cache])]

const saving = setInterval(save, 20)
const loops = [
  ...range(READERS).map(() => loop(() => readStep(read))),
  ...(derived ? derivedFrom : []).map((among) =>
    loop(() => readStep((cache) => readDerived('own', cache), among)),
  ),
  ...(outsider ? derivedFrom : []).map((among) =>
    loop(() => readStep((cache) => readDerived('outer', cache), among)),
  ),
  ...range(WRITERS).map((writer) => loop(() => writeStep(writer))),
  ...(shop && WRITERS > 0 ? [loop(() => shop.buy()), loop(() => shop.edit())] : []),
]

const COMMANDS = {
  async isHealthy(): Promise<boolean> {
    return isHealthy(tiercel) && (outsider === undefined || isHealthy(outsider))
  },
  async stop(): Promise<void> {
    isRunning = false
    await Promise.all(loops)
  },
  async flush(): Promise<void> {
    if (shop) await attempt(() => shop.flush())
  },
  async operations(): Promise<number> {
    recordHits()
    return operations
  },
  /** Writes some of the rare keys that are this instance's alone. */
  async writeRareKeys(): Promise<void> {
    const rare = cacheNamed('rare')
    const own = keysOf({ name: 'rare' }).filter(
      (key) => key % (KEYS.length + 1) === input.index && random.chance(0.7),
    )
    if (rare) await Promise.all(own.map((key) => attempt(() => write(rare, key))))
  },
  async abandonWrite(): Promise<void> {
    const cache = cacheNamed('abandoned')
    if (cache && isHealthy(tiercel)) await attempt(() => abandon(cache, input.index))
  },
  /** How many of the keys that nobody writes had to be loaded. */
  async readUntouchedKeys(): Promise<number> {
    untouchedLoads = 0
    await untouched.getMany(UNTOUCHED_KEYS)
    return untouchedLoads
  },
  /** How many loads 50 reads of each of some keys that nobody has read cost this instance. */
  async stampede(): Promise<number> {
    await Promise.all(COLD_KEYS.flatMap((key) => range(50).map(() => caches[0]?.get(key))))
    return coldLoads
  },
  /** Does not wait for the calls that are running. */
  async close(): Promise<void> {
    recordHits()
    save()
    isRunning = false
    isClosing = true
    const [{ undelivered }] = await Promise.all([tiercel.close(), outsider?.close()])
    if (undelivered === 0) record(now(), { kind: 'drained' })
    await Promise.all(loops)
    clearInterval(saving)
    save()
  },
}
export type Command = keyof typeof COMMANDS

process.on('message', async (command: Command) => process.send?.({ answer: await COMMANDS[command]() }))
process.on('disconnect', () => isRunning && process.exit(1))
process.send?.({})
