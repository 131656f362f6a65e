import { parseArgs } from 'node:util'
import { type Command, UsageError } from './command.js'
import { CONNECTION_FLAGS, CONNECTION_HELP, connected, KEY_FLAGS, KEY_HELP, readKey } from './connect.js'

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
    const keys = texts.map((text) => readKey(text, flags['json-key']))
    const delivery = await connected(flags, (tiercel) => {
      if (name === undefined) return tiercel.invalidateTag(tags ?? [], { scope })
      const cache = tiercel.cache(name, { hashKeys: flags['hash-keys'] })
      return all ? cache.clear() : cache.invalidateMany(keys, { scope })
    })
    if (delivery === 'queued') throw new Error('Redis has not taken the invalidation; run this again')
    return { data: { delivery }, text: delivery }
  },
}
