import type { RedisServer } from '../servers/redis.js'

export const SLOTS = 16_384

export interface SlotRange {
  first: number
  last: number
  port: number
}

/** Which primary owns each slot, as one node sees it. */
export async function slotMap({ client }: RedisServer): Promise<SlotRange[]> {
  const ranges = await client.cluster('SLOTS')
  return ranges
    .map(([first, last, primary]) => ({ first, last, port: Number(primary?.[1]) }))
    .sort((a, b) => a.first - b.first)
}

/** Moves a slot and its keys as `redis-cli --cluster reshard` does. `midway` runs while clients get `ASK`. */
export async function migrateSlot(
  slot: number,
  from: RedisServer,
  to: RedisServer,
  midway?: () => unknown,
): Promise<void> {
  const [fromId, toId] = await Promise.all([from.client.cluster('MYID'), to.client.cluster('MYID')])
  await to.client.cluster('SETSLOT', slot, 'IMPORTING', fromId)
  await from.client.cluster('SETSLOT', slot, 'MIGRATING', toId)
  for (;;) {
    const keys = (await from.client.callBuffer('CLUSTER', 'GETKEYSINSLOT', slot, 100)) as Buffer[]
    if (keys.length === 0) break
    await from.client.call('MIGRATE', to.host, to.port, '', 0, 10_000, 'REPLACE', 'KEYS', ...keys)
  }
  try {
    await midway?.()
  } finally {
    await to.client.cluster('SETSLOT', slot, 'NODE', toId)
    await from.client.cluster('SETSLOT', slot, 'NODE', toId)
  }
}
