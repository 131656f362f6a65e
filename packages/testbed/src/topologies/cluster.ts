import { setTimeout as sleep } from 'node:timers/promises'
import { Cluster, type ClusterOptions } from 'ioredis'
import { until } from '../process/until.js'
import type { Address } from '../relay/link.js'
import { startRelayGroup } from '../relay/relay.js'
import { type RedisRelease, type RedisServer, startRedis } from '../servers/redis.js'
import { isPrimary, isReplicaOf, running, select, stopping } from './deployment.js'
import { type ReplicatedDeployment, replicationControls } from './replication.js'
import { migrateSlot, SLOTS, slotMap } from './slot-map.js'

export interface RedisClusterOptions extends RedisRelease {
  /** Replicas of each of the three primaries. Default 0; a failover needs 1. */
  replicas?: number
  /** How long a primary may be unreachable before it is replaced. Default 2000 with replicas. */
  nodeTimeoutMs?: number
  args?: string[]
}

export interface RedisCluster extends ReplicatedDeployment<Cluster> {
  /** The primary that owns a key, a sharded channel, or a slot given by its number. */
  primaryOf(keyOrSlot: string | number): Promise<RedisServer>
  /**
   * Promotes a replica of `primary` and resolves with it. `'graceful'` loses no write, `'takeover'` does not
   * ask the old primary, and `'crash'` kills it; `restart()` brings it back as a replica.
   */
  failover(primary: RedisServer, how?: 'graceful' | 'takeover' | 'crash'): Promise<RedisServer>
  /** Moves one slot to `to`, or to some other primary. `midway` runs while the slot is migrating. */
  moveSlot(
    keyOrSlot: string | number,
    options?: { to?: RedisServer; midway?(): unknown },
  ): Promise<RedisServer>
}

const PRIMARIES = 3

/** A client that has not connected, and need not be closed unless it does. */
function lazyCluster(seeds: Address[], options?: ClusterOptions): Cluster {
  return new Cluster(
    seeds.map(({ host, port }) => ({ host, port })),
    { lazyConnect: true, ...options },
  )
}

async function form(nodes: RedisServer[]): Promise<void> {
  for (const [index, { client }] of nodes.entries()) {
    await client.cluster('SET-CONFIG-EPOCH', index + 1)
    if (index >= PRIMARIES) continue
    const [first, end] = [
      Math.floor((index * SLOTS) / PRIMARIES),
      Math.floor(((index + 1) * SLOTS) / PRIMARIES),
    ]
    await client.call('CLUSTER', 'ADDSLOTS', ...Array.from({ length: end - first }, (_, i) => first + i))
  }
  for (const [index, { client }] of nodes.entries()) {
    for (const other of nodes.slice(0, index)) await client.cluster('MEET', other.host, other.port)
  }
  for (const [index, { client }] of nodes.slice(PRIMARIES).entries()) {
    const id = await (nodes[index % PRIMARIES] as RedisServer).client.cluster('MYID')
    await until('a replica knew its primary', () => client.cluster('REPLICATE', id))
  }
}

export async function startCluster(options: RedisClusterOptions = {}): Promise<RedisCluster> {
  const { replicas = 0, nodeTimeoutMs = replicas > 0 ? 2000 : 15_000, args, ...release } = options
  const config = [
    'cluster-enabled yes',
    `cluster-node-timeout ${nodeTimeoutMs}`,
    'cluster-replica-validity-factor 0',
    'repl-ping-replica-period 1',
  ]
  const nodes = await Promise.all(
    Array.from({ length: PRIMARIES * (1 + replicas) }, () => startRedis({ ...release, args, config })),
  )
  const anyNode = (): RedisServer => running(nodes)[0] as RedisServer
  const primaries = (): Promise<RedisServer[]> => select(nodes, isPrimary)
  const inSyncWith = (primary: RedisServer): Promise<RedisServer[]> =>
    select(nodes, (node) => isReplicaOf(node, primary))
  const slotOf = async (keyOrSlot: string | number): Promise<number> =>
    typeof keyOrSlot === 'number' ? keyOrSlot : anyNode().client.cluster('KEYSLOT', keyOrSlot)

  async function primaryOf(keyOrSlot: string | number): Promise<RedisServer> {
    const slot = await slotOf(keyOrSlot)
    const range = (await slotMap(anyNode())).find(({ first, last }) => first <= slot && slot <= last)
    return nodes.find((node) => node.port === range?.port) as RedisServer
  }

  function settled(): Promise<void> {
    return until('the Cluster had settled', async () => {
      const views = new Set<string>()
      for (const node of running(nodes)) {
        if (!(await node.client.cluster('INFO')).includes('cluster_state:ok')) return false
        const members = String(await node.client.cluster('NODES'))
        if (members.match(/master(?!,fail)/g)?.length !== PRIMARIES) return false
        views.add(JSON.stringify(await slotMap(node)))
      }
      const followers = (await Promise.all((await primaries()).map(inSyncWith))).flat()
      return views.size === 1 && PRIMARIES + followers.length === running(nodes).length
    })
  }

  const promotedAt = new Map<RedisServer, number>()

  async function promoted(heirs: RedisServer[]): Promise<RedisServer> {
    await until('a replica was promoted', async () => (await select(heirs, isPrimary)).length > 0)
    const [heir] = (await select(heirs, isPrimary)) as [RedisServer]
    promotedAt.set(heir, performance.now())
    await settled()
    return heir
  }

  const failover: RedisCluster['failover'] = async (primary, how = 'graceful') => {
    const heirs = await inSyncWith(primary)
    const [heir] = heirs
    if (!heir) throw new Error('That primary has no replica in sync; use startCluster({ replicas: 1 })')
    // A node stands for election once in four node timeouts. Asked sooner, it lets the failover time out.
    const eligibleAt = (promotedAt.get(heir) ?? -Infinity) + 4 * Math.max(nodeTimeoutMs, 1000)
    if (how === 'graceful') await sleep(Math.max(0, eligibleAt - performance.now()))
    if (how === 'crash') await primary.kill()
    else await heir.client.call('CLUSTER', 'FAILOVER', ...(how === 'takeover' ? ['TAKEOVER'] : []))
    return promoted(heirs)
  }

  await form(nodes)
  await settled()
  return {
    redis: lazyCluster(nodes),
    nodes,
    primaries,
    primaryOf,
    ...replicationControls(nodes, {
      handOver: (old) => failover(old, 'graceful'),
      takeOver: (_old, heirs) => promoted(heirs),
      settled,
    }),
    settled,
    failover,
    async moveSlot(keyOrSlot, { to, midway } = {}) {
      const from = await primaryOf(keyOrSlot)
      const target = to ?? ((await primaries()).find((node) => node !== from) as RedisServer)
      await migrateSlot(await slotOf(keyOrSlot), from, target, midway)
      await settled()
      return target
    },
    async relay() {
      const group = await startRelayGroup(nodes)
      return { ...group, redis: lazyCluster(group.addresses, { natMap: group.natMap }) }
    },
    ...stopping(nodes),
  }
}
