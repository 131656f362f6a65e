import { once } from 'node:events'
import type { Dispatch, Invalidation as Message } from '@tiercel/invalidation/internal'
import type { Tiercel } from '../../api/tiercel.js'
import { Instance } from '../../instance/instance.js'
import { answerAsCommand, ask } from '../ask.js'
import { type Command, toJson } from '../command.js'
import { CONNECTION_HELP, connected, readArguments } from '../connect.js'
import { requireCaches } from '../fleet.js'
import { untilStopped } from '../stop.js'
import { counted, printable, terminalWidth, timeOfDay, wrap } from '../text.js'
import { changesOf } from './events.js'
import { Lines } from './lines.js'
import { listen } from './listen.js'

/** Past this much unread output, invalidations are counted and not shown. */
const MOST_UNREAD = 1 << 20

export const watch: Command = {
  summary: 'show invalidations as they happen',
  help: `Usage: tiercel watch [CACHE…]

It prints keys and tags, until Ctrl-C. A tag may concern any cache, so tags are always shown.

${CONNECTION_HELP}`,
  async run(args) {
    const { flags, positionals } = readArguments(args)
    return untilStopped(({ signal }) =>
      connected(flags, async (tiercel) => {
        await requireCaches(tiercel, positionals)
        const lines = flags.json ? undefined : await linesFor(tiercel, positionals)
        const bus = start(tiercel, positionals, lines)
        if (!signal.aborted) await once(signal, 'abort')
        bus.close()
      }),
    )
  },
}

async function linesFor(tiercel: Tiercel, wanted: readonly string[]): Promise<Lines> {
  const { answers } = await ask(tiercel, { about: 'stats' })
  const caches = wanted.length > 0 ? wanted : answers.flatMap(({ caches }) => caches.map(({ name }) => name))
  return new Lines(
    answers.map(({ instance }) => instance),
    [...new Set(caches)],
  )
}

/** Without `lines`, it prints JSON. */
function start(tiercel: Tiercel, wanted: readonly string[], lines: Lines | undefined): { close(): void } {
  const { stdout } = process
  const redis = Instance.redisOf(tiercel)
  let [skipped, hasListened] = [0, false]
  /** Notices share the stream, so that a gap is seen where it fell. */
  const notify = (notice: string, message: string, more?: object): void => {
    const time = new Date().toISOString()
    const text = wrap(printable(`${timeOfDay(time).slice(0, 8)} -- ${message}`), terminalWidth()).join('\n')
    stdout.write(`${lines ? text : toJson({ data: { time, notice, message, ...more } })}\n`)
  }
  const missed = (): void => notify('missed', 'some invalidations may have been missed')
  stdout.on('drain', () => {
    if (skipped === 0) return
    notify('skipped', `${counted(skipped, 'line')} left out, since the output was read too slowly`, {
      skipped,
    })
    skipped = 0
  })

  const show = (message: Message): void => {
    const changes = changesOf(message).filter(
      ({ cache }) => cache === undefined || wanted.length === 0 || wanted.includes(cache),
    )
    if (skipped > 0 || stdout.writableLength > MOST_UNREAD) {
      skipped += changes.length
      return
    }
    const dispatch: Dispatch = message.kind === 'epoch' ? {} : message
    const { tookMs } = redis.stamps.home.arrivalOf(dispatch)
    const arrivalMs = dispatch.at === undefined ? undefined : Math.round(10 * tookMs) / 10
    for (const change of changes) {
      const event = { time: new Date().toISOString(), sender: dispatch.sender, ...change, arrivalMs }
      stdout.write(`${lines?.row(event, terminalWidth()) ?? toJson({ data: event })}\n`)
    }
  }

  answerAsCommand(tiercel, 2)
  return listen(redis, {
    receive(message) {
      try {
        show(message)
      } catch {
        // Anything may publish on the channel, and a tenant's name in its message need not be JSON.
        missed()
      }
    },
    listening() {
      notify(
        'listening',
        hasListened ? 'listening again' : `listening to ${JSON.stringify(tiercel.namespace)}`,
      )
      if (lines && !hasListened) stdout.write(`${lines.titles(terminalWidth())}\n`)
      hasListened = true
    },
    lost: (cause) => notify('lost', `reconnecting: ${cause.message}`),
    missed,
  })
}
