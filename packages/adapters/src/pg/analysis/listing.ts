import { WHERE } from '../../sql/options.js'
import type { Named, Relation } from '../catalogue.js'
import { labelOf, rootsOf, standsAlone } from './names.js'

const PART = '("(?:[^"]|"")+"|[^."]+)'
const LABEL = new RegExp(`^(?:${PART}\\.)?${PART}$`)

/** A bare name is taken both as an ORM would quote it, and as PostgreSQL would fold it. */
function spellingsOf(part: string): string[] {
  return part.startsWith('"') ? [part.slice(1, -1).replaceAll('""', '"')] : [part, part.toLowerCase()]
}

/** All that a feed's rule for a table depends on. */
function signatureOf(table: Relation): string {
  const key = standsAlone(table) ? table.key.map(({ name, form }) => [name, form]) : null
  return JSON.stringify([table.schema, table.name, key, rootsOf(table).map(labelOf)])
}

/** The tables that the options name. */
export class Listing {
  readonly #entries: { label: string; schemas: string[] | undefined; names: string[] }[]
  /** For each database that has a feed, the tables as they were when its rules were made. */
  readonly #followed = new Map<string, Set<string>>()

  constructor(readonly labels: readonly string[]) {
    this.#entries = labels.map((label) => {
      const [, schema, name] = LABEL.exec(label) ?? []
      if (name === undefined)
        throw new TypeError(
          `${WHERE}: ${JSON.stringify(label)} is not a table's name, such as products, shop.products or "Order Items"`,
        )
      return {
        label,
        schemas: schema === undefined ? undefined : spellingsOf(schema),
        names: spellingsOf(name),
      }
    })
  }

  follow(database: string, tables: readonly Relation[]): void {
    this.#followed.set(database, new Set(tables.map(signatureOf)))
  }

  /** Whether the database has a feed, whose rules were made before this table appeared or got another key. */
  isMissedByFeed(database: string, table: Relation): boolean {
    return table.kind !== 'v' && this.#followed.get(database)?.has(signatureOf(table)) === false
  }

  /** Every label that names it, the closest first: one with a schema, and then one with the same case. */
  labelsOf({ schema, name }: Named): string[] {
    return this.#entries
      .filter(({ schemas, names }) => names.includes(name) && (schemas?.includes(schema) ?? true))
      .map(({ label, schemas, names }) => ({ label, rank: (schemas ? 0 : 2) + names.indexOf(name) }))
      .sort((one, other) => one.rank - other.rank)
      .map(({ label }) => label)
  }
}
