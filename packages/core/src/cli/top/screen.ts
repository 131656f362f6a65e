import { terminalWidth } from '../text.js'
import type { Line } from './render.js'

/** The alternate screen, with no cursor, and no wrapping of a line that the terminal finds wider than we do. */
const ENTER = '\x1b[?1049h\x1b[?25l\x1b[?7l'
const LEAVE = '\x1b[?7h\x1b[?25h\x1b[?1049l'
const STYLES = { title: '\x1b[1m', trouble: '\x1b[31m' }
/** In raw mode, Ctrl-C and Ctrl-D are keys like any other. */
const QUIT_KEYS = ['q', 'Q', '\x03', '\x04']
const USUAL_HEIGHT = 24

/** Takes over the terminal until `close`, or until the process exits. */
export class Screen {
  #lines: (width: number, height: number) => Line[] = () => []

  constructor(private readonly quit: () => void) {
    process.stdout.write(ENTER)
    process.stdout.on('resize', this.#draw)
    process.once('exit', this.close)
    if (process.stdin.isTTY) process.stdin.setRawMode(true).on('data', this.#press)
  }

  show(lines: (width: number, height: number) => Line[]): void {
    this.#lines = lines
    this.#draw()
  }

  readonly close = (): void => {
    process.off('exit', this.close)
    process.stdout.off('resize', this.#draw).write(LEAVE)
    if (process.stdin.isTTY) process.stdin.off('data', this.#press).setRawMode(false).pause()
  }

  readonly #press = (keys: Buffer): void => {
    if (QUIT_KEYS.some((key) => keys.includes(key))) this.quit()
  }

  readonly #draw = (): void => {
    const { stdout, env } = process
    const height = stdout.rows || USUAL_HEIGHT
    const lines = this.#lines(terminalWidth(), height)
    const rows = Array.from({ length: height }, (_, row) => {
      const { text = '', style } = lines[row] ?? {}
      return `\x1b[${row + 1}H\x1b[K${style && !env.NO_COLOR ? `${STYLES[style]}${text}\x1b[0m` : text}`
    })
    stdout.write(rows.join(''))
  }
}
