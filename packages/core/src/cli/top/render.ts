import { describeModes } from '../fleet.js'
import { type Column, table } from '../table.js'
import { clip, compact, counted, elapsed, printable, timeOfDay, wrap } from '../text.js'
import type { CacheRow, Frame, InstanceRow, Rates } from './frames.js'

export interface Line {
  readonly text: string
  readonly style?: 'title' | 'trouble' | undefined
}

interface Measured {
  readonly perSecond?: Rates
}

function figure(title: string, drop: number, read: (rates: Rates) => string | undefined): Column<Measured> {
  return { title, drop, cell: ({ perSecond }) => perSecond && read(perSecond) }
}

/** Rounded down, so that 100% means all. */
const percent = (share: number, of: number): string =>
  of === 0 ? '-' : `${(Math.floor(1000 * share + 1e-6) / 10).toFixed(share === 1 ? 0 : 1)}%`
const mean = (ms: number, of: number): string => (of === 0 ? '-' : elapsed(ms))
const ifAny = (count: number): string | undefined => (count > 0 ? compact(count) : undefined)
const isShadowed = ({ instances }: CacheRow): boolean => instances.some(({ mode }) => mode === 'shadow')

const READS = figure('reads/s', 0, ({ requests }) => compact(requests))
const OFFLOAD = figure('offload', 1, (rates) => percent(rates.sourceOffload, rates.requests))
const INVALIDATIONS = figure('inval/s', 5, (rates) => compact(rates.invalidationsSent))
const ARRIVAL = figure('arrival', 8, (rates) => mean(rates.averageArrivalMs, rates.invalidationsReceived))

const CACHES: Column<CacheRow>[] = [
  { title: 'cache', align: 'left', cell: ({ name }) => name },
  { title: 'mode', align: 'left', drop: 2, cell: ({ instances }) => describeModes(instances) },
  { title: 'inst', drop: 11, cell: ({ instances }) => String(instances.length) },
  READS,
  figure('hit', 7, (rates) => percent(rates.hitRate, rates.requests)),
  figure('local', 10, (rates) => percent(rates.localHitRate, rates.requests)),
  OFFLOAD,
  {
    title: 'would hit',
    drop: 3,
    cell(row) {
      const { wouldHit, requests } = row.perSecond.shadow
      return isShadowed(row) ? percent(wouldHit / requests, requests) : undefined
    },
  },
  {
    title: 'stale',
    drop: 3,
    cell: (row) => (isShadowed(row) ? compact(row.total.shadow.wouldBeStale) : undefined),
  },
  figure('loads/s', 4, (rates) => compact(rates.loads)),
  figure('load', 9, (rates) => mean(rates.averageLoadMs, rates.loads)),
  figure('run/limit', 6, ({ activeLoads, loadLimit }) =>
    [activeLoads, loadLimit].map((count) => (Number.isFinite(count) ? compact(count) : '-')).join('/'),
  ),
  figure('queue', 3, (rates) => ifAny(rates.queuedLoads)),
  figure('fail/s', 3, (rates) => ifAny(rates.loadFailures)),
  figure('shed/s', 3, (rates) => ifAny(rates.shed)),
  INVALIDATIONS,
  ARRIVAL,
  figure('size', 8, (rates) => compact(rates.size)),
  figure('evict/s', 12, (rates) => compact(rates.evictions)),
]

const INSTANCES: Column<InstanceRow>[] = [
  { title: 'instance', align: 'left', cell: ({ instance }) => instance },
  { title: 'status', align: 'left', cell: ({ status }) => status },
  { title: 'redis', align: 'left', drop: 9, cell: ({ health }) => health?.redis },
  { title: 'bus', align: 'left', drop: 9, cell: ({ health }) => health?.bus },
  { title: 'outbox', drop: 4, cell: ({ health }) => health && compact(health.outbox.size) },
  READS,
  OFFLOAD,
  INVALIDATIONS,
  ARRIVAL,
  { title: 'cause', align: 'left', drop: 3, cell: ({ health }) => health?.cause },
]

function isInTrouble({ perSecond: { loadFailures, shed, shadow } }: CacheRow): boolean {
  return loadFailures + shed + shadow.wouldBeStale > 0
}

/** A table under a blank line, in at most `room` lines besides that and its titles. */
function section<Row>(
  columns: readonly Column<Row>[],
  rows: readonly Row[],
  isTrouble: (row: Row) => boolean,
  width: number,
  room: number,
): Line[] {
  if (rows.length === 0) return []
  const shown = rows.length > room ? rows.slice(0, Math.max(0, room - 1)) : rows
  const styles = [
    'title' as const,
    ...shown.map((row) => (isTrouble(row) ? ('trouble' as const) : undefined)),
  ]
  const lines = table(columns, shown, width).map((text, index) => ({ text, style: styles[index] }))
  const more =
    shown.length < rows.length ? [{ text: clip(`… ${rows.length - shown.length} more`, width) }] : []
  return [{ text: '' }, ...lines, ...more]
}

export function render(frame: Frame, width: number, height: number): Line[] {
  const { namespace, time, caches, instances, tags, silent, error } = frame
  const answering = instances.filter(({ health }) => health).length
  const heading = [
    `${timeOfDay(time).slice(0, 8)}  ${namespace}: ${counted(answering, 'instance')}`,
    ...(silent > 0 ? [`${silent} silent`] : []),
    ...(tags.invalidationsSent + tags.invalidationsReceived > 0
      ? [`${compact(tags.invalidationsSent)} tags invalidated/s`]
      : []),
    ...(tags.invalidationsReceived > 0 ? [`arriving in ${elapsed(tags.averageArrivalMs)}`] : []),
  ]
  const problem = error ?? (answering === 0 ? 'No instance that has a cache has answered.' : undefined)
  const head: Line[] = [
    ...wrap(printable(heading.join(', ')), width).map((text) => ({ text })),
    ...(problem ? wrap(printable(problem), width) : []).map((text) => ({ text, style: 'trouble' as const })),
  ]
  // Each table has half of the room, and whatever the other leaves.
  const room = height - head.length - 4
  const forCaches = Math.min(caches.length, Math.max(Math.ceil(room / 2), room - instances.length))
  const forInstances = room - forCaches
  return [
    ...head,
    ...section(CACHES, caches, isInTrouble, width, forCaches),
    ...section(INSTANCES, instances, ({ status }) => status !== 'ok', width, forInstances),
  ].slice(0, height)
}
