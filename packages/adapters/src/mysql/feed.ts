import { find, listedIn, type Relation, readCatalogue, tagOf } from './catalogue.js'
import { asking, type Wire } from './link.js'
import { isNamed, type Listing, quoted } from './listing.js'
import { hiddenView } from './reads.js'
import { digest, readSettings } from './session.js'

/** The options of `followMysql`. */
export interface FeedOptions<Connection> {
  readonly connection: Connection
  readonly name: string
  readonly tables: Record<string, { readonly tags: readonly string[] }>
  readonly cascades: 'clear'
}

export interface FeedControls {
  /** Gives the options with which `followMysql` invalidates the listed tables for every writer. */
  feed<Connection extends string | object>(connection: Connection): Promise<FeedOptions<Connection>>
}

const WHERE = 'feed'

export function checkFeed(connection: unknown, listing: Listing): void {
  if (
    typeof connection !== 'string' &&
    (typeof connection !== 'object' || !connection || 'query' in connection)
  )
    throw new TypeError(`${WHERE}: its argument is a URL or the options of a connection to the primary`)
  if (listing.entries.length === 0)
    throw new TypeError(`${WHERE}: no table is listed; start the feed in a service that caches some`)
}

/** Follows the listed tables, and those beneath the listed views. */
export async function feedOptions<Connection>(
  connection: Connection,
  wire: Wire,
  listing: Listing,
): Promise<FeedOptions<Connection>> {
  const ask = asking(wire)
  const settings = await readSettings(ask)
  const { ignoresCase } = settings
  const catalogue = await readCatalogue(ask, settings)
  const listed = listedIn(catalogue, listing, ignoresCase)
  const missing = (name: string): Error =>
    new Error(
      `${WHERE}: there is no table ${name} that this user can see; create it, or grant the user SELECT on it`,
    )
  for (const entry of listing.entries)
    if (!listed.some((relation) => isNamed(relation, entry, ignoresCase))) throw missing(entry.label)
  const reached = new Set<Relation>(listed)
  // The set grows while it is being walked.
  for (const relation of reached) {
    const { view, schema } = relation
    if (view === undefined) continue
    if (view.references === undefined) throw new Error(`${WHERE}: ${hiddenView(relation)}`)
    for (const table of view.references.tables) {
      const found = find(catalogue, { ...table, schema: table.schema ?? schema }, ignoresCase)
      if (found === undefined) throw missing(quoted(table))
      reached.add(found)
    }
  }
  const stored = [...reached].filter(({ view }) => view === undefined)
  const tables = Object.fromEntries(stored.map((table) => [quoted(table), { tags: [tagOf(table.name)] }]))
  // One instance leads each feed, so those that follow other tables must not share a name.
  const name = `sql:${digest([settings.schema, Object.keys(tables).sort()]).slice(0, 12)}`
  return { connection, name, tables, cascades: 'clear' }
}
