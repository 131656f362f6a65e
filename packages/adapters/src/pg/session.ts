import { hash } from 'node:crypto'
import type { Session } from '../sql/dialect.js'
import type { Uses } from './catalogue.js'
import { qualified, usesOf } from './catalogue-sql.js'
import type { Ask } from './values.js'

export interface PgSession extends Session {
  /** The database's own name, which its replicas and its feed share. */
  readonly name: string
  readonly role: string
  /** The search path as resolved, with `pg_catalog` in its place, and without the temporary schema. */
  readonly schemas: readonly string[]
  readonly isStandby: boolean
  /** `null` while it has no temporary relation. */
  readonly temporary: Temporary | null
  /** Each of `SETTINGS`. */
  readonly settings: Readonly<Record<string, string | null>>
}

/** A session's temporary relations, which are in no catalogue that others share. */
export interface Temporary {
  /** For each by name, whether a write to it changes no other relation. */
  readonly relations: readonly (readonly [name: string, isPlain: boolean])[]
  /** Whether they hide all others, as they do unless the search path names `pg_temp`. */
  readonly areFirst: boolean
  /** Whether one inherits, so that its rows show in another table. */
  readonly hasChild: boolean
  /** By their queries, defaults and constraints. */
  readonly uses: Uses
}

/** The settings, in lower case, that change what a statement means, what it gives, or which triggers it fires. */
export const SETTINGS: readonly string[] = [
  ...[
    'search_path',
    'timezone',
    'timezone_abbreviations',
    'datestyle',
    'intervalstyle',
    'extra_float_digits',
    'bytea_output',
  ],
  ...[
    'client_encoding',
    'lc_monetary',
    'lc_numeric',
    'lc_time',
    'xmlbinary',
    'xmloption',
    'default_text_search_config',
  ],
  ...[
    'standard_conforming_strings',
    'backslash_quote',
    'array_nulls',
    'transform_null_equals',
    'quote_all_identifiers',
  ],
  ...['gin_fuzzy_search_limit', 'session_replication_role'],
]

const TEMPORARY = `
  select json_build_object(
    'relations', json_agg(json_build_array(relname,
      not relhasrules and not relrowsecurity and not relhassubclass
      and not exists (select from pg_trigger where tgrelid = c.oid and not tgisinternal)
    ) order by relname),
    'areFirst', starts_with((current_schemas(true))[1], 'pg_temp_'),
    'hasChild', exists (select from pg_inherits where inhrelid in (select oid from own)),
    'uses', ${usesOf('ev_action', 'pg_rewrite', 'ev_class in (select oid from own)')}
      || ${usesOf('adbin', 'pg_attrdef', 'adrelid in (select oid from own)')}
      || ${usesOf('conbin', 'pg_constraint', 'conrelid in (select oid from own)')}
  ) from own c having count(*) > 0`

// A server that was cloned or restored has its origin's system identifier, but not its start.
const SESSION = qualified(`
  with own as (select * from pg_class where relnamespace = pg_my_temp_schema())
  select
    concat_ws(
      ' ', encode(timestamptz_send(pg_postmaster_start_time()), 'hex'), current_setting('port'), current_database()
    ) as database,
    current_database() as name,
    current_user as role,
    to_json(current_schemas(true)) as schemas,
    pg_is_in_recovery() as "isStandby",
    case when pg_my_temp_schema() <> 0 then (${TEMPORARY}) end as temporary,
    json_build_object(${SETTINGS.map((name) => `'${name}', current_setting('${name}', true)`).join(', ')}) as settings`)

export async function readSession(ask: Ask): Promise<PgSession> {
  const [row] = (await ask(SESSION)) as [Omit<PgSession, 'key'>]
  const session = { ...row, schemas: row.schemas.filter((schema) => !schema.startsWith('pg_temp_')) }
  return { ...session, key: hash('sha256', JSON.stringify(session), 'base64url') }
}
