import { Writable } from 'node:stream'
import { pipeline } from 'node:stream/promises'
import { CsvError, parse } from 'csv-parse'
import { UsageError } from '../command.js'
import { type Access, BadLine, type Layout, type Parser } from './access.js'
import { isAccessLine, parseAccessLine } from './formats/access-log.js'
import { type Csv, csv, hasUsualHeader } from './formats/csv.js'
import { isJsonLine, jsonLines } from './formats/json-lines.js'
import { isMonitorLine, parseMonitorLine } from './formats/monitor.js'
import { isTwitterLine, parseTwitterLine } from './formats/twitter.js'
import { forEachLine, LONGEST_LINE, type Text } from './text.js'

export const FORMATS = ['access', 'json', 'monitor', 'twitter', 'csv', 'keys'] as const
export type Format = (typeof FORMATS)[number]

/** Lines from several writers may be a little out of order. */
const MOST_DISORDER_MS = 5 * 60_000
/** The share of lines that may be unreadable, besides one that was cut off. */
const MOST_SKIPPED = 0.1
const SAMPLE_LINES = 200
/** A time of day, a time since 1970 with more after it, or three columns. */
const LIKE_A_RECORD = /\d\d:\d\d:\d\d|^\d{10}[\d.]*[\s,;|]|^[^[{].*[,;\t].*[,;\t]/

const FIXED = { access: parseAccessLine, monitor: parseMonitorLine, twitter: parseTwitterLine }

function parseKey(key: string): Access[] {
  return [{ operation: 'read', key, time: undefined }]
}

function recognise(path: string, { head }: Text, sample: string[], layout: Layout): Format {
  const share = (test: (line: string) => boolean): number => sample.filter(test).length / sample.length
  if (layout.delimiter !== undefined) return 'csv'
  if (share(isJsonLine) > MOST_SKIPPED) return 'json'
  if (layout.key !== undefined) return 'csv'
  if (share(isMonitorLine) > MOST_SKIPPED) return 'monitor'
  if (share(isTwitterLine) > MOST_SKIPPED) return 'twitter'
  if (hasUsualHeader(head)) return 'csv'
  if (share(isAccessLine) > MOST_SKIPPED) return 'access'
  return (layout.time ?? layout.op ?? layout.entity) !== undefined || /\.[ct]sv(\.gz)?$/i.test(path)
    ? 'csv'
    : 'keys'
}

/** One pass over a log, which counts the lines that it cannot use. */
export class Log {
  readonly format: Format
  /** The columns or fields that are read, in the formats that have a choice. */
  readonly fields: Layout | undefined
  readonly isTimed: boolean
  readonly maySet: boolean
  readonly warnings: string[] = []
  /** Lines that are well formed, but neither read nor write a key. */
  ignored = 0
  /** Lines that cannot be read. */
  skipped = 0
  readonly #reader: Parser | Csv
  #line = 0
  #used = 0
  #firstProblem = ''
  #firstTime: number | undefined
  #lastTime = 0
  #latest = Number.NEGATIVE_INFINITY

  constructor(
    path: string,
    private readonly text: Text,
    given: Format | undefined,
    layout: Layout,
  ) {
    const sample = text.head.map((line) => line.trim()).filter((line) => line !== '')
    const first = sample.slice(0, SAMPLE_LINES)
    if (first.filter((line) => line.includes('\0')).length > MOST_SKIPPED * first.length)
      throw new UsageError('this is not UTF-8 text; if it is gzip, end its name with .gz')
    if (first.length === 0) throw new UsageError('it is empty')
    if (given !== 'keys' && (first[0] === '[' || (first.length === 1 && first[0]?.startsWith('[{'))))
      throw new UsageError("this is one JSON array; put an object on each line, as jq -c '.[]' does")
    const format = given ?? recognise(path, text, sample.slice(0, 10 * SAMPLE_LINES), layout)
    this.format = format
    let namedTime: string | undefined
    if (format === 'json') {
      const json = jsonLines(sample, layout)
      this.#reader = json.parse
      this.fields = json.fields
      namedTime = json.namedTime
    } else if (format === 'csv') {
      this.#reader = csv(text.head, layout)
      this.fields = this.#reader.fields
      namedTime = this.#reader.namedTime
      if (this.#reader.hasUnusedOperations)
        this.warnings.push(
          'every row was taken for a read, though a column has operations; name it with --op',
        )
    } else {
      if (Object.values(layout).some((value) => value !== undefined))
        throw new UsageError(
          `the format is ${format}, and only csv and json have columns or fields to choose`,
        )
      this.#reader = format === 'keys' ? parseKey : FIXED[format]
    }
    this.isTimed = this.fields === undefined ? format !== 'keys' : this.fields.time !== undefined
    if (!this.isTimed && namedTime !== undefined) {
      this.warnings.push(
        `nothing expires, since the times in ${JSON.stringify(namedTime)} cannot be read; write them like 2026-03-14T09:26:53Z, or give --time-unit for numbers`,
      )
    }
    this.maySet = format === 'monitor' || format === 'twitter' || this.fields?.op !== undefined
    const records = first.filter((line) => LIKE_A_RECORD.test(line))
    if (format === 'keys' && given === undefined && records.length > first.length / 2) {
      this.warnings.push(
        'each whole line was taken for a key, though the lines look like records; give --key, or --format keys',
      )
    }
  }

  get seconds(): number {
    return this.#firstTime === undefined ? 0 : (this.#latest - this.#firstTime) / 1000
  }

  /** `now` never goes back, and is 0 in a log without times. Refuses a log of which too much cannot be read. */
  async read(visit: (access: Access, now: number) => void): Promise<void> {
    const reader = this.#reader
    if (typeof reader !== 'function') await this.#readRows(reader, visit)
    else {
      await forEachLine(this.text, (line) => {
        this.#line++
        const trimmed = line.trim()
        if (line.length > LONGEST_LINE) this.#skip('it is longer than 16 MiB')
        else if (trimmed !== '') this.#take(reader, trimmed, visit)
      })
    }
    this.#refuseIfUnreadable()
    if (this.skipped > 0) this.warnings.push(this.#describeSkipped())
    if (this.#lastTime < (this.#firstTime ?? 0))
      this.warnings.push('the last line is older than the first; sort the log, oldest first')
  }

  async #readRows(table: Csv, visit: (access: Access, now: number) => void): Promise<void> {
    const parser = parse(table.options)
    const sink = new Writable({ objectMode: true, write: (_row, _encoding, done) => done() })
    // Rows are taken as they are parsed, since a stream that fails drops those that it has buffered.
    parser.on('data', (row: string[]) => {
      if (++this.#line <= table.skip || row.every((field) => field.trim() === '')) return
      try {
        this.#take(table.parse, row, visit)
      } catch (error) {
        parser.destroy(error as Error)
      }
    })
    await pipeline(this.text.chunks, parser, sink).catch((error: unknown) => {
      if (!(error instanceof CsvError)) throw error
      this.#line++
      // The parser's own message may quote a key.
      if (error.code !== 'CSV_QUOTE_NOT_CLOSED')
        throw new UsageError(`line ${this.#line} is not CSV, or is longer than 16 MiB`)
      this.#skip('a quote is never closed', Math.max(1, parser.info.lines - this.#line))
    })
  }

  #take<Line>(parser: Parser<Line>, line: Line, visit: (access: Access, now: number) => void): void {
    let accesses: readonly Access[]
    try {
      accesses = parser(line)
    } catch (error) {
      if (!(error instanceof BadLine)) throw error
      this.#skip(error.message)
      return
    }
    const time = accesses[0]?.time
    if (time !== undefined) {
      if (time < this.#latest - MOST_DISORDER_MS) {
        this.#skip('its time is over five minutes before that of a line above; sort the log, oldest first')
        return
      }
      this.#firstTime ??= time
      this.#lastTime = time
      this.#latest = Math.max(this.#latest, time)
    }
    if (accesses.length === 0) this.ignored++
    else this.#used++
    for (const access of accesses) visit(access, time === undefined ? 0 : this.#latest)
  }

  #skip(problem: string, lines = 1): void {
    this.#firstProblem ||= `line ${this.#line}: ${problem}`
    this.skipped += lines
    // A large file in the wrong format need not be read to its end.
    if (this.skipped % 100_000 === 0) this.#refuseIfUnreadable()
  }

  #describeSkipped(): string {
    const lines = this.#used + this.ignored + this.skipped
    return `${this.skipped} of ${lines} lines cannot be read as ${this.format}; the first is ${this.#firstProblem}`
  }

  #refuseIfUnreadable(): void {
    const allowed = this.#used === 0 ? 0 : 1 + MOST_SKIPPED * (this.#used + this.ignored + this.skipped)
    if (this.skipped > allowed) throw new UsageError(this.#describeSkipped())
  }
}
