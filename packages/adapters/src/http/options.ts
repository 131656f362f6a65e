import type { Duration, Scope } from 'tiercel'
import { checkOptions } from '../options.js'

export interface ResponseCacheOptions<Request> {
  /**
   * Who may share the response: a user, a role or a tenant. A request with credentials is cached only if this, or the
   * `scope` of the cache's policy, gives one.
   */
  readonly scope?: ((request: Request) => Scope | null | undefined) | undefined
  /** Takes the place of the path and query in the key. */
  readonly key?: ((request: Request) => string) | undefined
  /** Names that `invalidateTag` drops the response by. */
  readonly tags?: ((request: Request) => readonly string[]) | undefined
  /** In place of the policy's. */
  readonly expireAfterWrite?: Duration | undefined
  /** A larger body is passed through. Default: 1 MiB. */
  readonly maxBytes?: number | undefined
}

const TYPES = {
  scope: 'function',
  key: 'function',
  tags: 'function',
  expireAfterWrite: undefined,
  maxBytes: 'number',
}

export function checkResponseOptions<Request>(where: string, options: ResponseCacheOptions<Request>): void {
  if (typeof options !== 'object' || options === null)
    throw new TypeError(`${where}: the options must be an object, such as { maxBytes: 100_000 }`)
  checkOptions(where, options, TYPES)
  if (options.maxBytes !== undefined && !(options.maxBytes > 0))
    throw new TypeError(`${where}: maxBytes must be a positive number; got ${options.maxBytes}`)
}

/** An object's text would be the same for every user, and a promise's for every request. */
export function checkResult(where: string, option: 'key' | 'scope', result: unknown): string {
  if (typeof result === 'string' || typeof result === 'bigint' || Number.isFinite(result))
    return String(result)
  throw new TypeError(`${where}: ${option} must return a string or a number, and cannot be async`)
}
