import { toError } from '../runtime/reporter.js'
import { advise } from './advise.js'
import { caches } from './caches.js'
import { type Command, toJson, toText, UsageError } from './command.js'
import { follow } from './follow.js'
import { inspect } from './inspect.js'
import { invalidate } from './invalidate.js'
import { mode } from './mode.js'
import { simulate } from './simulate/command.js'
import { top } from './top/command.js'
import { watch } from './watch/command.js'

const COMMANDS = new Map<string, Command>(
  Object.entries({ caches, top, watch, inspect, invalidate, mode, follow, advise, simulate }),
)
const COMMON = '  --json             print JSON\n  --help'
const HELP = `Usage: tiercel COMMAND [options]

${Array.from(COMMANDS, ([name, { summary }]) => `  ${name.padEnd(12)}${summary}`).join('\n')}

Each has --help and --json. The exit status is 0 for success, 1 for a failure, and 2 for bad input.`

/** Resolves to the exit status. */
export async function main(
  [name = '', ...args]: string[],
  out: Pick<Console, 'log' | 'error'> = console,
): Promise<number> {
  const command = COMMANDS.get(name)
  const flags = [name, ...args.slice(0, args.includes('--') ? args.indexOf('--') : undefined)]
  if (flags.includes('--help') || flags.includes('-h') || name === 'help') {
    out.log(command === undefined ? HELP : `${command.help}\n${COMMON}`)
    return 0
  }
  const isJson = flags.includes('--json')
  try {
    if (command === undefined)
      throw new UsageError(name === '' ? HELP : `there is no command "${name}"\n\n${HELP}`)
    const output = await command.run(args)
    if (output !== undefined) out.log(isJson ? toJson(output) : toText(output))
    return 0
  } catch (thrown) {
    const { message } = toError(thrown)
    const output = { data: { error: message }, text: `tiercel: ${message}` }
    out.error(isJson ? toJson(output) : toText(output))
    return thrown instanceof UsageError || thrown instanceof TypeError ? 2 : 1
  }
}
