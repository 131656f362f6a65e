import { UsageError } from '../../command.js'
import { BadLine, type Layout, type Parser } from '../access.js'
import { accessOf, isOperation, parseTime, readTime } from '../fields.js'
import { fold, USUAL_NAMES } from './names.js'

type Field = readonly string[]

const DEEPEST = 6
/** What Docker Compose, Kubernetes or journald puts before a line. With a delimiter in it, it would be a row of CSV. */
const PREFIX = /^[^{",;\t]* (?=\{")/
const LONG_NUMBER = /[:,[]\s*-?\d{16}/
const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g

const isObject = (value: unknown): value is object => typeof value === 'object' && value !== null

function parse(whole: string): object | undefined {
  const line = whole.replace(PREFIX, '')
  if (!line.startsWith('{')) return undefined
  try {
    const record: object = JSON.parse(line)
    if (!LONG_NUMBER.test(line)) return record
    // As numbers, neighbouring 64-bit ids would be rounded to one key.
    return JSON.parse(line.replace(STRING_OR_NUMBER, (token) => (token[0] === '"' ? token : `"${token}"`)))
  } catch {
    return undefined
  }
}

export const isJsonLine = (line: string): boolean => parse(line) !== undefined

function textAt(record: object, field: Field | undefined): string | undefined {
  if (field === undefined) return undefined
  let value: unknown = record
  for (const name of field) value = isObject(value) ? Reflect.get(value, name) : undefined
  if (value === undefined || value === null || value === '') return undefined
  return isObject(value) ? JSON.stringify(value) : String(value)
}

/** The fields of `records` by their dotted names, which a nested object and a name with dots both give. */
function listFields(records: readonly object[]): { all: Map<string, Field>; plain: Set<string> } {
  const all = new Map<string, Field>()
  const plain = new Set<string>()
  const visit = (value: object, path: Field): void => {
    for (const [name, inner] of Object.entries(value)) {
      const field = [...path, name]
      const dotted = fold(field.join('.'))
      if (!all.has(dotted)) all.set(dotted, field)
      if (!isObject(inner)) plain.add(dotted)
      else if (field.length < DEEPEST) visit(inner, field)
    }
  }
  for (const record of records) visit(record, [])
  return { all, plain }
}

interface JsonLines {
  readonly parse: Parser
  readonly fields: Layout
  /** A field that is named like a time, whether or not it can be read as one. */
  readonly namedTime: string | undefined
}

/** Chooses the fields from the first lines. */
export function jsonLines(head: readonly string[], layout: Layout): JsonLines {
  const records = head.map(parse).filter(isObject)
  const { all, plain } = listFields(records)
  const named = (name: string | undefined): Field | undefined =>
    name === undefined ? undefined : (all.get(fold(name)) ?? name.split('.'))
  const usual = (
    names: readonly string[],
    among: object[],
    fits: (text: string) => boolean,
  ): Field | undefined =>
    names
      .map((name) => (plain.has(name) ? all.get(name) : undefined))
      .find((field) => among.some((record) => fits(textAt(record, field) ?? '')))

  const key = named(layout.key) ?? usual(USUAL_NAMES.key, records, (text) => text !== '')
  const keyed = records.filter((record) => textAt(record, key) !== undefined)
  if (key === undefined) {
    const found = JSON.stringify([...plain].slice(0, 30))
    throw new UsageError(`say which field holds the key, with --key, or give --format keys; found ${found}`)
  }
  const sample = keyed.length > 0 ? keyed : records
  const isTime = (text: string): boolean => Number.isFinite(parseTime(text, layout.timeUnit))
  const time = named(layout.time) ?? usual(USUAL_NAMES.time, sample, isTime)
  const op = named(layout.op) ?? usual(USUAL_NAMES.op, sample, isOperation)
  const entity = named(layout.entity)

  return {
    fields: { key: key.join('.'), time: time?.join('.'), op: op?.join('.'), entity: entity?.join('.') },
    namedTime: usual(USUAL_NAMES.time, sample, Boolean)?.join('.'),
    parse(line) {
      const record = parse(line)
      if (record === undefined) throw new BadLine('it is not a JSON object')
      const text = textAt(record, key)
      // An application logs much besides its reads.
      if (text === undefined) return []
      const [at, operation, group] = [time, op, entity].map((field) => {
        const value = textAt(record, field)?.trim()
        if (field !== undefined && value === undefined) throw new BadLine(`it has no ${field.join('.')}`)
        return value
      })
      return accessOf(text, operation, at === undefined ? undefined : readTime(at, layout.timeUnit), group)
    },
  }
}
