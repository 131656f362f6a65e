import type { Cluster, RedisOptions } from 'ioredis'
import type { RelayControls } from '../relay/relay.js'
import type { RedisServer } from '../servers/redis.js'

/** What `createTiercel` takes as `redis`. */
export type RedisTarget = string | RedisOptions | Cluster

/** What a standalone Redis, a Sentinel group and a Cluster have in common. */
export interface Deployment<Target extends RedisTarget = RedisTarget> extends AsyncDisposable {
  /** Pass this to `createTiercel`. */
  redis: Target
  /** Every server that holds data, running or not. */
  nodes: RedisServer[]
  primaries(): Promise<RedisServer[]>
  /** Relays to every server, for one client, which must connect through their `redis`. */
  relay(): Promise<RelayControls & { redis: Target }>
  /** Resolves when the running servers agree on their roles and the replicas are in sync. */
  settled(): Promise<void>
  stop(): Promise<void>
}

export function running(nodes: RedisServer[]): RedisServer[] {
  return nodes.filter((node) => node.responsive())
}

export async function isPrimary(node: RedisServer): Promise<boolean> {
  return (await node.client.info('replication')).includes('role:master')
}

export async function isReplicaOf(node: RedisServer, primary: RedisServer): Promise<boolean> {
  const info = await node.client.info('replication')
  return info.includes(`master_port:${primary.port}\r`) && info.includes('master_link_status:up')
}

export async function select(
  nodes: RedisServer[],
  test: (node: RedisServer) => Promise<boolean>,
): Promise<RedisServer[]> {
  const candidates = running(nodes)
  const passed = await Promise.all(candidates.map(test))
  return candidates.filter((_, index) => passed[index])
}

export function stopping(servers: RedisServer[]): { stop(): Promise<void> } & AsyncDisposable {
  const stop = async (): Promise<void> => void (await Promise.all(servers.map((server) => server.kill())))
  return { stop, [Symbol.asyncDispose]: stop }
}
