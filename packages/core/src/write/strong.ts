import { RedisUnavailableError, UnconfirmedWriteError } from '../api/errors.js'
import { toError } from '../runtime/reporter.js'
import { untilAborted, withTimeout } from '../runtime/timers.js'

/** How long a strong write waits for its closing invalidation, besides the readers' `maxStaleness`. */
const CONFIRM_WITHIN = 4000

/** The error of a write whose marker strong readers may not know of. */
export function refuseWrite(where: string, cause: unknown): RedisUnavailableError {
  const message = `${where}: a strong write needs Redis, and was not started: ${toError(cause).message}`
  return new RedisUnavailableError(message, { cause })
}

/** Waits for the closing invalidation of a write, which has been queued. */
export async function confirmWrite(
  landed: Promise<void>,
  { where, closing, strong, cause }: { where: string; closing: AbortSignal; strong: number; cause?: unknown },
): Promise<void> {
  const message = `${where}: the write is committed, unconfirmed: Redis has not taken its closing invalidation`
  await withTimeout(untilAborted(landed, closing), CONFIRM_WITHIN + strong, Error).catch(() => {
    throw new UnconfirmedWriteError(message, { cause })
  })
}
