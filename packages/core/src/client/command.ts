import { Command } from 'ioredis'

export type Argument = string | number | Buffer

/** Most text is ASCII, whose length is its size. */
const LENGTH = (text: string): number => text.length

/** A command that is written in one piece. ioredis measures and copies each argument by itself, which takes longer than all else. */
export class WholeCommand extends Command {
  constructor(name: string, args: Argument[], replyEncoding: 'utf8' | null) {
    // Given the arguments, it would flatten them and make each a string.
    super(name, undefined, { replyEncoding })
    this.args = args
  }

  override toWritable(): string | Buffer {
    const guessed = this.#parts(LENGTH)
    const isAscii = guessed.every(
      (part) => typeof part !== 'string' || Buffer.byteLength(part) === part.length,
    )
    const parts = isAscii ? guessed : this.#parts(Buffer.byteLength)
    if (parts.length === 1) return parts[0] as string
    return Buffer.concat(parts.map((part) => (typeof part === 'string' ? Buffer.from(part) : part)))
  }

  /** The text between the binary arguments, and those. */
  #parts(sizeOf: (text: string) => number): (string | Buffer)[] {
    const parts: (string | Buffer)[] = []
    let text = `*${this.args.length + 1}\r\n$${this.name.length}\r\n${this.name}\r\n`
    for (const arg of this.args as Argument[]) {
      if (typeof arg === 'object') {
        parts.push(`${text}$${arg.length}\r\n`, arg)
        text = '\r\n'
      } else {
        const given = typeof arg === 'string' ? arg : `${arg}`
        text += `$${sizeOf(given)}\r\n${given}\r\n`
      }
    }
    parts.push(text)
    return parts
  }
}
