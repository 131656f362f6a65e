import { readdirSync } from 'node:fs'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { scratchFolder } from '../process/scratch.js'
import { startWithReplicas, type Topology } from '../topologies/start.js'
import { checkHistory, type Violation } from './checker.js'
import { ENTITIES, isStrong, RELEASED_ENTITIES } from './entities.js'
import { FAILOVERS } from './failovers.js'
import { MEMBER_FAULTS, SERVER_FAULTS, type ServerFault } from './faults.js'
import { Fleet } from './fleet.js'
import {
  type Event,
  eventsOf,
  type Fault,
  groupBy,
  type Hazards,
  type Hits,
  isOperation,
  now,
} from './history.js'
import { KEYS, MAX_STALENESS } from './members.js'
import { Random } from './random.js'
import { Rows, readLines } from './rows.js'
import { type FailoverCount, Warmth } from './warmth.js'

export interface ChaosOptions {
  readonly topology: Topology
  /**
   * It fixes the schedule of faults and each instance's choices, though not how they interleave. With an odd one, the
   * write-behind cache's writer refuses a lower sequence; with an even one, nothing.
   */
  readonly seed: number
  /** The run lasts until it has had this many faults, and this many `operations`. */
  readonly faults: number
  readonly operations?: number | undefined
  /** Only strong caches, and only faults of instances and their links, so that nothing is excused. */
  readonly strongOnly?: boolean | undefined
  /** Names to choose from. Default: all. */
  readonly only?: readonly string[] | undefined
  /** What to import in place of `tiercel`. */
  readonly module?: string | undefined
  /** What one of the instances imports instead, as in a rolling upgrade. */
  readonly beside?: string | undefined
}

export interface ChaosResult {
  readonly operations: number
  /** The counter's confirmed sales, the write-behind cache's confirmed puts, and the reports of a loss. */
  readonly shop: { readonly sales: number; readonly puts: number; readonly losses: number }
  /** For each derived cache, and apart for the instance that cannot load it, the reads that each tier answered. */
  readonly hits: Pick<Hits, 'cache' | 'local' | 'redis'>[]
  /** The writes whose process was killed between its commit and its invalidation. */
  readonly abandoned: number
  readonly faults: Fault[]
  readonly violations: Violation[]
  /** How many failovers of each kind left Redis warm. */
  readonly failovers: FailoverCount[]
}

const SERVER_FAULT_SHARE = 0.2

function faultsFor({ topology, strongOnly, only }: ChaosOptions) {
  const allowed = <T>(all: Record<string, T>): [string, T][] =>
    Object.entries(all).filter(([name]) => only?.includes(name) ?? true)
  const ofMembers = allowed(MEMBER_FAULTS)
  const ofServers = strongOnly ? [] : allowed({ ...SERVER_FAULTS[topology], ...FAILOVERS })
  const names = new Set([MEMBER_FAULTS, ...Object.values(SERVER_FAULTS), FAILOVERS].flatMap(Object.keys))
  const unknown = only?.find((name) => !names.has(name))
  if (unknown !== undefined) throw new Error(`No fault is named "${unknown}"; use ${[...names].join(', ')}`)
  if (ofMembers.length + ofServers.length === 0)
    throw new Error(`None of those faults can happen on ${topology}${strongOnly ? ' in a strong run' : ''}`)
  return { ofMembers, ofServers }
}

