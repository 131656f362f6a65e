import { hash } from 'node:crypto'
import type { Session } from '../sql/dialect.js'
import type { Ask } from './values.js'

export interface PgSession extends Session {
  /** The database's own name, which its replicas and its feed share. */
  readonly name: string
  readonly role: string
  /** The search path as resolved, with `pg_catalog` in its place, and without the temporary schema. */
  readonly schemas: readonly string[]
  /** The names of its temporary relations, which hide all others. */
  readonly temporary: readonly string[]
  /** Each of `SETTINGS`. */
  readonly settings: Readonly<Record<string, string | null>>
}

/** The settings, in lower case, that change what a statement means, what it gives, or which triggers it fires. */
export const SETTINGS: readonly string[] = [
  ...[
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

// A server that was cloned or restored has its origin's system identifier, but not its start.
const SESSION = `
  select
    pg_catalog.concat_ws(
      ' ', pg_catalog.encode(pg_catalog.timestamptz_send(pg_catalog.pg_postmaster_start_time()), 'hex'),
      pg_catalog.current_setting('port'), pg_catalog.current_database()
    ) as database,
    pg_catalog.current_database()::text as name,
    current_user::text as role,
    pg_catalog.to_json(pg_catalog.current_schemas(true)) as schemas,
    case when pg_catalog.pg_my_temp_schema() = 0 then '[]' else (
      select coalesce(pg_catalog.json_agg(relname order by relname), '[]') from pg_catalog.pg_class
      where relnamespace = pg_catalog.pg_my_temp_schema()
    ) end as temporary,
    pg_catalog.json_build_object(${SETTINGS.map((name) => `'${name}', pg_catalog.current_setting('${name}', true)`).join(', ')}) as settings`

export async function readSession(ask: Ask): Promise<PgSession> {
  const [row] = (await ask(SESSION)) as [Omit<PgSession, 'key'>]
  const session = { ...row, schemas: row.schemas.filter((schema) => !schema.startsWith('pg_temp_')) }
  return { ...session, key: hash('sha256', JSON.stringify(session), 'base64url') }
}
