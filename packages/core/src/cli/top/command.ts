import { once } from 'node:events'
import { parseArgs } from 'node:util'
import type { Tiercel } from '../../api/tiercel.js'
import { realClock } from '../../runtime/clock.js'
import { check, count, durationRule } from '../../runtime/options.js'
import { ignore, toError } from '../../runtime/reporter.js'
import { pause, untilAborted } from '../../runtime/timers.js'
import { ask } from '../ask.js'
import { type Command, toJson } from '../command.js'
import { CONNECTION_FLAGS, CONNECTION_HELP, connected } from '../connect.js'
import { requireCaches } from '../fleet.js'
import { untilStopped } from '../stop.js'
import { terminalWidth } from '../text.js'
import { type Frame, Frames } from './frames.js'
import { render } from './render.js'
import { Screen } from './screen.js'

const OPTIONS = {
  ...CONNECTION_FLAGS,
  interval: { type: 'string', default: '1s' },
  count: { type: 'string' },
  once: { type: 'boolean' },
} as const
/** Every instance answers for each frame. */
const INTERVAL = durationRule('a duration from "100ms" to "1h"', (ms) => ms >= 100 && ms <= 3_600_000)

export const top: Command = {
  summary: "show the fleet's caches and instances, live",
  help: `Usage: tiercel top [CACHE…]

On a terminal it fills the screen until q or Ctrl-C. Otherwise it prints a frame
after each interval.

  --interval TIME    default: 1s
  --count N          print N frames, and end
  --once             the same as --count 1
${CONNECTION_HELP}`,
  async run(args) {
    const { values: flags, positionals } = parseArgs({ args, options: OPTIONS, allowPositionals: true })
    const interval = check('top', '--interval', INTERVAL, flags.interval)
    const given = flags.count ?? (flags.once ? 1 : Number.POSITIVE_INFINITY)
    const most = check('top', '--count', count(1), Number(given) || given)
    const isLive =
      process.stdout.isTTY && process.env.TERM !== 'dumb' && !flags.json && !Number.isFinite(most)
    return untilStopped((stop) =>
      connected(flags, async (tiercel) => {
        await requireCaches(tiercel, positionals)
        const frames = framesOf(tiercel, positionals, interval, stop.signal)
        await (isLive ? fillScreen(frames, stop) : print(frames, most, flags.json, stop.signal))
      }),
    )
  },
}

/** The first comes at once, with the rates since each cache began to count. */
async function* framesOf(
  tiercel: Tiercel,
  wanted: readonly string[],
  interval: number,
  signal: AbortSignal,
): AsyncGenerator<Frame> {
  const frames = new Frames(tiercel.namespace, wanted)
  while (!signal.aborted) {
    const at = realClock.now()
    // With Redis away a question takes seconds to fail, which an operator who quits does not wait for.
    const frame = await untilAborted(ask(tiercel, { about: 'stats' }), signal).then(
      (answers) => frames.next(answers, at),
      (error) => frames.next({ answers: [], silent: 0 }, at, toError(error).message),
    )
    if (!signal.aborted) yield frame
    await pause(Math.max(0, at + interval - realClock.now()), signal)
  }
}

async function fillScreen(frames: AsyncGenerator<Frame>, stop: AbortController): Promise<void> {
  const screen = new Screen(() => stop.abort())
  try {
    for await (const frame of frames) screen.show((width, height) => render(frame, width, height))
  } finally {
    screen.close()
  }
}

async function print(
  frames: AsyncGenerator<Frame>,
  most: number,
  isJson: boolean | undefined,
  signal: AbortSignal,
): Promise<void> {
  let printed = 0
  await frames.next()
  for await (const frame of frames) {
    const text = isJson
      ? toJson({ data: frame })
      : (printed > 0 ? '\n' : '') +
        render(frame, terminalWidth(), Number.POSITIVE_INFINITY)
          .map((line) => line.text)
          .join('\n')
    if (!process.stdout.write(`${text}\n`)) await once(process.stdout, 'drain', { signal }).catch(ignore)
    if (++printed < most) continue
    if (frame.error !== undefined) throw new Error(frame.error)
    return
  }
}
