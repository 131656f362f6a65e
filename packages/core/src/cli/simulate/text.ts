import { createReadStream } from 'node:fs'
import { pipeline, type Readable } from 'node:stream'
import { createGunzip } from 'node:zlib'

export const LONGEST_LINE: number = 16 * 1024 * 1024
const HEAD_LENGTH = 256 * 1024
const LINE_END = /\r\n|\n|\r/

/** A file that is read once, as standard input must be. */
export interface Text {
  /** Its first lines, by which its format is told. */
  readonly head: readonly string[]
  /** All of it, from the start. */
  readonly chunks: AsyncIterable<string>
  close(): void
}

async function* decode(bytes: AsyncIterable<Buffer>): AsyncGenerator<string, void> {
  let decoder: InstanceType<typeof TextDecoder> | undefined
  for await (const chunk of bytes) {
    // PowerShell's `>` writes UTF-16.
    decoder ??= new TextDecoder(chunk[0] === 0xff && chunk[1] === 0xfe ? 'utf-16le' : 'utf-8')
    yield decoder.decode(chunk, { stream: true })
  }
}

export async function openText(path: string): Promise<Text> {
  const file: Readable = path === '-' ? process.stdin : createReadStream(path)
  // An error of the file reaches whoever reads the last stream.
  const rest = decode(/\.gz$/i.test(path) ? pipeline(file, createGunzip(), () => {}) : file)
  let start = ''
  while (start.length < HEAD_LENGTH) {
    const next = await rest.next()
    if (next.done) break
    start += next.value
  }
  async function* all(): AsyncGenerator<string> {
    yield start
    yield* rest
  }
  return { head: start.split(LINE_END), chunks: all(), close: () => void file.destroy() }
}

/** Unlike `readline`, it holds no more than `LONGEST_LINE` of a file without line ends. */
export async function forEachLine({ chunks }: Text, take: (line: string) => void): Promise<void> {
  let unfinished = ''
  let endedInReturn = false
  for await (const chunk of chunks) {
    const lines = (endedInReturn && chunk.startsWith('\n') ? chunk.slice(1) : chunk).split(LINE_END)
    endedInReturn = chunk.endsWith('\r')
    lines[0] = unfinished.length > LONGEST_LINE ? unfinished : unfinished + lines[0]
    unfinished = lines.pop() ?? ''
    for (const line of lines) take(line)
  }
  take(unfinished)
}
