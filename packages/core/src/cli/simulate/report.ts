import type { Output } from '../command.js'
import { type Column, table } from '../table.js'
import { printable } from '../text.js'
import type { Log } from './log.js'
import type { Model, Outcome } from './model.js'
import type { Replay } from './replay.js'

interface Result extends Omit<Outcome, 'localHits'> {
  /** The share of reads that either tier answers: the offload. */
  readonly hitRate: number
  readonly localHitRate: number
  readonly loadsPerSecond: number | undefined
}

interface Figures {
  readonly reads: number
  readonly writes: number
  readonly results: readonly Result[]
}

type Row = Record<Result['eviction'], Result>

const MOST_SHOWN = 10
const DIGITS = { maximumFractionDigits: 2 }
const FORMAT_NAMES = {
  access: 'an access log',
  json: 'JSON lines',
  monitor: 'the output of MONITOR',
  twitter: "Twitter's cache trace",
  csv: 'CSV',
  keys: 'a key on each line',
}

const number = (value: number): string => value.toLocaleString('en', DIGITS)
const percent = (share: number): string => `${(100 * share).toFixed(1)}%`
const counted = (count: number, noun: string): string => `${number(count)} ${noun}${count === 1 ? '' : 's'}`
const traffic = ({ reads, writes }: Figures): string =>
  `${counted(reads, 'read')} and ${counted(writes, 'write')}`

function figuresOf(model: Model, seconds: number): Figures {
  const { reads, writes } = model
  const results = model.outcomes().map(({ localHits, loads, ...setting }) => ({
    ...setting,
    hitRate: 1 - loads / reads,
    localHitRate: localHits / reads,
    loads,
    loadsPerSecond: seconds > 0 ? loads / seconds : undefined,
  }))
  return { reads, writes, results }
}

/** The two evictions stand side by side, which halves the rows. */
function tabulate({ results }: Figures, hasRedis: boolean): string {
  const rows = results.flatMap((lru, index) =>
    lru.eviction === 'lru' ? { lru, s3fifo: results[index + 1] ?? lru } : [],
  )
  const load = (eviction: keyof Row): Column<Row>[] => [
    { title: 'loads', cell: (row) => number(row[eviction].loads), drop: 1 },
    { title: 'a second', cell: (row) => row[eviction].loadsPerSecond?.toLocaleString('en', DIGITS), drop: 2 },
  ]
  const hits = (eviction: keyof Row): Column<Row> => ({
    title: `${hasRedis ? 'local' : 'hits'}, ${eviction}`,
    cell: (row) => percent(row[eviction].localHitRate),
  })
  const offload: Column<Row> = { title: 'offload', cell: ({ lru }) => percent(lru.hitRate) }
  const columns: Column<Row>[] = [
    { title: 'maxSize', cell: ({ lru }) => number(lru.maxSize) },
    { title: 'life', cell: ({ lru }) => lru.life },
    ...(hasRedis
      ? [hits('lru'), hits('s3fifo'), offload, ...load('lru')]
      : [hits('lru'), ...load('lru'), hits('s3fifo'), ...load('s3fifo')]),
  ]
  return table(columns, rows).join('\n')
}

function describeInput({ format, fields = {}, ignored }: Log, fills: number): string {
  const { key, time, op, entity } = fields
  const chosen = Object.entries({ key, time, op, entity })
    .flatMap(([flag, name]) => (name === undefined ? [] : [` --${flag} ${printable(name)}`]))
    .join('')
  return [
    `Read as ${FORMAT_NAMES[format]}${chosen && `, with${chosen}`}.`,
    ...(fills > 0 ? [`Left out: ${counted(fills, 'fill')} of the logged cache.`] : []),
    ...(ignored > 0 ? [`Left out: ${counted(ignored, 'line')} with no read or write of a key.`] : []),
  ].join('\n')
}

export function report(log: Log, replay: Replay, instances: number | undefined, warnings: string[]): Output {
  const { format, seconds, ignored, skipped } = log
  const { fills } = replay
  const whole = figuresOf(replay.whole, seconds)
  const entities = Array.from(replay.entities, ([entity, model]) => ({
    entity,
    ...figuresOf(model, seconds),
  }))
    .filter(({ reads }) => reads > 0)
    .sort((a, b) => b.reads - a.reads)
  const hasRedis = instances !== undefined
  const fleet = hasRedis ? `${counted(instances, 'instance')} with Redis` : 'one instance without Redis'
  const shown = entities[0]?.reads === whole.reads ? [] : entities.slice(0, MOST_SHOWN)
  const sections = [
    `${traffic(whole)}${seconds > 0 ? ` in ${number(seconds)} s` : ''}, on ${fleet}\n${describeInput(log, fills)}`,
    ...(shown.length > 0 ? ['All keys in one cache'] : []),
    tabulate(whole, hasRedis),
    ...shown.flatMap((figures) => [
      `${printable(figures.entity)} in a cache of its own: ${traffic(figures)}`,
      tabulate(figures, hasRedis),
    ]),
    ...(entities.length > MOST_SHOWN ? [`--json has all ${entities.length} entities.`] : []),
  ]
  return {
    data: { ...whole, seconds, format, instances, fills, ignored, skipped, warnings, entities },
    text: sections.join('\n\n'),
  }
}
