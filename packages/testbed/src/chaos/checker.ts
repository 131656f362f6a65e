import {
  type Abandoned,
  type Event,
  eventsOf,
  type Fault,
  groupBy,
  type Read,
  type Write,
} from './history.js'
import { checkShop } from './shop-checker.js'

export interface Rules {
  readonly maxStaleness: number
  isStrong(key: string): boolean
  /** Whether a strong key is also committed first and invalidated afterwards. Reads between the two may disagree. */
  hasUnmarkedWrites?(key: string): boolean
  /** The processes that lived to the end, when every link had been mended. */
  readonly survivors: readonly string[]
}

export interface Violation {
  readonly rule: string
  /** The figures, where the events do not show them. */
  readonly detail?: string
  /** What proves it, in order of time. */
  readonly events: Event[]
}

/** A version that every read starting after `from` must reach. */
interface Floor {
  readonly from: number
  readonly cause: Read | Write | Abandoned
}

/** No call may take longer. It is far above any fault's length. */
const HUNG_AFTER = 20_000

/** The direct reads, and one for each row in a derived value, in the order of their starts. */
function readsOf(history: readonly Event[]): Read[] {
  const indirect = eventsOf(history, 'derived read').flatMap(({ versions, process, start, end, through }) =>
    versions.map(([key, version]): Read => ({ kind: 'read', process, start, end, key, version, through })),
  )
  return eventsOf(history.concat(indirect), 'read')
}

/** Each read, from reads sorted by start, that returned less than a floor which stood when it began. */
function* below(reads: readonly Read[], floors: Floor[]): Iterable<[Read, Floor]> {
  floors.sort((a, b) => a.from - b.from)
  let highest: Floor | undefined
  let next = 0
  for (const read of reads) {
    for (let floor = floors[next]; floor !== undefined && floor.from < read.start; floor = floors[++next]) {
      if (floor.cause.version > (highest?.cause.version ?? -1)) highest = floor
    }
    if (highest !== undefined && read.version < highest.cause.version) yield [read, highest]
  }
}

/**
 * Judges a history. Versions only rise, so each promise is a floor under later reads, and a strong cache is
 * linearizable exactly if no read is below a write or a read that ended before it began. A stale fill (promise 1)
 * and a lost invalidation (promise 5) show as reads below a floor, since entries outlive the run.
 */
export function checkHistory(
  history: readonly Event[],
  { maxStaleness, isStrong, hasUnmarkedWrites, survivors }: Rules,
): Violation[] {
  const faults = eventsOf(history, 'fault')
  const [allReads, allWrites] = [readsOf(history), eventsOf(history, 'write')]
  const drains = groupBy(eventsOf(history, 'drained'), (event) => event.process)
  const violations: Violation[] = eventsOf(history, 'failure').map((event) => ({
    rule: 'promise 6: no call fails',
    events: [event],
  }))
  const faultsIn = (start: number, end: number): Fault[] =>
    faults.filter((fault) => fault.start < end && start < fault.end)

  function report(rule: string, broken: Iterable<[Read, Floor]>, ...excuses: Fault['excuses'][]): void {
    for (const [read, { cause }] of broken) {
      if (faultsIn(read.start, read.end).some((fault) => excuses.includes(fault.excuses))) continue
      const events = [cause, ...faultsIn(cause.start - 1000, read.end), read]
      violations.push({ rule, events: events.sort((a, b) => a.start - b.start) })
      return
    }
  }

  const writesByKey = groupBy(allWrites, (write) => write.key)
  const abandoned = groupBy(eventsOf(history, 'abandoned'), (write) => write.key)
  for (const [key, reads] of groupBy(allReads, (read) => read.key)) {
    const writes = writesByKey.get(key) ?? []
    const ended = (causes: (Read | Write)[]): Floor[] => causes.map((cause) => ({ from: cause.end, cause }))
    for (const [process, own] of groupBy(reads, (read) => read.process)) {
      report(
        'promise 2: read your writes',
        below(own, ended(writes.filter((write) => write.process === process))),
      )
    }
    const delivered = writes.flatMap((cause) => {
      const drain = drains.get(cause.process)?.find(({ end }) => end >= cause.end)
      if (drain === undefined && survivors.includes(cause.process)) {
        violations.push({ rule: 'promise 5: no lost invalidation', events: [cause] })
      }
      return drain === undefined ? [] : [{ from: drain.end + maxStaleness, cause }]
    })
    report('promises 1 and 3: bounded staleness', below(reads, delivered), 'deposed')
    const marked = (abandoned.get(key) ?? []).map((cause) => ({ from: cause.end + maxStaleness, cause }))
    report('promise 5: a marker survives its writer', below(reads, marked), 'deposed')
    if (!isStrong(key)) continue
    const confirmed = writes.filter(({ isQueued }) => !isQueued)
    report('promise 8: a strong read sees every earlier write', below(reads, ended(confirmed)), 'deposed')
    if (hasUnmarkedWrites?.(key)) continue
    report('promise 8: strong reads never go back', below(reads, ended(reads)), 'deposed', 'marker')
  }
  for (const calls of [allReads, allWrites]) {
    for (const call of calls)
      if (call.end - call.start > HUNG_AFTER) violations.push({ rule: 'no call hangs', events: [call] })
  }
  return [...violations, ...checkShop(history, survivors)]
}

export function describeViolation({ rule, detail, events }: Violation): string {
  const origin = events[0]?.start ?? 0
  const lines = events.map(({ start, end, process, kind, ...rest }) => {
    const times = [start, end].map((time) => (time - origin).toFixed(1).padStart(9)).join(' …')
    return `${times} ms  ${process.padEnd(7)} ${kind.padEnd(7)} ${JSON.stringify(rest)}`
  })
  return [`Broken: ${rule}${detail ? ` (${detail})` : ''}`, ...lines].join('\n')
}
