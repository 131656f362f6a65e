import type { Explanation, Invalidation } from '../../api/explanation.js'
import { toText } from '../../runtime/duration.js'

const DEEDS: Record<Invalidation['by'], string> = {
  invalidate: 'an invalidation',
  update: 'a write',
  set: 'a set',
  refresh: 'a refresh',
  clear: 'a clear',
  tag: 'an invalidation',
  gap: 'a gap in the bus',
}

/** As in `an invalidation of the tag "sale", 3s ago, on web-1:42`. */
export function describeInvalidation({ by, tag, dependency, instance, agoMs }: Invalidation): string {
  const inner = dependency && [dependency.cache, dependency.key].filter((part) => part !== undefined)
  const target =
    tag === undefined
      ? inner?.map((part) => JSON.stringify(part)).join(' ')
      : `the tag ${JSON.stringify(tag)}`
  const deed = target === undefined ? DEEDS[by] : `${DEEDS[by]} of ${target}`
  return [deed, agoMs !== undefined && `${toText(agoMs)} ago`, instance && `on ${instance}`]
    .filter(Boolean)
    .join(', ')
}

function tierOf({ local, redis }: Omit<Explanation, 'summary'>): string {
  const held = ({ ageMs = 0, remainingMs = 0, noSuchRow }: typeof local | typeof redis): string => {
    const ends = Number.isFinite(remainingMs) ? `ends in ${toText(remainingMs)}` : 'does not expire'
    return `${noSuchRow ? '"no such row"' : 'its entry'} was loaded ${toText(ageMs)} ago and ${ends}`
  }
  if (local.state === 'fresh') return `be a local hit: ${held(local)}`
  if (local.writing || redis.writers) return 'go to the source: the key is being written'
  if (local.queued) return 'go to the source: an invalidation of the key awaits Redis'
  if (redis.state === 'fresh') return `be a Redis hit: ${held(redis)}`
  if (local.loading || redis.loading) return 'wait for a load that is running'
  if (redis.state === 'away') return 'go to the source: Redis is away'
  if (redis.state === 'unreadable') return 'go to the source: what Redis holds is no record of this release'
  const ended = [redis.state, local.state].find((state) => state === 'expired' || state === 'invalidated')
  return `go to the source: ${ended ? `its entry has ${ended === 'expired' ? ended : 'been invalidated'}` : 'no tier has the key'}`
}

export function summarise(facts: Omit<Explanation, 'summary'>): string {
  const { mode, lastInvalidation: last } = facts
  const read = {
    normal: `A read would ${tierOf(facts)}.`,
    shadow: `The cache is in shadow mode, so the source answers. Otherwise a read would ${tierOf(facts)}.`,
    bypass: 'The cache is in bypass, so the source answers.',
  }[mode]
  return last === undefined ? read : `${read} It was last ended by ${describeInvalidation(last)}.`
}
