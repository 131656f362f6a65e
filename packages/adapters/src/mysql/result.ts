/** A result set as the server sent it. */
export interface RawResult {
  readonly columns: number
  /** The packets of its columns and then of its rows, each after its length in four bytes; in base64. */
  readonly packets: string
}

/** The packets of a result set, without their headers. */
export interface Packets {
  columns: readonly Buffer[]
  readonly rows: Buffer[]
}

/** Runs one of the cache's own statements. */
export type Ask = (sql: string) => Promise<(string | null)[][]>

const HEADER = 4
/** No warnings, and no transaction. */
const EOF = [0, 0, 0, 0, 0xfe, 0, 0, 2, 0]
const [NULL, TWO_BYTES] = [0xfb, 0xfc]

export function pack({ columns, rows }: Packets): RawResult {
  const all = [...columns, ...rows]
  const bytes = Buffer.allocUnsafe(all.reduce((sum, { length }) => sum + HEADER + length, 0))
  let at = 0
  for (const packet of all) {
    at = bytes.writeUInt32LE(packet.length, at)
    at += packet.copy(bytes, at)
  }
  return { columns: columns.length, packets: bytes.toString('base64') }
}

/** Gives `receive` a fresh copy of each packet of the reply. Four bytes of header precede `start`. */
export function unpack(
  { columns, packets }: RawResult,
  receive: (bytes: Buffer, start: number, end: number) => void,
): void {
  const whole = (packet: number[]): void => receive(Buffer.from(packet), HEADER, packet.length)
  const bytes = Buffer.from(packets, 'base64')
  whole([0, 0, 0, 0, TWO_BYTES, columns & 0xff, columns >> 8])
  for (let at = 0, count = 1; at < bytes.length; count++) {
    const start = at + HEADER
    at = start + bytes.readUInt32LE(at)
    receive(bytes, start, at)
    if (count === columns) whole(EOF)
  }
  whole(EOF)
}

export function sizeOf({ packets }: RawResult): number {
  return packets.length * 0.75
}

/** The cells of a row of the text protocol, read without the parsers that an application may have replaced. */
export function cellsOf(row: Buffer): (string | null)[] {
  const cells = []
  for (let at = 0; at < row.length; ) {
    const first = row.readUInt8(at++)
    if (first === NULL) {
      cells.push(null)
      continue
    }
    const width = first < NULL ? 0 : ([2, 3, 8][first - TWO_BYTES] as number)
    const length = width === 0 ? first : row.readUIntLE(at, Math.min(width, 6))
    at += width + length
    cells.push(row.toString('utf8', at - length, at))
  }
  return cells
}

/** An expression whose text arrives as UTF-8, whatever the session's `character_set_results`. */
export function asText(expression: string): string {
  return `cast(convert(${expression} using utf8mb4) as binary)`
}