/** Has three instances read and write a few hot keys through a schedule of faults, and judges what they saw. */
export async function runChaos(options: ChaosOptions): Promise<ChaosResult> {
  const { topology, seed, strongOnly, operations = 0, module = 'tiercel' } = options
  const { ofMembers, ofServers } = faultsFor(options)
  const random = new Random(seed)
  const folder = scratchFolder('chaos')
  await using deployment = await startWithReplicas(topology)
  const hasDerived = options.beside === undefined
  const caches = Object.keys(hasDerived ? ENTITIES : RELEASED_ENTITIES).filter(
    (name) => !strongOnly || isStrong(name),
  )
  const writer = seed % 2 === 0 ? 'unsequenced' : 'sequenced'
  const shop = strongOnly || options.beside !== undefined ? undefined : writer
  await using fleet = await Fleet.on(
    deployment,
    { seed, folder, module, caches, hasDerived, readPause: 4, shop },
    options.beside,
  )
  const { members, visitor } = fleet
  const warmth = new Warmth(fleet)
  const faults: Fault[] = []

  async function note(
    name: string,
    process: string,
    allows: Pick<Fault, 'excuses'> & Hazards,
    inject: () => Promise<unknown>,
  ): Promise<void> {
    const start = now()
    await inject()
    faults.push({ kind: 'fault', name, process, ...allows, start, end: now() })
  }

  async function disturbMembers(): Promise<void> {
    const victims = new Set([random.pick(members), random.pick(members)])
    await Promise.all(
      Array.from(victims, (member) => {
        const [[name, fault], own] = [random.pick(ofMembers), random.fork()]
        return note(name, member.name, {}, () => fault(member, own))
      }),
    )
  }

  async function disturbRedis(): Promise<void> {
    const [[name, fault], own] = [random.pick(ofServers), random.fork()]
    const { failover, inject, ...allows }: ServerFault = typeof fault === 'function' ? fault(own) : fault
    const { excuses } = allows
    const run = (): Promise<void> =>
      note(name, 'Redis', allows, async () => {
        await inject({ deployment, fleet, random: own })
        await deployment.settled()
        // The excuse lasts until every instance has moved, and has had the time to say so.
        if (excuses === 'deposed') await sleep(2 * MAX_STALENESS).then(() => fleet.healthy())
        await sleep(excuses === undefined && failover === undefined ? 0 : MAX_STALENESS)
      })
    await (failover ? warmth.measure(failover, run) : run())
    if (visitor.isRunning) await visitor.close()
  }

  await Promise.all(members.map((member) => member.start()))
  await fleet.healthy()
  while ((await fleet.operations()) < operations || faults.length < options.faults) {
    await sleep(random.between(50, 500))
    const onMembers = ofMembers.length > 0 && (ofServers.length === 0 || !random.chance(SERVER_FAULT_SHARE))
    await (onMembers ? disturbMembers() : disturbRedis())
  }
  await fleet.healthy()
  await sleep(3 * MAX_STALENESS)
  await fleet.ask('stop')
  await fleet.ask('flush')
  await fleet.healthy()
  const loads = (await fleet.ask('stampede')).reduce((sum: number, count) => sum + (count as number), 0)
  await Promise.all(members.map((member) => member.close()))

  const history = [...readHistory(folder), ...faults, ...fleet.all.flatMap(({ failures }) => failures)]
  const violations = checkHistory(history, {
    maxStaleness: MAX_STALENESS,
    survivors: members.map(({ name }) => name),
    isStrong: (key) => isStrong(key.slice(0, key.indexOf('/'))),
    hasUnmarkedWrites: (key) => key.startsWith('grants/'),
  })
  // Releases with different formats share no entries.
  if (loads !== KEYS.length && options.beside === undefined)
    violations.push({ rule: `promise 4: ${KEYS.length} cold keys cost ${loads} loads`, events: [] })
  return {
    operations: history.filter(isOperation).length,
    shop: {
      sales: eventsOf(history, 'answer').filter(({ isSold }) => isSold).length,
      puts: eventsOf(history, 'put').filter(({ isConfirmed }) => isConfirmed).length,
      losses: eventsOf(history, 'loss').length,
    },
    hits: sumHits(history),
    abandoned: eventsOf(history, 'abandoned').length,
    faults,
    violations,
    failovers: warmth.counts(),
  }
}

function sumHits(history: readonly Event[]): ChaosResult['hits'] {
  return Array.from(
    groupBy(eventsOf(history, 'hits'), ({ cache }) => cache),
    ([cache, counts]) => ({
      cache,
      local: counts.reduce((sum, { local }) => sum + local, 0),
      redis: counts.reduce((sum, { redis }) => sum + redis, 0),
    }),
  )
    .filter(({ local, redis }) => local + redis > 0)
    .sort((a, b) => a.cache.localeCompare(b.cache))
}

function readHistory(folder: string): Event[] {
  const logs = readdirSync(folder).filter((name) => name.endsWith('.log'))
  return [
    ...logs.flatMap((log) => readLines<Event[]>(join(folder, log)).flat()),
    ...new Rows(folder).history(),
  ]
}
