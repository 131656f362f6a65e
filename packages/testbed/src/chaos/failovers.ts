import { setTimeout as sleep } from 'node:timers/promises'
import { until } from '../process/until.js'
import type { RedisServer } from '../servers/redis.js'
import { isPrimary, select } from '../topologies/deployment.js'
import type { FailoverKind } from '../topologies/replication.js'
import { anyPrimary, type ServerFault, type Stage } from './faults.js'
import type { Member } from './members.js'
import type { Random } from './random.js'
import type { Instances } from './warmth.js'

const KINDS = {
  'planned failover': { how: 'planned' },
  crash: { how: 'crash' },
  'crash with a lagging replica': { how: 'crash', holdBack: 'lag' },
  'crash with a detached replica': { how: 'crash', holdBack: 'detach' },
} as const
type Kind = keyof typeof KINDS

const pickKind = (random: Random): Kind => random.pick(Object.keys(KINDS) as Kind[])
const excusesOf = (...kinds: Kind[]): ServerFault['excuses'] =>
  kinds.some((kind) => KINDS[kind].how === 'crash') ? 'marker' : undefined
const mayLoseWrites = (...kinds: Kind[]): boolean => kinds.includes('crash with a detached replica')

/** Something that happens to an instance around a failover. */
interface Incident {
  /** Runs first, once the replica has begun to lag. */
  prepare(): Promise<unknown>
  /** `rest` is what follows the blow, and does not hold the failover up. */
  strike(): Promise<{ rest?: Promise<unknown> }>
}

async function failOver(
  { deployment, fleet, random }: Stage,
  primary: RedisServer,
  kind: Kind,
  incidentOf?: (promoted: Promise<void>) => Incident,
): Promise<RedisServer> {
  const { how, holdBack }: { how: FailoverKind; holdBack?: 'lag' | 'detach' } = KINDS[kind]
  const replicas = await deployment.replicasOf(primary)
  if (holdBack) await deployment[holdBack](primary)
  const promoted = until('a replica was promoted', async () => (await select(replicas, isPrimary)).length > 0)
  const incident = incidentOf?.(promoted)
  await incident?.prepare()
  await fleet.ask('writeRareKeys')
  await sleep(random.between(0, 500))

  const moment = random.pick(['before', 'during', 'after'])
  // Redis needs milliseconds for some failovers, and seconds for others.
  const wait = 2 ** random.between(0, moment === 'during' ? 11 : 8)
  const early = moment === 'before' ? await incident?.strike() : undefined
  const due = moment === 'during' ? Promise.race([sleep(wait), promoted]) : promoted.then(() => sleep(wait))
  // Instances that meet the heir while it is alone must still notice the replica that it gets.
  const downFor = random.pick([0, 300])
  const [heir] = await Promise.all([
    deployment.replacePrimary(primary, how, downFor),
    due.then(async () => (early ?? (await incident?.strike()))?.rest),
  ])
  return heir
}

/** What is done to a running instance. */
type Blow = (victim: Member, stage: Stage, promoted: Promise<void>) => ReturnType<Incident['strike']>

const startAnew = (victim: Member, { fleet }: Stage): Promise<void> | undefined =>
  victim === fleet.visitor ? undefined : victim.start()

const BLOWS = {
  async frozen(victim, { random }, promoted) {
    victim.signal('SIGSTOP')
    return {
      rest: Promise.all([promoted, sleep(random.between(200, 5000))]).then(() => victim.signal('SIGCONT')),
    }
  },
  async killed(victim, stage) {
    await victim.kill()
    return { rest: startAnew(victim, stage) }
  },
  async closed(victim, stage) {
    await victim.close()
    return { rest: startAnew(victim, stage) }
  },
} satisfies Record<string, Blow>

function incidentFor(
  instances: Exclude<Instances, 'alive'>,
  stage: Stage,
  promoted: Promise<void>,
): Incident {
  const { fleet, random } = stage
  const { visitor } = fleet
  if (instances === 'born') {
    return {
      prepare: () => visitor.spawn(),
      strike: () =>
        visitor
          .start()
          .then(() => visitor.ask('writeRareKeys'))
          .then(() => ({})),
    }
  }
  // The visitor has written only during the lag, so the promoted replica has never heard of it.
  const victim = random.chance(0.5) ? visitor : random.pick(fleet.members)
  return {
    prepare: async () => victim === visitor && visitor.start().then(() => sleep(random.between(0, 300))),
    strike: () => BLOWS[instances](victim, stage, promoted),
  }
}

function single(kind: Kind, instances: Instances): ServerFault {
  return {
    // A long freeze outlasts a marker.
    excuses: instances === 'frozen' ? 'marker' : excusesOf(kind),
    mayLoseWrites: mayLoseWrites(kind),
    mayStallFlush: instances === 'frozen',
    failover: { kind, instances },
    async inject(stage) {
      const incident =
        instances === 'alive'
          ? undefined
          : (promoted: Promise<void>) => incidentFor(instances, stage, promoted)
      await failOver(stage, await anyPrimary(stage), kind, incident)
    },
  }
}

/** The failovers that every topology has. Each is drawn anew, since what it excuses depends on its kind. */
export const FAILOVERS: Record<string, (random: Random) => ServerFault> = {
  ...Object.fromEntries((Object.keys(KINDS) as Kind[]).map((kind) => [kind, () => single(kind, 'alive')])),
  'two failovers'(random) {
    const [first, second] = [pickKind(random), pickKind(random)]
    return {
      excuses: excusesOf(first, second),
      mayLoseWrites: mayLoseWrites(first, second),
      failover: { kind: 'two failovers', instances: 'alive' },
      inject: async (stage) => failOver(stage, await failOver(stage, await anyPrimary(stage), first), second),
    }
  },
  'born around a failover': (random) => single(pickKind(random), 'born'),
  'frozen around a failover': (random) => single(pickKind(random), 'frozen'),
  'killed around a failover': (random) => single(pickKind(random), 'killed'),
  'closed around a failover': (random) => single(pickKind(random), 'closed'),
}
