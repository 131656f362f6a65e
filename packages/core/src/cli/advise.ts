import { isDeepStrictEqual, parseArgs } from 'node:util'
import type { Advice } from '../api/advice.js'
import { exactText, percent, recommend } from '../features/advice/recommend.js'
import type { Report } from '../features/advice/report.js'
import { variableFor } from '../instance/environment.js'
import { toText } from '../runtime/duration.js'
import { ask, reportsOn } from './ask.js'
import { type Command, UsageError } from './command.js'
import { CONNECTION_FLAGS, CONNECTION_HELP, connected } from './connect.js'
import { describeSilent, requireCaches } from './fleet.js'
import { table } from './table.js'
import { counted, printable, terminalWidth, wrap } from './text.js'

interface FleetAdvice extends Advice {
  /** Those whose reads it rests on. */
  readonly instances: number
}

const NUMBER = new Intl.NumberFormat('en')
const BYTES = new Intl.NumberFormat('en', {
  notation: 'compact',
  style: 'unit',
  unit: 'byte',
  unitDisplay: 'narrow',
})

const fitted = (text: string): string[] => wrap(text, terminalWidth())

export const advise: Command = {
  summary: "recommend each cache's size and life, from the fleet's own traffic",
  help: `Usage: tiercel advise [CACHE]

${CONNECTION_HELP}`,
  async run(args) {
    const { values: flags, positionals } = parseArgs({
      args,
      options: CONNECTION_FLAGS,
      allowPositionals: true,
    })
    const [cache, ...extra] = positionals
    if (extra.length > 0) throw new UsageError('give one cache, or none for all')
    const { answers, silent } = await connected(flags, async (tiercel) => {
      await requireCaches(tiercel, positionals)
      return ask(tiercel, { about: 'advice', cache })
    })
    const reports = answers.flatMap((answer) => answer.caches)
    if (reports.length === 0)
      throw new Error('no instance with such a cache answered; advice needs the application to be running')
    const caches = [...new Set(reports.map(({ name }) => name))]
      .sort()
      .map((name) => adviceFor(name, reportsOn(name, answers)))
    const overrides = Object.fromEntries(caches.flatMap((advice) => Object.entries(advice.overrides)))
    const settings = Object.entries(overrides)
    const variables = Object.fromEntries(
      settings.flatMap(([name, policy]) =>
        Object.entries(policy).map(([option, value]) => [variableFor(name, option), String(value)]),
      ),
    )
    const sections = [
      ...caches.map(describe),
      describeSilent(silent),
      settings.length === 0
        ? []
        : [
            'overrides: {',
            ...settings.map(([name, policy]) =>
              printable(`  ${JSON.stringify(name)}: ${JSON.stringify(policy)},`),
            ),
            '}',
            '',
            'or, with overridesFromEnv():',
            ...Object.entries(variables).map(([variable, value]) => `${variable}=${value}`),
          ],
    ]
    const text = sections.flatMap((lines) => (lines.length === 0 ? [] : lines.join('\n'))).join('\n\n')
    return { data: { caches, overrides, variables, silent }, text }
  },
}

/** Instances with different policies cannot be added up, so it follows those with the busiest one's. */
function adviceFor(cache: string, reports: readonly Report[]): FleetAdvice {
  const busiest = reports.reduce((most, each) => (each.totals.reads > most.totals.reads ? each : most))
  const readers = reports.filter((report) => report !== busiest && report.totals.reads > 0)
  const alike = readers.filter(({ settings }) =>
    isDeepStrictEqual({ ...settings, mostBytes: 0 }, { ...busiest.settings, mostBytes: 0 }),
  )
  const advice = recommend(cache, [busiest, ...alike])
  const others = readers.length - alike.length
  const notes =
    others === 0 ? [] : [`The figures leave out ${counted(others, 'instance')} with another policy.`]
  return { ...advice, notes: [...advice.notes, ...notes], instances: 1 + alike.length }
}

function describe(advice: FleetAdvice): string[] {
  const { cache, verdict, reason, reads, instances, observedMs, writesPerRead, bySize, byLife, notes } =
    advice
  const seen = `${counted(reads, 'read')} in ${toText(observedMs)} on ${counted(instances, 'instance')}`
  const sizes = table(
    [
      { title: 'maxSize', cell: ({ maxSize }) => NUMBER.format(maxSize) },
      { title: 'memory', cell: ({ bytes }) => BYTES.format(bytes).replace('BB', 'GB'), drop: 1 },
      { title: 'local hits', cell: ({ localHitRate }) => percent(localHitRate) },
      { title: 'offload', cell: ({ offload }) => percent(offload) },
    ],
    bySize,
  )
  const lives = table(
    [
      { title: 'expireAfterWrite', cell: ({ lifeMs }) => exactText(lifeMs) },
      { title: 'offload', cell: ({ offload }) => percent(offload) },
    ],
    byLife,
  )
  return [
    ...fitted(`${printable(cache)}: ${verdict}`),
    ...fitted(reason),
    ...(reads === 0 ? [] : fitted(`From ${seen}, with ${writesPerRead} writes for each read.`)),
    ...(bySize.length === 0 ? [] : ['', ...fitted('At the present life:'), ...sizes]),
    ...(byLife.length === 0 ? [] : ['', ...fitted('At the recommended size:'), ...lives]),
    ...(notes.length === 0 ? [] : ['', ...notes.flatMap((note) => fitted(note))]),
  ]
}
