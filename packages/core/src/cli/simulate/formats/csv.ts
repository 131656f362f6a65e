import type { Options } from 'csv-parse'
import { parse } from 'csv-parse/sync'
import { UsageError } from '../../command.js'
import { BadLine, type Layout, type Parser } from '../access.js'
import { accessOf, isOperation, parseTime, readTime } from '../fields.js'
import { LONGEST_LINE } from '../text.js'
import { fold, USUAL_NAMES } from './names.js'

export interface Csv {
  readonly options: Options
  /** How many rows stand above the data. */
  readonly skip: number
  readonly parse: Parser<string[]>
  readonly fields: Layout
  /** Whether a column of operations was left out by the command line. */
  readonly hasUnusedOperations: boolean
  /** A column that is named like a time, whether or not it can be read as one. */
  readonly namedTime: string | undefined
}

interface Table {
  readonly options: Options
  readonly rows: string[][]
  /** The index of the header, or of the first row if the columns are numbered. */
  readonly top: number
  readonly width: number
}

const DELIMITERS = [',', ';', '\t', '|']
/** A title may stand above the header. */
const HEADER_WITHIN = 20

const isNumber = (column: string): boolean => /^[1-9]\d*$/.test(column)
const wantedBy = ({ key, time, op, entity }: Layout): string[] =>
  [key, time, op, entity].filter((column) => column !== undefined)
const isNumbered = (layout: Layout): boolean => layout.key !== undefined && wantedBy(layout).every(isNumber)

/** The start of the file under each delimiter, the likeliest first. */
function tablesOf(head: readonly string[], layout: Layout): Table[] {
  const isTop = (row: string[]): boolean => {
    if (isNumbered(layout)) return row.length >= Math.max(...wantedBy(layout).map(Number))
    const names = row.map(fold)
    const hasKey = layout.key !== undefined || USUAL_NAMES.key.some((name) => names.includes(name))
    return hasKey && wantedBy(layout).every((column) => names.includes(fold(column)))
  }
  const tables = (layout.delimiter === undefined ? DELIMITERS : [layout.delimiter]).map((delimiter) => {
    const options = {
      delimiter,
      record_delimiter: ['\r\n', '\n', '\r'],
      relax_quotes: true,
      relax_column_count: true,
      max_record_size: LONGEST_LINE,
    }
    const rows = parse(head.slice(0, 5 * HEADER_WITHIN).join('\n'), {
      ...options,
      skip_records_with_error: true,
    })
    const top = rows.slice(0, HEADER_WITHIN).findIndex(isTop)
    const width = top < 0 ? Math.max(0, ...rows.map((row) => row.length)) : (rows[top]?.length ?? 0)
    return { options, rows, top, width }
  })
  return tables.sort((a, b) => Number(b.top >= 0) - Number(a.top >= 0) || b.width - a.width)
}

export function hasUsualHeader(head: readonly string[]): boolean {
  return tablesOf(head, {}).some(({ top, width }) => top >= 0 && width > 1)
}

/** With `--key`, only the columns that the command line names are read. Without it, those with usual names are. */
export function csv(head: readonly string[], layout: Layout): Csv {
  const [{ options, rows, top, width }] = tablesOf(head, layout) as [Table]
  const numbered = isNumbered(layout)
  if (top < 0 && !numbered) {
    const problem =
      layout.key === undefined
        ? 'say which column holds the key, with --key'
        : `no header has the columns ${wantedBy(layout).join(', ')}`
    const widest = rows.find((row) => row.length === width) ?? []
    // A row with a number in it is data, whose keys must not be printed.
    const found = widest.some((field) => /^\s*\d/.test(field))
      ? 'without a header, number the columns from 1'
      : `found ${JSON.stringify(widest.slice(0, 30))}`
    throw new UsageError(`${problem}; ${found}`)
  }
  const names = numbered ? [] : (rows[top] ?? []).map(fold)
  const usual = (among: readonly string[], fits: (text: string) => boolean): string | undefined =>
    among.find((name) => rows.slice(top + 1).some((row) => fits(row[names.indexOf(name)]?.trim() ?? '')))
  const isTime = (text: string): boolean => Number.isFinite(parseTime(text, layout.timeUnit))
  const fields: Layout =
    layout.key === undefined
      ? {
          key: USUAL_NAMES.key.find((name) => names.includes(name)),
          time: layout.time ?? usual(USUAL_NAMES.time, isTime),
          op: layout.op ?? usual(USUAL_NAMES.op, isOperation),
          entity: layout.entity,
        }
      : layout
  const columns = [fields.key, fields.time, fields.op, fields.entity].map((name) => {
    if (name === undefined) return undefined
    return numbered ? Number(name) - 1 : names.indexOf(fold(name))
  })
  const header = numbered ? undefined : rows[top]?.join()

  return {
    options,
    fields,
    skip: numbered ? 0 : top + 1,
    hasUnusedOperations: fields.op === undefined && usual(USUAL_NAMES.op, isOperation) !== undefined,
    namedTime: layout.key === undefined ? usual(USUAL_NAMES.time, Boolean) : undefined,
    parse(row) {
      // Logs that were joined end to end repeat their header.
      if (
        header !== undefined &&
        row
          .join()
          .replace(/^\ufeff/, '')
          .trim() === header.trim()
      )
        return []
      const [key = '', time, op, entity] = columns.map((column) => {
        const field = column === undefined ? undefined : row[column]?.trim()
        if (column !== undefined && !field) throw new BadLine(`column ${column + 1} is empty or missing`)
        return field
      })
      return accessOf(key, op, time === undefined ? undefined : readTime(time, layout.timeUnit), entity)
    },
  }
}
