import { brand } from '@tiercel/invalidation/internal'

/** The base of the errors that Tiercel raises at run time. Bad arguments raise a `TypeError`. */
export class TiercelError extends Error {
  override name = 'TiercelError'
}

/** A load outlasted `loadTimeout`. */
export class LoadTimeoutError extends TiercelError {
  override name = 'LoadTimeoutError'
}

/** A load was shed to protect the source, or a write-behind queue is full. */
export class OverloadError extends TiercelError {
  override name = 'OverloadError'
}

/** Redis could not be reached, or refused a request, and the call cannot do without it. */
export class RedisUnavailableError extends TiercelError {
  override name = 'RedisUnavailableError'
}

/** Redis has lost writes, or changes of a counter, that it had confirmed and that may not have reached the source. */
export class WritesLostError extends TiercelError {
  override name = 'WritesLostError'
}

/** A strong write reached the source, but the fleet could not be told in time. Do not repeat the write. */
export class UnconfirmedWriteError extends TiercelError {
  override name = 'UnconfirmedWriteError'
}

/** The source returned an older version than `minVersion` asked for. */
export class StaleVersionError extends TiercelError {
  override name = 'StaleVersionError'
}

/** A loader has read an entry whose load is waiting for it. */
export class CycleError extends TiercelError {
  override name = 'CycleError'
  /** Each entry that was being loaded, and the first again. It is not enumerable, so that loggers leave its keys out. */
  declare readonly path: readonly { readonly cache: string; readonly key: unknown }[]

  constructor(message: string, path: CycleError['path']) {
    super(message)
    Object.defineProperty(this, 'path', { value: path })
  }
}

/** A lock stayed taken for longer than `waitTimeout`. */
export class LockTimeoutError extends TiercelError {
  override name = 'LockTimeoutError'
}

/** The reason of a lock's `signal`: the lock may now belong to someone else. */
export class LockLostError extends TiercelError {
  override name = 'LockLostError'
}

/** The instance was used after `close()`. */
export class ClosedError extends TiercelError {
  override name = 'ClosedError'

  constructor() {
    super('this Tiercel instance is closed')
  }
}

/** A value cannot be cached as it is, or a stored one cannot be used. The message never quotes the value. */
export class ValueError extends TypeError {
  override readonly name = 'ValueError'
  /** The name of the cache. */
  readonly cache: string
  /** Where in the value the problem is, such as `value.items[2].price`. */
  readonly path: string

  constructor(cache: string, path: string, problem: string, options?: ErrorOptions) {
    super(`cache "${cache}": ${path} ${problem}`, options)
    this.cache = cache
    this.path = path
  }
}

for (const [name, type] of Object.entries({
  ...{ TiercelError, LoadTimeoutError, OverloadError, RedisUnavailableError, UnconfirmedWriteError },
  ...{ StaleVersionError, LockTimeoutError, LockLostError, ClosedError, ValueError, WritesLostError },
  CycleError,
}))
  brand(type, name)
