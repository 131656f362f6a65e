import { type Dialect, opaquePlan } from '../sql/dialect.js'
import type { Catalogue } from './catalogue.js'
import type { PgSession } from './session.js'
import { type RawResult, sizeOf, type Values } from './values.js'

export function postgres(_tables: readonly string[]): Dialect<PgSession, Catalogue, Values, RawResult> {
  return { ready: async () => {}, plan: () => opaquePlan('(any)', 'it was not parsed'), sizeOf }
}
