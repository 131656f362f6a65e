import type { Routine } from '../catalogue.js'
import { SETTINGS } from '../session.js'

const words = (text: string): Set<string> => new Set(text.trim().split(/\s+/))

/**
 * The STABLE functions that depend on nothing but their arguments, the catalogue and the session's settings. Volatility
 * cannot tell: `json_agg` is STABLE just as `now` is.
 */
const REPEATABLE = words(`
  array_to_json array_to_string concat concat_ws convert convert_from convert_to format length quote_literal quote_nullable
  date time timestamp timestamptz date_add date_subtract date_part date_trunc extract generate_series make_timestamptz
  overlaps timezone to_char to_date to_number to_timestamp money numeric
  enum_first enum_last enum_range pg_collation_for pg_typeof
  json_agg json_agg_strict json_build_array json_build_object json_object_agg json_object_agg_strict row_to_json to_json
  jsonb_agg jsonb_agg_strict jsonb_build_array jsonb_build_object jsonb_object_agg jsonb_object_agg_strict to_jsonb
  json_to_tsvector jsonb_to_tsvector phraseto_tsquery plainto_tsquery to_tsquery to_tsvector ts_headline websearch_to_tsquery
`)

/** No other built-in function changes a table. These run a query that they are given, or read whole views. */
const RUNS_QUERIES = /^(?:(?:query|cursor|table|schema|database)_to_xml|ts_stat$|ts_rewrite$)/

/** Extensions whose volatile functions change no table. */
const HARMLESS_EXTENSIONS = words(`
  uuid-ossp pgcrypto pg_uuidv7 citext hstore ltree pg_trgm intarray unaccent fuzzystrmatch vector
  moddatetime insert_username tcn pg_stat_statements pgstattuple pg_buffercache pg_prewarm
`)

/** Triggers in C that set at most the column that their first argument names. */
const SETTERS = words(
  'moddatetime insert_username tsvector_update_trigger tsvector_update_trigger_column suppress_redundant_updates_trigger',
)

/** The nodes of a query that give the same for the same rows, if their parts do. */
export const REPEATABLE_NODES = words(`
  A_ArrayExpr A_Indices A_Star BitString BoolExpr Boolean BooleanTest CaseExpr CaseWhen CoalesceExpr CollateClause Float
  GroupingFunc GroupingSet Integer List MinMaxExpr NamedArgExpr NullTest ResTarget RowExpr String WindowDef
  JsonArrayConstructor JsonIsPredicate JsonKeyValue JsonObjectConstructor JsonValueExpr
`)

/** These change with locks and with VACUUM. */
export const SYSTEM_COLUMNS = words('ctid xmin xmax cmin cmax tableoid')

/** The types that read `'now'`: the dates and times, and their ranges and multiranges. */
export const CLOCK_TYPES = new Set([1082, 1083, 1114, 1184, 1266, 3908, 3910, 3912, 4533, 4534, 4535])

/** The functions that give a date or a time, and never text. */
export const GIVES_TIME = words(
  'date date_bin date_trunc make_date make_timestamp timezone to_date to_timestamp',
)

const NAMING_SETTINGS = words('search_path role session_authorization')

/** What a function does, if that is known without its body. */
export function behaviourOf({
  name,
  volatility,
  own,
}: Routine): 'repeatable' | 'harmless' | 'anything' | undefined {
  if (own === null) {
    if (RUNS_QUERIES.test(name)) return 'anything'
    return volatility === 'i' || REPEATABLE.has(name) ? 'repeatable' : 'harmless'
  }
  if (own.extension === null) return undefined
  if (volatility === 'i') return 'repeatable'
  return HARMLESS_EXTENSIONS.has(own.extension) ? 'harmless' : undefined
}

export function setsFirstArgument({ name, own }: Routine): boolean {
  return SETTERS.has(name) && (own === null || own.extension === name)
}

/** What a setting changes. Without a name, it may be any. */
export function reachOf(setting: string | undefined): 'names' | 'session' | undefined {
  const name = setting?.toLowerCase()
  if (name === undefined || NAMING_SETTINGS.has(name)) return 'names'
  return SETTINGS.includes(name) ? 'session' : undefined
}
