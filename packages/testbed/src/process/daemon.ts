import type { Installation } from '../programs/program.js'
import { type Signal, type Supervised, supervise } from './supervised.js'
import { until } from './until.js'

/** What every server can be told to do. Its port and data folder last until the test process ends. */
export interface Daemon extends AsyncDisposable {
  /** Shuts down cleanly. */
  stop(): Promise<void>
  /** Ends at once, as in a crash. */
  kill(): Promise<void>
  /** Stops the server if it runs, and starts it on the same port and data. */
  restart(): Promise<void>
  /** Freezes the process: connections stay open and nothing is answered. */
  pause(): Promise<void>
  resume(): Promise<void>
  /** The end of the server's log. */
  log(): string
}

export interface DaemonOptions {
  argv: string[]
  env?: Record<string, string>
  /** What the server prints once it accepts connections. */
  ready: RegExp
  stopSignal?: Signal
  onUp?(): Promise<void>
  onDown?(): void
}

const STOP_GRACE_MS = 15_000
const START_TIMEOUT_MS = 150_000

async function launch(installation: Installation, { argv, env, ready }: DaemonOptions): Promise<Supervised> {
  const server = supervise(installation, argv, env)
  try {
    const settled = async (): Promise<boolean> => !server.running() || ready.test(server.output())
    await until('it was ready', settled, START_TIMEOUT_MS)
    if (!server.running()) throw new Error('It exited')
    return server
  } catch (cause) {
    server.destroy()
    throw new Error(`${argv.join(' ')} did not start:\n${server.output()}`, { cause })
  }
}

export async function startDaemon(installation: Installation, options: DaemonOptions): Promise<Daemon> {
  let server: Supervised

  async function start(): Promise<void> {
    server = await launch(installation, options)
    await options.onUp?.()
  }

  async function stop(): Promise<void> {
    options.onDown?.()
    await server.signal('CONT')
    await server.signal(options.stopSignal ?? 'TERM')
    const grace = AbortSignal.timeout(STOP_GRACE_MS)
    grace.addEventListener('abort', server.destroy)
    await server.exited
    grace.removeEventListener('abort', server.destroy)
  }

  async function kill(): Promise<void> {
    options.onDown?.()
    server.destroy()
    await server.exited
  }

  await start()
  return {
    stop,
    kill,
    restart: () => stop().then(start),
    pause: () => server.signal('STOP'),
    resume: () => server.signal('CONT'),
    log: () => server.output(),
    [Symbol.asyncDispose]: kill,
  }
}
