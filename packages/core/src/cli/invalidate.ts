import { parseArgs } from 'node:util'
import { type Command, UsageError } from './command.js'
import {
  CONNECTION_FLAGS,
  CONNECTION_HELP,
  connected,
  KEY_FLAGS,
  KEY_HELP,
  readAddressing,
  readKey,
} from './connect.js'
import { requireCache, requireFleet } from './fleet.js'

export const invalidate: Command = {
  summary: 'invalidate keys, tags or a whole cache across the fleet',
  help: `Usage: tiercel invalidate CACHE KEY… | CACHE --all | --tag TAG…

${KEY_HELP}
${CONNECTION_HELP}`,
  async run(args) {
    const options = {
      ...CONNECTION_FLAGS,
      ...KEY_FLAGS,
      all: { type: 'boolean' },
      tag: { type: 'string', multiple: true },
    } as const
    const { values: flags, positionals } = parseArgs({ args, options, allowPositionals: true })
    const [name, ...texts] = positionals
    const { tag: tags, all, scope } = flags
    const ways = [tags !== undefined, all === true, texts.length > 0].filter(Boolean)
    if (ways.length !== 1 || (name === undefined) !== (tags !== undefined)) {
      throw new UsageError('give a cache and keys, a cache and --all, or --tag')
    }
    if (all && scope !== undefined)
      throw new UsageError(
        '--all clears every tenant, so it takes no --scope; give keys or --tag for one tenant',
      )
    const keys = texts.map((text) => readKey(text, flags['json-key']))
    let note: string | undefined
    const delivery = await connected(flags, async (tiercel) => {
      if (name === undefined) {
        await requireFleet(tiercel)
        return tiercel.invalidateTag(tags ?? [], { scope })
      }
      if (all) {
        await requireCache(tiercel, name)
        return tiercel.cache(name).clear()
      }
      const { hasKey, ...policy } = await readAddressing(tiercel, name, flags)
      if (!hasKey) return tiercel.cache(name, policy).invalidateMany(keys)
      note = 'the whole cache was cleared, since only the application has its key function'
      return tiercel.cache(name).clear()
    })
    if (delivery === 'queued') throw new Error('Redis has not taken the invalidation; run this again')
    return { data: { delivery, note }, text: note === undefined ? delivery : `${delivery}; ${note}` }
  },
}
