import type { Clock } from '../api/instance.js'
import type { ResolvedPolicy } from '../api/policy.js'
import type { LoadRequest } from '../source/source.js'
import type { Entries } from './entries.js'
import type { Waiters } from './waiters.js'

/** Gives the callers of a load that has failed the best answer that is left: another try, the fallback, or the error. */
export async function answerFailure(
  { entries, clock }: { entries: Entries; clock: Clock },
  request: LoadRequest,
  waiters: Waiters,
  fallback: ResolvedPolicy['fallback'],
  error: unknown,
): Promise<void> {
  waiters.sendAway((waiter) => waiter.retries?.(error))
  if (fallback === undefined || waiters.isEmpty) return waiters.fail(error)
  try {
    const value = await request.enter(() => fallback(entries.addressing.intact(request), error))
    waiters.settle(entries.unstored(request, value, clock.now()), 'fallback')
  } catch (thrown) {
    waiters.fail(thrown)
  }
}
