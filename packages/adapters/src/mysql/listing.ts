import { WHERE } from '../sql/options.js'
import type { Name } from './references.js'

const PART = '(`(?:[^`]|``)+`|[^.`]+)'
const LABEL = new RegExp(`^(?:${PART}\\.)?${PART}$`)

/** The tables that the options list. A name without a database stands for that table in any. */
export class Listing {
  /** In lower case, and in order. */
  readonly names: readonly string[]
  readonly entries: readonly (Name & { readonly label: string })[]

  constructor(labels: readonly string[]) {
    const unquote = (part: string): string =>
      part[0] === '`' ? part.slice(1, -1).replaceAll('``', '`') : part
    const entries = labels.map((label) => {
      const [, schema, name] = LABEL.exec(label) ?? []
      if (name === undefined)
        throw new TypeError(`${WHERE}: ${JSON.stringify(label)} is not a table name such as "shop.products"`)
      return { label, schema: schema && unquote(schema), name: unquote(name) }
    })
    this.entries = entries.sort((one, other) => Number(!one.schema) - Number(!other.schema))
    this.names = [...new Set(entries.map(({ name }) => name.toLowerCase()))].sort()
  }

  /** An entry with a database comes before one without. */
  labelOf(table: Name, ignoresCase: boolean): string | undefined {
    return this.entries.find((entry) => isNamed(table, entry, ignoresCase))?.label
  }
}

/** A name without a database fits any. */
export function isNamed(table: Name, { schema, name }: Name, ignoresCase: boolean): boolean {
  const isSame = (one = '', other = ''): boolean =>
    one === other || (ignoresCase && one.toLowerCase() === other.toLowerCase())
  return isSame(table.name, name) && (schema === undefined || isSame(table.schema, schema))
}

export function quoted({ schema, name }: Name): string {
  const parts = schema === undefined ? [name] : [schema, name]
  return parts.map((part) => `\`${part.replaceAll('`', '``')}\``).join('.')
}
