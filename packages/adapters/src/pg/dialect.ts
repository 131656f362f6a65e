import { loadModule } from 'libpg-query'
import type { Dialect } from '../sql/dialect.js'
import { Listing } from './analysis/listing.js'
import { planText } from './analysis/plan.js'
import type { Catalogue } from './catalogue.js'
import type { PgSession } from './session.js'
import { type RawResult, sizeOf, type Values } from './values.js'

export function postgres(tables: readonly string[]): Dialect<PgSession, Catalogue, Values, RawResult> {
  const listing = new Listing(tables)
  return {
    ready: () => loadModule(),
    plan: (sql, session, catalogue) => planText(sql, session, catalogue, listing),
    sizeOf,
  }
}
