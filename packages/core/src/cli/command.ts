import { inspect } from 'node:util'
import { printable, terminalWidth, wrap } from './text.js'

export interface Command {
  readonly summary: string
  readonly help: string
  /** Resolves to what to print, if anything. */
  run(args: string[]): Promise<Output | undefined>
}

export interface Output {
  /** For `--json`. */
  readonly data: object
  /** Default: a line for each of the data's properties. */
  readonly text?: string
}

/** The command line, or a file that it names, is wrong. */
export class UsageError extends Error {}

export const JSON_FLAG = { json: { type: 'boolean' } } as const

/** A name and its value on each line. */
export function fields(data: object): string {
  const given = Object.entries(data).filter(([, value]) => value !== undefined)
  const indent = Math.max(...given.map(([name]) => name.length)) + 2
  const room = Math.max(20, terminalWidth() - indent)
  const linesOf = (value: unknown): string[] =>
    typeof value === 'string'
      ? wrap(printable(value), room)
      : inspect(value, { depth: 6, breakLength: Math.min(room, 100) }).split('\n')
  return given
    .map(([name, value]) => name.padEnd(indent) + linesOf(value).join(`\n${' '.repeat(indent)}`))
    .join('\n')
}

/** A line on standard error, from a command that goes on. */
export function remark(output: Required<Output>, isJson: boolean | undefined): void {
  console.error(isJson ? toJson(output) : printable(output.text))
}

/** Whatever a command prints passes through here or `toJson`, so no text of a user's can command the terminal. */
export function toText({ data, text = fields(data) }: Output): string {
  return text.split('\n').map(printable).join('\n')
}

export function toJson({ data }: Output): string {
  const json = JSON.stringify(data, (_name, value: unknown) => {
    if (value instanceof Map || value instanceof Set) return [...value]
    return typeof value === 'bigint' ? String(value) : value
  })
  return printable(json)
}
