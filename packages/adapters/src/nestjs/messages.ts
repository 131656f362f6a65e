import type { Cache } from 'tiercel'

/** Names a decorated method in a message. */
export function describe(
  decorator: string,
  cache: string,
  type: { readonly name: string },
  name: string | symbol,
): string {
  return `cache ${JSON.stringify(cache)}: ${decorator} ${type.name}.${String(name)}`
}

/** Gives a function that logs `message` the first time that it is called. */
export function warnOnce(message: string): (cache: Cache) => void {
  let hasWarned = false
  return (cache) => {
    if (!hasWarned) cache.tiercel.extension.logger.warn({ cache: cache.name }, message)
    hasWarned = true
  }
}
