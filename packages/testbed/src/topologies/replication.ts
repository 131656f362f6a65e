import { setTimeout as sleep } from 'node:timers/promises'
import { until } from '../process/until.js'
import type { RedisServer } from '../servers/redis.js'
import { type Deployment, type RedisTarget, select } from './deployment.js'

/** A planned failover loses no write. A crash loses what the replica had not applied. */
export type FailoverKind = 'planned' | 'crash'

/** Lets the replicas catch up. It does nothing once their primary has been replaced. */
export type CatchUp = () => Promise<void>

export interface ReplicationControls {
  /** The running servers that follow `primary`, whether or not they are connected. */
  replicasOf(primary: RedisServer): Promise<RedisServer[]>
  /** Its replicas apply and acknowledge what it has written so far, and then nothing, but stay connected. */
  lag(primary: RedisServer): Promise<CatchUp>
  /** Like `lag`, but they are disconnected. `settled()` waits until they are back. */
  detach(primary: RedisServer): Promise<CatchUp>
  /**
   * Fails `primary` over, makes it a replica, settles, and resolves with the new primary. It ends a `lag` or
   * `detach`: a planned failover first lets the replicas catch up, and a crash does not. After a crash the new primary
   * is without it for `downFor` more milliseconds.
   */
  replacePrimary(primary: RedisServer, how: FailoverKind, downFor?: number): Promise<RedisServer>
}

export interface ReplicatedDeployment<Target extends RedisTarget = RedisTarget>
  extends Deployment<Target>,
    ReplicationControls {}

/** The steps of a failover that differ between topologies. */
interface Steps {
  /** Makes a replica the primary in place of one that runs, and loses nothing. */
  handOver(old: RedisServer): Promise<RedisServer>
  /** Resolves once a replica has taken the place of a primary that is dead. */
  takeOver(old: RedisServer, replicas: RedisServer[]): Promise<RedisServer>
  settled(): Promise<void>
  /** Starts a dead primary again. Default: as it is, for the topology to demote. */
  revive?(old: RedisServer, heir: RedisServer): Promise<void>
}

const HOUR_MS = 3_600_000

async function field({ client }: RedisServer, name: string): Promise<string | undefined> {
  return new RegExp(`^${name}:(.*)`, 'm').exec(await client.info('replication'))?.[1]
}

const isLinked = async (replica: RedisServer): Promise<boolean> =>
  (await field(replica, 'master_link_status')) === 'up'

/** Makes every write wait, also one that comes from the server's own primary. */
export async function pauseWrites({ client }: RedisServer): Promise<void> {
  await client.call('CLIENT', 'PAUSE', HOUR_MS, 'WRITE')
}

export async function resumeWrites({ client }: RedisServer): Promise<void> {
  await client.call('CLIENT', 'UNPAUSE')
}

/** Resolves once the replicas have applied what `primary` had written at the call. */
export async function caughtUp(primary: RedisServer, replicas: RedisServer[]): Promise<void> {
  const written = Number(await field(primary, 'master_repl_offset'))
  for (const replica of replicas) {
    await until(
      'a replica had caught up',
      async () => (await isLinked(replica)) && Number(await field(replica, 'slave_repl_offset')) >= written,
    )
  }
}

export function replicationControls(nodes: RedisServer[], steps: Steps): ReplicationControls {
  /** For each primary whose replicas are held back, what frees them. */
  const holds = new Map<RedisServer, () => Promise<unknown>>()

  const replicasOf = (primary: RedisServer): Promise<RedisServer[]> =>
    select(nodes, async (node) => Number(await field(node, 'master_port')) === primary.port)

  async function someReplicasOf(primary: RedisServer): Promise<RedisServer[]> {
    const replicas = await replicasOf(primary)
    if (replicas.length > 0) return replicas
    throw new Error('That server has no running replica; a Cluster needs startCluster({ replicas: 1 })')
  }

  async function free(primary: RedisServer): Promise<void> {
    const undo = holds.get(primary)
    holds.delete(primary)
    await undo?.()
  }

  async function holdBack(
    primary: RedisServer,
    hold: (replica: RedisServer) => Promise<() => Promise<unknown>>,
  ): Promise<CatchUp> {
    if (holds.has(primary)) throw new Error('Its replicas are held back already; let them catch up first')
    const replicas = await someReplicasOf(primary)
    await caughtUp(primary, replicas)
    const undos = await Promise.all(replicas.map(hold))
    const undo = (): Promise<unknown> => Promise.all(undos.map((each) => each()))
    holds.set(primary, undo)
    return async () => {
      if (holds.get(primary) !== undo) return
      await free(primary)
      await caughtUp(primary, replicas)
    }
  }

  return {
    replicasOf,
    lag: (primary) =>
      holdBack(primary, async (replica) => {
        await pauseWrites(replica)
        return () => resumeWrites(replica)
      }),
    async detach(primary) {
      const catchUp = await holdBack(primary, async ({ client }) => {
        const [, password = ''] = (await client.config('GET', 'masterauth')) as string[]
        await client.config('SET', 'masterauth', `not ${password}`)
        await client.call('CLIENT', 'KILL', 'TYPE', 'master')
        return () => client.config('SET', 'masterauth', password)
      })
      await until('no replica was connected', async () => (await field(primary, 'connected_slaves')) === '0')
      return catchUp
    },
    async replacePrimary(old, how, downFor = 0) {
      const replicas = await someReplicasOf(old)
      let heir: RedisServer
      if (how === 'planned') {
        await free(old)
        await caughtUp(old, replicas)
        heir = await steps.handOver(old)
      } else {
        await old.kill()
        // A paused replica has received the writes that it holds back, and discards them only with the link.
        await until('the replicas had lost it', async () => (await select(replicas, isLinked)).length === 0)
        await free(old)
        heir = await steps.takeOver(old, replicas)
        await sleep(downFor)
        await (steps.revive?.(old, heir) ?? old.restart())
      }
      await steps.settled()
      return heir
    },
  }
}
