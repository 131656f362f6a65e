/** A statement's values, as `pg` sends them. */
export type Values = readonly (string | Buffer | null)[]

export interface Field {
  readonly name: string
  readonly tableID: number
  readonly columnID: number
  readonly dataTypeID: number
  readonly dataTypeSize: number
  readonly dataTypeModifier: number
  readonly format: string
}

/** A result as the server sent it. */
export interface RawResult {
  /** As in `SELECT 2` or `INSERT 0 1`. */
  readonly completion: string
  readonly fields: readonly Field[]
  readonly rows: readonly (readonly (string | null)[])[]
}

/** Runs one of the cache's own statements, with the standard parsers of booleans, integers and JSON alone. Of several, it gives the last one's rows. */
export type Ask = (sql: string) => Promise<Record<string, unknown>[]>

const [CELL_BYTES, FIELD_BYTES] = [8, 100]

export function sizeOf({ fields, rows }: RawResult): number {
  let bytes = FIELD_BYTES * fields.length
  for (const row of rows) for (const cell of row) bytes += CELL_BYTES + (cell?.length ?? 0)
  return bytes
}
