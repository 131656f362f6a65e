import { parseArgs } from 'node:util'
import { mergeLayers, SCHEMA } from '../../cache/policy-schema.js'
import {
  check,
  count,
  durationOrZero,
  oneOf,
  positiveDuration,
  type Rule,
  wholeNumber,
} from '../../runtime/options.js'
import { toError } from '../../runtime/reporter.js'
import { type Command, JSON_FLAG, type Output, remark, UsageError } from '../command.js'
import { TIME_UNITS } from './fields.js'
import { FORMATS, Log } from './log.js'
import { EVICTIONS } from './model.js'
import { Replay } from './replay.js'
import { report } from './report.js'
import { openText } from './text.js'

const TEXT = { type: 'string' } as const
const OPTIONS = {
  ...JSON_FLAG,
  format: TEXT,
  key: TEXT,
  time: TEXT,
  op: TEXT,
  entity: TEXT,
  'time-unit': TEXT,
  delimiter: TEXT,
  sets: TEXT,
  sizes: TEXT,
  lives: TEXT,
  instances: TEXT,
  jitter: TEXT,
  'double-delete': TEXT,
  'load-time': TEXT,
}
const DEFAULTS = mergeLayers('simulate', [])
const MOST_TRIALS = 200
const MOST_INSTANCES = 256
const ENDLESS = { name: undefined, ms: Number.POSITIVE_INFINITY }

type Flags = { readonly [Name in Exclude<keyof typeof OPTIONS, 'json'>]?: string } & {
  readonly json?: boolean
}

/** The value of an option, if it was given. Text that is a number counts as one. */
function read<T>(name: string, rule: Rule<T>, text: string): T
function read<T>(name: string, rule: Rule<T>, text: string | undefined): T | undefined
function read<T>(name: string, rule: Rule<T>, text: string | undefined): T | undefined {
  if (text === undefined) return undefined
  // A duration needs its unit, unless it is zero.
  const isDuration = rule === positiveDuration || rule === durationOrZero
  const isNumber = isDuration ? text === '0' : text.trim() !== '' && !Number.isNaN(Number(text))
  return check('simulate', `--${name}`, rule, isNumber ? Number(text) : text)
}

async function run(path: string, flags: Flags): Promise<Output> {
  const { key, time, op, entity } = flags
  const format = read('format', oneOf(...FORMATS), flags.format)
  const unit = read('time-unit', oneOf(...Object.keys(TIME_UNITS)), flags['time-unit'])
  const sets = read('sets', oneOf('auto', 'fills', 'writes'), flags.sets ?? 'auto')
  const sizes = (flags.sizes ?? '100,1000,10000,100000')
    .split(',')
    .map((size) => read('sizes', count(1), size))
  const lives = (flags.lives ?? '10s,1m,5m,1h')
    .split(',')
    .map((name) => ({ name, ms: read('lives', positiveDuration, name) }))
  const instances = read('instances', wholeNumber(1, MOST_INSTANCES), flags.instances)
  const jitter = read('jitter', SCHEMA.jitter, flags.jitter) ?? DEFAULTS.jitter
  const holdOff = read('double-delete', durationOrZero, flags['double-delete']) ?? DEFAULTS.doubleDelete

  const loadMs = read('load-time', durationOrZero, flags['load-time']) ?? 0
  const text = await openText(path)
  try {
    const log = new Log(path, text, format, {
      key,
      time,
      op,
      entity: entity === 'none' ? undefined : entity,
      timeUnit: unit === undefined ? undefined : TIME_UNITS[unit],
      delimiter: flags.delimiter?.replace('\\t', '\t'),
    })
    const { isTimed } = log
    if (
      !isTimed &&
      (flags.lives ?? unit ?? flags.jitter ?? flags['double-delete'] ?? flags['load-time']) !== undefined
    )
      throw new UsageError(
        '--lives, --jitter, --double-delete, --load-time and --time-unit need times; give --time',
      )
    if (EVICTIONS.length * sizes.length * (isTimed ? lives.length : 1) > MOST_TRIALS)
      throw new UsageError(`that is more than ${MOST_TRIALS} settings`)
    const replay = new Replay({
      sizes,
      lives: isTimed ? lives : [ENDLESS],
      instances,
      jitter,
      holdOff: isTimed ? holdOff : 0,
      loadMs,
      isTimed,
      isGrouped: entity !== 'none',
      sets: log.maySet ? sets : 'writes',
    })
    await log.read((access, now) => replay.take(access, now))
    if (replay.whole.reads === 0)
      throw new UsageError(`it has no reads when read as ${log.format}; check --format, --key and --op`)
    const warnings = [...log.warnings, ...replay.warnings()]
    for (const warning of warnings)
      remark({ data: { warning }, text: `tiercel: warning: ${warning}` }, flags.json)
    return report(log, replay, instances, warnings)
  } finally {
    text.close()
  }
}

export const simulate: Command = {
  summary: 'replay a log, and show hit rates for a range of settings',
  help: `Usage: tiercel simulate FILE

FILE may end in .gz, or be - for standard input.

  --format NAME      access (nginx, Apache), json, monitor (Redis), twitter, csv or keys; default: recognised
  --key FIELD        in JSON, a dotted path; in CSV, a header's name, or a number from 1 if there is no header
  --time FIELD       ISO 8601 times, or numbers
  --op FIELD         reads (get, select, …) and writes (put, update, delete, …), which invalidate
  --entity FIELD     what to group by, or none; default: the key's pattern, such as product:*
  --time-unit UNIT   s, ms, us or ns, for numbers that do not count from 1970
  --delimiter CHAR   default: whichever of , ; tab and | the header has
  --sets KIND        take every set for one of the cache's fills, or writes; default: a fill after a miss
  --instances N      model a fleet with Redis; default: one instance without
  --sizes LIST       values of maxSize; default: 100,1000,10000,100000
  --lives LIST       values of expireAfterWrite; default: 10s,1m,5m,1h
  --jitter SHARE     default: 0.1
  --double-delete D  the hold-off after a write; default: 1s
  --load-time D      how long a load takes; default: 0`,
  async run(args) {
    const { values, positionals } = parseArgs({ args, options: OPTIONS, allowPositionals: true })
    const [path] = positionals
    if (path === undefined || positionals.length > 1) throw new UsageError('give one file')
    return run(path, values).catch((error: unknown) => {
      if (error instanceof TypeError) throw error
      const isBadGzip = String(Object(error).code).startsWith('Z_')
      const cause = isBadGzip
        ? 'its name ends in .gz, but it is not gzip, or is cut off'
        : toError(error).message
      throw new UsageError(`${path}: ${cause}`)
    })
  },
}
