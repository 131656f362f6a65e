import type { Mode } from '../api/policy.js'
import type { Tiercel } from '../api/tiercel.js'
import { Instance } from '../instance/instance.js'
import { realClock } from '../runtime/clock.js'
import { check, oneOf } from '../runtime/options.js'
import { pause } from '../runtime/timers.js'
import { ask, reportsOn } from './ask.js'
import { type Command, type Output, UsageError } from './command.js'
import { CONNECTION_HELP, connected, readArguments } from './connect.js'
import { describeModes, describeSilent, requireCache } from './fleet.js'
import { counted } from './text.js'

const CHOICES = oneOf<Mode | 'policy'>('bypass', 'shadow', 'normal', 'policy')
const CONFIRM_WITHIN = 1000
const ASK_EVERY = 25

export const mode: Command = {
  summary: "show a cache's mode, or set it for the whole fleet",
  help: `Usage: tiercel mode CACHE [bypass|shadow|normal|policy]

  bypass   the source answers every read, and nothing is stored
  shadow   the source answers every read, and the cache counts what it would do
  normal   the cache answers
  policy   each instance goes back to the mode of its own policy

The choice holds for new instances too. Without one, it shows the mode.

${CONNECTION_HELP}`,
  async run(args) {
    const { flags, positionals } = readArguments(args)
    const [cache, given, ...extra] = positionals
    if (cache === undefined || extra.length > 0) throw new UsageError('give a cache, and a mode to set it to')
    const choice = given === undefined ? undefined : check('mode', 'the mode', CHOICES, given)
    return connected(flags, async (tiercel) => {
      await requireCache(tiercel, cache)
      const { modes } = Instance.redisOf(tiercel)
      if (choice !== undefined) await modes.set(cache, choice === 'policy' ? undefined : choice)
      return confirm(tiercel, cache, (await modes.all()).get(cache))
    })
  },
}

/** Asks until every instance that answers has heard of the choice. */
async function confirm(tiercel: Tiercel, cache: string, chosenMode: Mode | undefined): Promise<Output> {
  const deadline = realClock.now() + CONFIRM_WITHIN
  for (; ; await pause(ASK_EVERY)) {
    const { answers, silent } = await ask(tiercel, { about: 'stats' })
    const instances = reportsOn(cache, answers).map(({ instance, mode, chosenMode: heard }) => {
      return { instance, mode, hasConfirmed: heard === chosenMode }
    })
    const lagging = instances.filter(({ hasConfirmed }) => !hasConfirmed).map(({ instance }) => instance)
    if (lagging.length > 0 && realClock.now() < deadline) continue

    const confirmed = instances.length - lagging.length
    const own = instances.length === 0 ? '' : ` (${describeModes(instances)})`
    const lines = [
      chosenMode
        ? `${JSON.stringify(cache)} is in ${chosenMode} mode, as set for the fleet.`
        : `${JSON.stringify(cache)} is in the mode of its policy${own}.`,
      instances.length === 0
        ? 'No instance that has it has answered. Each will follow when it next runs, unless it is of release 0.1.0.'
        : `Confirmed by ${confirmed} of ${counted(instances.length, 'instance')}.`,
      ...lagging.map((instance) => `Not yet by ${instance}.`),
      ...describeSilent(silent),
    ]
    return { data: { cache, chosenMode, confirmed, instances, silent }, text: lines.join('\n') }
  }
}
