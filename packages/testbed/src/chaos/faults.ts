import { setTimeout as sleep } from 'node:timers/promises'
import type { RedisServer } from '../servers/redis.js'
import type { RedisCluster } from '../topologies/cluster.js'
import type { ReplicatedDeployment } from '../topologies/replication.js'
import type { RedisSentinel } from '../topologies/sentinel.js'
import type { Topology } from '../topologies/start.js'
import type { Fleet } from './fleet.js'
import type { Fault, Hazards } from './history.js'
import { KEYS, type Member } from './members.js'
import type { Random } from './random.js'
import type { Failover } from './warmth.js'

export interface Stage {
  readonly deployment: ReplicatedDeployment
  readonly fleet: Fleet
  readonly random: Random
}

/** Something that happens to one instance, and is over when it resolves. Several may overlap. */
type MemberFault = (member: Member, random: Random) => Promise<unknown>

/** Something that happens to Redis. */
export interface ServerFault extends Hazards {
  readonly excuses: Fault['excuses']
  /** What it counts as, if the run is to report whether Redis stayed warm. */
  readonly failover?: Failover
  inject(stage: Stage): Promise<unknown>
}

const spell = (random: Random): Promise<void> => sleep(random.between(50, 900))

function onLink(fault: 'cut' | 'silence' | 'hold'): MemberFault {
  return async ({ relay }, random) => {
    random.pick([relay, relay.subscriber, relay.commands])[fault]()
    await spell(random)
    relay.restore()
  }
}

export const MEMBER_FAULTS: Record<string, MemberFault> = {
  cut: onLink('cut'),
  silence: onLink('silence'),
  hold: onLink('hold'),
  async delay({ relay }, random) {
    random
      .pick([relay, relay.subscriber, relay.commands])
      .delay(random.between(5, 300), random.pick(['requests', 'replies']))
    await spell(random)
    relay.restore()
  },
  async 'lost reply'({ relay }, random) {
    relay.commands.hold('replies')
    await sleep(random.between(20, 200))
    relay.commands.reset()
    relay.restore()
  },
  async pause(member, random) {
    member.signal('SIGSTOP')
    await spell(random)
    member.signal('SIGCONT')
  },
  async kill(member) {
    await member.ask('abandonWrite')
    await member.kill()
    await member.start()
  },
}

export const anyPrimary = async ({ deployment, random }: Stage): Promise<RedisServer> =>
  random.pick(await deployment.primaries())

/** Counters, write-behind and locks accept only a policy such as `volatile-lru`, which spares keys without a time to live. */
const NEEDS_VOLATILE_POLICY = /:#(counter|behind|lock):|:locks$/
const EVICT_IF_VOLATILE = "if redis.call('PTTL', KEYS[1]) >= 0 then redis.call('DEL', KEYS[1]) end"

const COMMON: Record<string, ServerFault> = {
  eviction: {
    excuses: 'marker',
    mayStallFlush: true,
    async inject(stage) {
      const { client } = await anyPrimary(stage)
      for (const key of await client.keys('*')) {
        if (!stage.random.chance(0.3)) continue
        await (NEEDS_VOLATILE_POLICY.test(key) ? client.eval(EVICT_IF_VOLATILE, 1, key) : client.del(key))
      }
    },
  },
  'script flush': {
    excuses: undefined,
    inject: async (stage) => (await anyPrimary(stage)).client.script('FLUSH'),
  },
  'server pause': {
    excuses: undefined,
    async inject(stage) {
      const server = await anyPrimary(stage)
      await server.pause()
      await sleep(stage.random.between(50, 700))
      await server.resume()
    },
  },
}

export const SERVER_FAULTS: Record<Topology, Record<string, ServerFault>> = {
  standalone: {
    ...COMMON,
    'restart from a snapshot': {
      excuses: 'marker',
      mayLoseWrites: true,
      async inject(stage) {
        const server = await anyPrimary(stage)
        await server.client.save()
        await stage.fleet.ask('writeRareKeys')
        await sleep(stage.random.between(300, 900))
        await server.kill()
        await server.restart()
      },
    },
  },
  sentinel: {
    ...COMMON,
    'forced failover': {
      excuses: 'deposed',
      failover: { kind: 'forced failover', instances: 'alive' },
      inject: ({ deployment }) => (deployment as RedisSentinel).failover('forced'),
    },
  },
  cluster: {
    ...COMMON,
    resharding: {
      excuses: undefined,
      inject: ({ deployment, random }) =>
        (deployment as RedisCluster).moveSlot(
          random.pick(['{chaos}', ...KEYS.map((key) => `chaos:plain:${key}`)]),
          {
            midway: () => sleep(random.between(0, 300)),
          },
        ),
    },
    takeover: {
      excuses: 'deposed',
      failover: { kind: 'takeover', instances: 'alive' },
      inject: async (stage) =>
        (stage.deployment as RedisCluster).failover(await anyPrimary(stage), 'takeover'),
    },
  },
}
