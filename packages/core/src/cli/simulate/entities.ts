const ORIGIN = /^https?:\/\/[^/]*/
/** A segment that names a kind of thing. Ids have digits or other signs, or are long. */
const WORD = /^(?:[\p{L}_-]{0,24}|v\d+)$/u
const PREFIX = /^(?:api|v\d+|)$/
const MOST_SEGMENTS = 8

/** The pattern that a key shares with others of its kind, such as `product:*`, if it has one. */
export function entityOf(key: string): string | undefined {
  const name = key.replace(ORIGIN, '')
  const separator = name.startsWith('/') || !name.includes(':') ? '/' : ':'
  const segments = name.split(separator, MOST_SEGMENTS)
  if (segments.length === 1) return /^\p{L}{1,24}[_.#|-](?=\d+$)/u.exec(name)?.[0].concat('*')
  const pattern = segments.map((segment) => (WORD.test(segment) ? segment : '*'))
  const last = pattern.findLastIndex((segment) => segment !== '')
  // Where no segment looks like an id, the last one is: a slug, or a user's name.
  if (!pattern.includes('*') && pattern.slice(0, last).some((segment) => !PREFIX.test(segment)))
    pattern[last] = '*'
  return pattern.join(separator)
}
