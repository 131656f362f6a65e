import { hash } from 'node:crypto'
import type pg from 'pg'
import { isCanonical } from './analysis/canonical.js'
import type { Listing } from './analysis/listing.js'
import { labelOf, quote, rootsOf, standsAlone, withDescendants } from './analysis/names.js'
import { TableTags } from './analysis/tags.js'
import type { Driver } from './call.js'
import { type Catalogue, type Column, type Relation, readCatalogue } from './catalogue.js'
import { asking } from './link.js'
import { readSession } from './session.js'

type Row = Readonly<Record<string, unknown>>
type Rule = { readonly tags: readonly string[] | ((row: Row) => readonly string[]) }

/** What `followPostgres` takes. */
export interface FeedOptions {
  readonly connection: string | object
  readonly tables: Readonly<Record<string, Rule>>
  readonly name: string
}

export interface FeedControls {
  /** The options for `followPostgres` that make other programs' writes invalidate the listed tables and views. */
  feed(connection: string | object): Promise<FeedOptions>
}

const WHERE = 'feed'

export async function feedOptions(
  driver: Driver,
  listing: Listing,
  connection: string | object,
): Promise<FeedOptions> {
  if (!connection || (typeof connection !== 'string' && typeof connection !== 'object'))
    throw new TypeError(`${WHERE}: its argument is a URL, or options for pg, that reach the primary`)
  if (listing.labels.length === 0)
    throw new TypeError(`${WHERE}: tables is empty, so there is nothing to follow`)
  const { database, catalogue } = await look(new driver.Client(connection))
  const tables = tablesBeneath(listedIn(catalogue, listing), catalogue)
  listing.follow(database, tables)
  const rules = tables.map((table) => [
    `${quote(table.schema)}.${quote(table.name)}`,
    ruleFor(database, table),
  ])
  // Instances that share a feed must have the same rules, so each list has a feed of its own.
  const list = hash('sha256', JSON.stringify(listing.labels.toSorted())).slice(0, 8)
  return { connection, tables: Object.fromEntries(rules), name: `sql:${database}:${list}` }
}

async function look(client: pg.Client): Promise<{ database: string; catalogue: Catalogue }> {
  // The query rejects with the same error.
  client.on('error', () => {})
  await client.connect()
  try {
    const ask = asking((config) => client.query(config))
    return { database: (await readSession(ask)).name, catalogue: await readCatalogue(ask) }
  } finally {
    await client.end()
  }
}

function listedIn({ relations }: Catalogue, listing: Listing): Relation[] {
  const listed = [...relations.values()].filter((each) => !each.isSystem && listing.labelsOf(each).length > 0)
  const found = new Set(listed.flatMap((each) => listing.labelsOf(each)))
  const missing = listing.labels.filter((label) => !found.has(label))
  if (missing.length > 0)
    throw new Error(
      `${WHERE}: the database has no ${missing.join(', ')}; run the migrations first, or correct tables`,
    )
  return listed
}

function tablesBeneath(listed: readonly Relation[], { relations }: Catalogue): Relation[] {
  const all = new Set(listed)
  for (const relation of all) {
    if (relation.kind === 'm')
      throw new Error(
        `${WHERE}: ${labelOf(relation)} is a materialised view, whose refresh is not in the log; take it, and any view of it, out of tables`,
      )
    for (const use of relation.query) {
      const table = use.startsWith(':relid ') ? relations.get(Number(use.split(' ')[1])) : undefined
      if (table !== undefined) all.add(table)
    }
  }
  // Nothing else is ever cached.
  return [...all].filter(({ kind, isSystem }) => !isSystem && (kind === 'r' || kind === 'p'))
}

function ruleFor(database: string, table: Relation): Rule {
  const { key } = table
  const roots = new Set(withDescendants(table).flatMap(rootsOf))
  const whole = Array.from(roots, (root) => new TableTags(database, root).whole)
  // The log has no generated column.
  if (!standsAlone(table) || key.length === 0 || key.some(({ isGenerated }) => isGenerated))
    return { tags: whole }
  const tags = new TableTags(database, table)
  return {
    // A rule is not told which columns changed, so only reads that are pinned to other keys are spared.
    tags(row) {
      const values = keyOf(row, key)
      return values === undefined ? whole : [tags.row(key, values), tags.any, tags.anyEvent]
    },
  }
}

function keyOf(row: Row, key: readonly Column[]): string[] | undefined {
  try {
    const values = key
      .map(({ name }) => row[name])
      .map((value) => (Number.isSafeInteger(value) || typeof value === 'bigint' ? String(value) : value))
    return values.every((value, index): value is string => isCanonical(key[index]?.form, value))
      ? values
      : undefined
  } catch {
    // For TRUNCATE and for a migration, the feed gives a row whose columns throw.
    return undefined
  }
}
