import { spawn } from 'node:child_process'
import { once } from 'node:events'
import type { Installation } from '../programs/program.js'
import { scratchRoot } from './scratch.js'

export type Signal = 'TERM' | 'INT' | 'QUIT' | 'STOP' | 'CONT'

export interface Supervised {
  /** Resolves once the signal has been sent. */
  signal(signal: Signal): Promise<void>
  /** Kills the command and everything that it started. */
  destroy(): void
  /** The end of what it has printed. */
  output(): string
  running(): boolean
  exited: Promise<number | null>
}

const KEPT_OUTPUT = 256 * 1024

/**
 * Runs a command and sends it each signal named on standard input, confirming on standard error.
 * That input closes when this process dies, even by SIGKILL, and then the whole process group is killed: no server outlives its test.
 * When the command ends by itself, so does whatever it has left running.
 */
const SUPERVISOR = `
exec 3<&0
"$@" </dev/null 2>&1 3<&- &
child=$!
(trap '' PIPE; while read signal <&3; do kill -s "$signal" $child; echo >&2; done; kill -s KILL 0) &
wait $child
code=$?
trap '' TERM
kill 0
exit $code`

export function supervise(
  installation: Installation,
  argv: string[],
  env: Record<string, string> = {},
): Supervised {
  const [file = '', ...args] = installation.command(['sh', '-c', SUPERVISOR, 'sh', ...argv], env)
  const child = spawn(file, args, { detached: true, cwd: scratchRoot(), ...installation.user })
  let output = ''
  let running = true
  const record = (text: unknown): void => {
    output = (output + text).slice(-KEPT_OUTPUT)
  }
  child.stdout.on('data', record)
  child.stderr.on('data', record)
  child.stdin.on('error', record)
  child.on('error', record)
  const exited = new Promise<number | null>((resolve) =>
    child.on('close', (code) => {
      running = false
      resolve(code)
    }),
  )
  return {
    async signal(signal) {
      if (!running) return
      child.stdin.write(`${signal}\n`)
      await Promise.race([once(child.stderr, 'data'), exited])
    },
    destroy: () => void child.stdin.end(),
    output: () => output,
    running: () => running,
    exited,
  }
}

/** Runs a command to its end and returns what it printed. Rejects with that output if it fails. */
export async function run(
  installation: Installation,
  argv: string[],
  env?: Record<string, string>,
): Promise<string> {
  const command = supervise(installation, argv, env)
  const code = await command.exited
  if (code !== 0) throw new Error(`${argv.join(' ')} exited with ${code}:\n${command.output()}`)
  return command.output()
}
