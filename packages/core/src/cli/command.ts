import { inspect } from 'node:util'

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

export function toText({ data, text }: Output): string {
  const fields = Object.entries(data).filter(([, value]) => value !== undefined)
  const width = Math.max(...fields.map(([name]) => name.length))
  // Quoting keeps control characters in users' text away from the terminal.
  const show = (value: unknown): string =>
    typeof value === 'string' && !/\p{Cc}/u.test(value) ? value : inspect(value, { depth: 6 })
  return text ?? fields.map(([name, value]) => `${name.padEnd(width)}  ${show(value)}`).join('\n')
}

export function toJson({ data }: Output): string {
  return JSON.stringify(data, (_name, value: unknown) => {
    if (value instanceof Map || value instanceof Set) return [...value]
    return typeof value === 'bigint' ? String(value) : value
  })
}
