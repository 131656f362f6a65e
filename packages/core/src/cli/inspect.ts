import { parseArgs } from 'node:util'
import type { Tiercel } from '../api/tiercel.js'
import { Instance } from '../instance/instance.js'
import { Addressing } from '../keys/address.js'
import { realClock } from '../runtime/clock.js'
import { ask } from './ask.js'
import { type Command, fields, type Output, UsageError } from './command.js'
import {
  CONNECTION_FLAGS,
  CONNECTION_HELP,
  connected,
  KEY_FLAGS,
  KEY_HELP,
  readAddressing,
  readKey,
} from './connect.js'
import { requireFleet } from './fleet.js'
import { inspectKey } from './inspect-key.js'
import { type Column, table } from './table.js'
import { elapsed } from './text.js'

interface Primary extends Record<'version' | 'memory' | 'maxmemory' | 'evictionPolicy', string | undefined> {
  readonly address: string
  readonly roundTripMs: number
}

const PRIMARIES: Column<Primary>[] = [
  { title: 'primary', align: 'left', cell: ({ address }) => address },
  { title: 'round trip', cell: ({ roundTripMs }) => elapsed(roundTripMs) },
  { title: 'version', drop: 3, cell: ({ version }) => version },
  { title: 'memory', drop: 1, cell: ({ memory }) => memory },
  { title: 'maxmemory', drop: 2, cell: ({ maxmemory }) => maxmemory },
  { title: 'eviction', align: 'left', drop: 2, cell: ({ evictionPolicy }) => evictionPolicy },
]

export const inspect: Command = {
  summary: "show a namespace's health, or what each tier holds for a key",
  help: `Usage: tiercel inspect [CACHE KEY]

${KEY_HELP}
${CONNECTION_HELP}`,
  async run(args) {
    const { values: flags, positionals } = parseArgs({
      args,
      options: { ...CONNECTION_FLAGS, ...KEY_FLAGS },
      allowPositionals: true,
    })
    const [cache, text, ...extra] = positionals
    if ((cache === undefined) !== (text === undefined) || extra.length > 0)
      throw new UsageError('give a cache and a key, or neither')
    const key = text === undefined ? undefined : readKey(text, flags['json-key'])
    return connected(flags, async (tiercel) => {
      if (cache === undefined) return inspectFleet(tiercel)
      const { hasKey, ...options } = await readAddressing(tiercel, cache, flags)
      const note = hasKey
        ? "the key was taken to be in the form that the policy's key function gives"
        : undefined
      return inspectKey(tiercel, cache, new Addressing('inspect', options).of(key).id, note)
    })
  },
}

async function inspectFleet(tiercel: Tiercel): Promise<Output> {
  const { router, keyspace, stamps } = Instance.redisOf(tiercel)
  const { answers, commandSubscriptions } = await ask(tiercel, { about: 'stats' })
  // A command that is refused below would make it `degraded`.
  const { status } = tiercel.health()
  const counting = [router.isCluster ? 'SHARDNUMSUB' : 'NUMSUB', keyspace.events]
  // The documented permissions include neither PUBSUB nor, necessarily, INFO.
  const listeners = await router
    .send(keyspace.events, (to) => to.call<[string, number]>('pubsub', counting))
    .catch(() => undefined)
  const primaries = await Promise.all(
    router.primaries.map(async ({ connection, cause }) => {
      if (connection === undefined) throw cause
      const sentAt = realClock.now()
      await connection.call('time', [])
      const roundTripMs = Number((realClock.now() - sentAt).toFixed(2))
      const info = await connection.call<string>('info', []).catch(() => '')
      const field = (name: string): string | undefined => new RegExp(`^${name}:(\\S+)`, 'm').exec(info)?.[1]
      return {
        address: connection.address,
        roundTripMs,
        version: field('redis_version'),
        memory: field('used_memory_human'),
        maxmemory: field('maxmemory_human'),
        evictionPolicy: field('maxmemory_policy'),
      }
    }),
  )
  // It is no failure, since this is also how to try a connection before the first deployment.
  const note =
    answers.length > 0
      ? undefined
      : await requireFleet(tiercel).catch(({ message }: Error) => message.replace('\n', ' '))
  const overview = {
    namespace: tiercel.namespace,
    note,
    status,
    instances: listeners ? listeners[1] - commandSubscriptions : answers.length,
    epoch: stamps.epoch,
    tick: stamps.tick,
  }
  const text = [fields(overview), '', ...table(PRIMARIES, primaries)].join('\n')
  return { data: { ...overview, primaries }, text }
}
