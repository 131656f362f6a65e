import { parseArgs } from 'node:util'
import type { Command } from './command.js'
import { CONNECTION_FLAGS, CONNECTION_HELP, connected } from './connect.js'
import { describeModes, describeSilent, type KnownCache, refuseEmpty, survey } from './fleet.js'
import { type Column, table } from './table.js'

const COLUMNS: Column<KnownCache>[] = [
  { title: 'cache', align: 'left', cell: ({ name }) => name },
  {
    title: 'mode',
    align: 'left',
    cell: ({ instances, chosenMode }) => describeModes(instances) ?? chosenMode ?? '-',
  },
  { title: 'set by', align: 'left', drop: 1, cell: ({ chosenMode }) => (chosenMode ? 'operator' : 'policy') },
  { title: 'instances', cell: ({ instances }) => String(instances.length) },
]

export const caches: Command = {
  summary: "list the fleet's caches, with their modes and instances",
  help: `Usage: tiercel caches

${CONNECTION_HELP}`,
  async run(args) {
    const { values: flags } = parseArgs({ args, options: CONNECTION_FLAGS })
    const data = await connected(flags, async (tiercel) => {
      const found = await survey(tiercel)
      await refuseEmpty(tiercel, found)
      return found
    })
    const lines = [...table(COLUMNS, data.caches), ...describeSilent(data.silent)]
    if (!data.isComplete)
      lines.push('Not all of Redis could be searched, so a cache that no instance has may be missing.')
    return { data, text: lines.join('\n') }
  },
}
