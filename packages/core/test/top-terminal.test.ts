import { execFileSync, spawn } from 'node:child_process'
import { once } from 'node:events'
import { join } from 'node:path'
import { describe, expect, onTestFinished, test } from 'vitest'
import { eventually, useFleet } from './support/fleet.js'

const CSI = '\x1b['
const fleet = useFleet()

/** Runs `top` on a pseudo-terminal of 40 by 10, in a shell that then prints its status and the terminal's settings. */
async function startTop() {
  const [cache] = await fleet.caches(1, `rows${CSI}2J`, { loader: () => 'row' })
  await cache.get(1)
  const shell = `stty cols 40 rows 10; tty
    sh -c 'echo "pid $$"; exec "$NODE" "$BIN" top --interval 1h --namespace ${fleet.namespace}'
    echo "status $?"; stty -a`
  const env = {
    ...process.env,
    SHELL: '/bin/sh',
    TERM: 'xterm',
    NO_COLOR: '1',
    NODE: process.execPath,
    BIN: join(import.meta.dirname, '../bin/tiercel.js'),
    REDIS_URL: fleet.deployment.nodes[0].url,
  }
  const child = spawn('script', ['-qfc', shell, '/dev/null'], { env })
  onTestFinished(() => void child.kill('SIGKILL'))
  const closed = once(child, 'close')
  let output = ''
  child.stdout.setEncoding('utf8').on('data', (text) => (output += text))
  /** Each row is drawn by a move to its start, an erasure and its text. */
  const screen = () =>
    output
      .slice(output.lastIndexOf(`${CSI}1H`))
      .split(CSI)
      .flatMap((part) => (part.startsWith('K') ? part.slice(1) : []))
  await eventually(() => expect(screen()).toHaveLength(10))
  return {
    screen,
    press: (key) => child.stdin.write(key),
    signal: (name) => process.kill(Number(/pid (\d+)/.exec(output)[1]), name),
    resize: (...size) => execFileSync('stty', ['-F', /\/dev\/\S+/.exec(output)[0], ...size]),
    ended: () => closed.then(() => output),
  }
}

// These are the flags of util-linux's `script`.
describe.runIf(process.platform === 'linux')('on a terminal', () => {
  test('top fills the screen at once, and is drawn again when that is resized', async () => {
    const top = await startTop()
    expect(top.screen()).toContainEqual(expect.stringMatching(/^rows\\u001b\S* +normal /))
    expect(Math.max(...top.screen().map(({ length }) => length))).toBeLessThanOrEqual(40)
    expect(top.screen().join()).not.toContain('run/limit')
    top.resize('cols', '140', 'rows', '15')
    await eventually(() => {
      expect(top.screen()).toHaveLength(15)
      expect(top.screen().join()).toContain('run/limit')
    })
  })

  test.each([
    ['q', (top) => top.press('q')],
    ['Ctrl-C', (top) => top.press('\x03')],
    ['SIGTERM', (top) => top.signal('SIGTERM')],
  ])('%s ends top, and gives the terminal back as it was', async (_how, end) => {
    const top = await startTop()
    end(top)
    const output = await top.ended()
    expect(output).toContain(`${CSI}?1049h`)
    expect(output).toContain(`${CSI}?7h${CSI}?25h${CSI}?1049lstatus 0`)
    expect(output).toMatch(/ icanon .* echo /)
    expect(output).not.toContain(`${CSI}2J`)
  })
})
