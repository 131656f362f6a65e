import { readdirSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { scratchFolder } from '../process/scratch.js'
import { until } from '../process/until.js'
import { startCluster } from '../topologies/cluster.js'
import { startDeployment, type Topology } from '../topologies/start.js'
import { checkHistory, type Violation } from './checker.js'
import { MEMBER_FAULTS, SERVER_FAULTS } from './faults.js'
import { type Event, type Fault, now } from './history.js'
import { KEYS, MAX_STALENESS, Member } from './members.js'
import { Random } from './random.js'

export interface ChaosOptions {
  readonly topology: Topology
  /** It fixes the schedule of faults and each instance's choices, though not how they interleave. */
  readonly seed: number
  readonly faults: number
  /** Only strong caches, and only faults of instances and their links, so that nothing is excused. */
  readonly strongOnly?: boolean | undefined
  /** Names to choose from. Default: all. */
  readonly only?: readonly string[] | undefined
  /** What to import in place of `tiercel`. */
  readonly module?: string | undefined
}

export interface ChaosResult {
  readonly operations: number
  readonly faults: Fault[]
  readonly violations: Violation[]
}

const CACHES = ['plain', 'tiny', 'tagged', 'refreshed', 'owned', 'strong']
const SERVER_FAULT_SHARE = 0.2

/** Has three instances read and write a few hot keys through a schedule of faults, and judges what they saw. */
export async function runChaos(options: ChaosOptions): Promise<ChaosResult> {
  const { topology, seed, strongOnly, only, module = 'tiercel' } = options
  const random = new Random(seed)
  const folder = scratchFolder('chaos')
  await using deployment = await (topology === 'cluster'
    ? startCluster({ replicas: 1 })
    : startDeployment(topology))
  const input = { folder, module, caches: strongOnly ? ['strong'] : CACHES, readPause: 4 }
  const members = await Promise.all(
    KEYS.map(async (index) => new Member(await deployment.relay(), { ...input, index, seed: seed + index })),
  )
  const askAll = (command: Parameters<Member['ask']>[0]): Promise<unknown[]> =>
    Promise.all(members.map((member) => member.ask(command)))
  const healthy = (): Promise<void> =>
    until('every instance had recovered', async () => (await askAll('isHealthy')).every(Boolean))
  const allowed = <T>(all: Record<string, T>): [string, T][] =>
    Object.entries(all).filter(([name]) => only?.includes(name) ?? true)
  const [ofMembers, ofServers] = [allowed(MEMBER_FAULTS), strongOnly ? [] : allowed(SERVER_FAULTS[topology])]
  const faults: Fault[] = []

  async function note(
    name: string,
    process: string,
    excuses: Fault['excuses'],
    inject: () => Promise<unknown>,
  ): Promise<void> {
    const start = now()
    await inject()
    faults.push({ kind: 'fault', name, process, excuses, start, end: now() })
  }

  try {
    await Promise.all(members.map((member) => member.start()))
    await healthy()
    while (faults.length < options.faults) {
      await sleep(random.between(50, 500))
      if (ofMembers.length > 0 && (ofServers.length === 0 || !random.chance(SERVER_FAULT_SHARE))) {
        const victims = new Set([random.pick(members), random.pick(members)])
        const plans = Array.from(victims, (member) => ({
          member,
          fault: random.pick(ofMembers),
          own: new Random(Math.floor(random.between(0, 1e9))),
        }))
        await Promise.all(
          plans.map(({ member, fault, own }) =>
            note(fault[0], member.name, undefined, () => fault[1](member, own)),
          ),
        )
        continue
      }
      const [name, { excuses, inject }] = random.pick(ofServers)
      await note(name, 'Redis', excuses, async () => {
        await inject({ deployment, random: new Random(Math.floor(random.between(0, 1e9))) })
        await deployment.settled()
        // The excuse lasts until every instance has moved, and has had the time to say so.
        if (excuses === 'deposed') await sleep(2 * MAX_STALENESS).then(healthy)
        await sleep(excuses === undefined ? 0 : MAX_STALENESS)
      })
    }
    await healthy()
    await sleep(3 * MAX_STALENESS)
    await askAll('stop')
    await healthy()
    const loads = (await askAll('stampede')).reduce((sum: number, count) => sum + (count as number), 0)
    await Promise.all(members.map((member) => member.close()))

    const history = [...readHistory(folder), ...faults, ...members.flatMap(({ failures }) => failures)]
    const survivors = members.map(({ name }) => name)
    const violations = checkHistory(history, {
      maxStaleness: MAX_STALENESS,
      survivors,
      isStrong: (key) => key.startsWith('strong/'),
    })
    if (loads !== KEYS.length)
      violations.push({ rule: `promise 4: ${KEYS.length} cold keys cost ${loads} loads`, events: [] })
    return {
      operations: history.filter(({ kind }) => kind === 'read' || kind === 'write').length,
      faults,
      violations,
    }
  } finally {
    await Promise.all(members.flatMap((member) => [member.kill(), member.relay.stop()]))
  }
}

function readHistory(folder: string): Event[] {
  const logs = readdirSync(folder).filter((name) => name.endsWith('.log'))
  // What follows the last line break is empty, or was cut off by a kill.
  return logs.flatMap((log) =>
    readFileSync(join(folder, log), 'utf8')
      .split('\n')
      .slice(0, -1)
      .flatMap((line) => JSON.parse(line)),
  )
}
