import { after } from '../runtime/timers.js'

const SIGNALS = ['SIGINT', 'SIGTERM', 'SIGHUP'] as const
/** How long a reader that has stalled may keep the process alive after it was told to stop. */
const FLUSH_WITHIN = 500

/** Runs `work`, which must end once `stop` is aborted: by a signal, by a closed pipe, or by itself. */
export async function untilStopped(work: (stop: AbortController) => Promise<void>): Promise<undefined> {
  const stop = new AbortController()
  let failure: Error | undefined
  const signalled = (): void => {
    stop.abort()
    after(FLUSH_WITHIN, () => process.exit(), { unref: true })
  }
  for (const signal of SIGNALS) process.on(signal, signalled)
  process.stdout.on('error', (error: NodeJS.ErrnoException) => {
    if (error.code !== 'EPIPE' && error.code !== 'ECONNRESET') failure = error
    stop.abort()
  })
  try {
    await work(stop)
  } finally {
    for (const signal of SIGNALS) process.off(signal, signalled)
  }
  if (failure !== undefined) throw failure
}
