import { setTimeout as sleep } from 'node:timers/promises'

/** Polls until `check` is true. A check that throws counts as false, and is the cause of a timeout. */
export async function until(what: string, check: () => Promise<unknown>, timeoutMs = 60_000): Promise<void> {
  const deadline = AbortSignal.timeout(timeoutMs)
  let cause: unknown
  while (!deadline.aborted) {
    try {
      if (await check()) return
    } catch (error) {
      cause = error
    }
    await sleep(25)
  }
  throw new Error(`Waited ${timeoutMs} ms in vain until ${what}`, { cause })
}
