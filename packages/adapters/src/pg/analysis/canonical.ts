import type { Column, Form } from '../catalogue.js'
import type { RawResult } from '../values.js'

const CANONICAL: Readonly<Record<Form, RegExp>> = {
  integer: /^(?:0|-?[1-9]\d{0,18})$/,
  uuid: /^[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}$/,
  // A varchar drops the spaces that pass its length, without an error.
  text: /(?<! )$/,
}

/** Whether the server would print this value just so. Any other counts as unknown. */
export function isCanonical(form: Form | undefined, value: unknown): value is string {
  return form !== undefined && typeof value === 'string' && CANONICAL[form].test(value)
}

/** The elements of an array's text, if it is flat and has no null, escape or loose space. */
export function elementsOf(text: string): string[] | undefined {
  if (text === '{}') return []
  if (!text.startsWith('{')) return undefined
  const element = /(?:"([^"\\]*)"|(?!null[,}])([\w-]+))(?:,(?!$)|\}$)/iy
  element.lastIndex = 1
  const elements: string[] = []
  do {
    const [, quoted, bare] = element.exec(text) ?? []
    const value = quoted ?? bare
    if (value === undefined) return undefined
    elements.push(value)
  } while (element.lastIndex < text.length)
  return elements
}

/** Each row's values of `columns`, which are at `positions`; or `undefined` unless all are canonical. */
export function cellsOf(
  rows: RawResult['rows'],
  columns: readonly Column[],
  positions: readonly number[],
): string[][] | undefined {
  const all: string[][] = []
  for (const row of rows) {
    const cells = positions.map((position) => row[position])
    if (!cells.every((cell, index): cell is string => isCanonical(columns[index]?.form, cell)))
      return undefined
    all.push(cells)
  }
  return all
}

/** Whether a date or time that was read from this text would depend on the clock. Arrays and ranges may quote any letter. */
export function mayMeanNow(text: string): boolean {
  return /(?<![a-z])(?:now|today|tomorrow|yesterday)(?![a-z])/i.test(text.replace(/["\\]/g, ''))
}
