import { execFile, spawn } from 'node:child_process'
import { once } from 'node:events'
import { join } from 'node:path'
import { createInterface } from 'node:readline'
import { onTestFinished } from 'vitest'
import { main } from '../../dist/cli/main.js'
import { eventually } from './fleet.js'

const BIN = join(import.meta.dirname, '../../bin/tiercel.js')

/** Runs a command in this process, which spares the start of another. `top`, `watch` and `follow` print by themselves. */
export async function call(...args) {
  const printed = { stdout: '', stderr: '' }
  const to = (stream) => (text) => (printed[stream] += `${text}\n`)
  const status = await main(args, { log: to('stdout'), error: to('stderr') })
  return { status, ...printed }
}

export function run(...args) {
  return new Promise((resolve) => {
    const done = (error, stdout, stderr) => resolve({ status: error?.code ?? 0, stdout, stderr })
    execFile(process.execPath, [BIN, ...args], { env: { ...process.env, REDIS_URL: '' } }, done)
  })
}

/** A command that goes on running. `next` waits for its next line that passes `test`, read as JSON. */
export function launch(...args) {
  const child = spawn(process.execPath, [BIN, ...args])
  onTestFinished(() => void child.kill('SIGKILL'))
  const lines = []
  let seen = 0
  createInterface(child.stdout).on('line', (line) => lines.push(line))
  const next = (test) =>
    eventually(() => {
      while (seen < lines.length) {
        const data = JSON.parse(lines[seen++])
        if (test(data)) return data
      }
      throw new Error(`no such line after ${lines.slice(-5).join('\n')}`)
    })
  return { child, lines, next, exited: once(child, 'exit') }
}

/** The command, pointed at a fleet of `useFleet`. */
export function commandFor(fleet, topology = 'standalone') {
  const flags = () => {
    const { nodes, sentinels } = fleet.deployment
    const where = {
      standalone: [nodes[0].url],
      cluster: [nodes[0].url, '--cluster'],
      sentinel: [sentinels?.[0].url, '--sentinel', 'main'],
    }
    return ['--namespace', fleet.namespace, '--redis', ...where[topology]]
  }
  return {
    text: (name, ...args) => call(name, ...flags(), ...args),
    piped: (name, ...args) => run(name, ...flags(), ...args),
    json: async (name, ...args) => JSON.parse((await call(name, ...flags(), '--json', ...args)).stdout),
    start: (name, ...args) => launch(name, ...flags(), ...args),
  }
}
