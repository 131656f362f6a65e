import { loadModule } from 'libpg-query'
import type { Dialect } from '../sql/dialect.js'
import type { Listing } from './analysis/listing.js'
import { planText } from './analysis/plan.js'
import type { Catalogue } from './catalogue.js'
import type { PgSession } from './session.js'
import { type RawResult, sizeOf, type Values } from './values.js'

export function postgres(listing: Listing): Dialect<PgSession, Catalogue, Values, RawResult> {
  return {
    ready: () => loadModule(),
    plan: (sql, session, catalogue) => planText(sql, session, catalogue, listing),
    sizeOf,
  }
}
