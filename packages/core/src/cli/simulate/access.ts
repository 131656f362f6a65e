/** A `hit` or `miss` is a read whose outcome the log gives. A `set` may be a fill or a write; `expire` only gives a life. */
export type Operation = 'read' | 'hit' | 'miss' | 'set' | 'write' | 'expire'

/** What a line of a log does to one key. */
export interface Access {
  readonly operation: Operation
  readonly key: string
  /** In milliseconds. */
  readonly time: number | undefined
  /** Fields of a hash, or a URL's query. Each is cached apart, and a write of the whole key reaches them all. */
  readonly parts?: readonly string[] | undefined
  readonly database?: string | undefined
  readonly entity?: string | undefined
  /** For how many milliseconds the logged cache keeps what is set. Default: until it is deleted. */
  readonly life?: number | 'unchanged' | undefined
}

/** Gives nothing for a line that is well formed but neither reads nor writes a key. */
export type Parser<Line = string> = (line: Line) => readonly Access[]

/** Why one line cannot be read. The run goes on without it. */
export class BadLine extends Error {}

/** What the command line says of a CSV file's columns or a JSON line's fields. */
export interface Layout {
  readonly key?: string | undefined
  readonly time?: string | undefined
  readonly op?: string | undefined
  readonly entity?: string | undefined
  readonly timeUnit?: number | undefined
  readonly delimiter?: string | undefined
}
