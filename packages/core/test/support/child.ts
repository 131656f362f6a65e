import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { onTestFinished } from 'vitest'

/** Runs a module in a process of its own, with `createTiercel` in scope and `input` as a constant. */
export function child(code, input, flags = []) {
  const source = `import { createTiercel } from 'tiercel'\nconst input = ${JSON.stringify(input)}\n${code}`
  const options = { cwd: import.meta.dirname, stdio: ['ignore', 'pipe', 'inherit', 'ipc'] }
  const running = spawn(process.execPath, [...flags, '--input-type=module', '-e', source], options)
  let output = ''
  running.stdout.on('data', (chunk) => (output += chunk))
  onTestFinished(() => void running.kill('SIGKILL'))
  const exited = once(running, 'close')
  return {
    process: running,
    message: async () => (await once(running, 'message'))[0],
    /** What it printed, as JSON, once it has ended by itself. */
    async result() {
      const [status] = await exited
      if (status !== 0) throw new Error(`the child ended with status ${status}: ${output}`)
      return JSON.parse(output)
    },
  }
}
