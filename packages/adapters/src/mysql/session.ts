import { hash } from 'node:crypto'
import type { Session } from '../sql/dialect.js'
import type { Grant } from './grants.js'
import { type Ask, asText } from './result.js'
import type { Syntax } from './tokens.js'

export interface Settings extends Syntax {
  readonly server: string
  /** The user and its roles. */
  readonly account: string
  /** The default database. */
  readonly schema: string | undefined
  readonly ignoresCase: boolean
  /** What a prepared statement keeps from the time when it was prepared. */
  readonly preparation: string
  /** Why nothing is cached in this session. */
  readonly refusal: string | undefined
  /** All of them, as the server gave them. */
  readonly all: readonly (string | null)[]
}

export interface MysqlSession extends Session, Settings {
  /** As they were when the user logged in, since a connection gains nothing from a later GRANT. */
  readonly grants: readonly Grant[]
  /** The names of its temporary tables, in lower case. */
  readonly temporary: readonly string[]
}

const NAMED = {
  // A clone has its origin's ids, but not its start, which the upper bits of this number hold.
  server: `concat_ws(' ', @@hostname, @@port, @@server_id, uuid_short() >> 24 /*!50700 , @@server_uuid */)`,
  account: `concat_ws(' ', current_user() /*!80000 , current_role() */ /*M! , current_role() */)`,
  isolation: '/*!50700 @@transaction_isolation */ /*M! @@tx_isolation */',
  asOf: `concat_ws(' ', 'DEFAULT' /*M!100304 , nullif(@@system_versioning_asof, 'DEFAULT') */)`,
  ...{ schema: 'database()', version: '@@version', mode: '@@sql_mode', charset: '@@character_set_client' },
  ...{ collation: '@@collation_connection', lowerCase: '@@lower_case_table_names' },
  autoIsNull: '@@sql_auto_is_null + 0',
}
const OTHERS = [
  ...['time_zone', 'system_time_zone', 'character_set_results', 'lc_time_names', 'default_week_format'],
  ...['sql_select_limit', 'group_concat_max_len', 'div_precision_increment', 'max_sort_length'],
  ...['max_allowed_packet', 'max_join_size', 'sql_big_selects', 'optimizer_switch'],
].map((name) => `@@${name}`)
const BY_FLAVOUR = `concat_ws(' ', 0
  /*!80011 , @@default_collation_for_utf8mb4, @@windowing_use_high_precision, @@cte_max_recursion_depth */
  /*M!100202 , @@old_mode, @@max_recursive_iterations */ /*M!110201 , @@character_set_collations */)`
// It reads no table, so it neither opens a transaction nor fixes a snapshot. LIMIT overrides sql_select_limit.
const SETTINGS = `select ${[...Object.values(NAMED), ...OTHERS, BY_FLAVOUR].map(asText).join(', ')} limit 1`

export async function readSettings(ask: Ask): Promise<Settings> {
  const [all = []] = await ask(SETTINGS)
  const named = Object.fromEntries(Object.keys(NAMED).map((name, at) => [name, all[at] ?? '']))
  const { server, account, schema, version, mode, charset, collation, ...rest } = named as typeof NAMED
  const [major = 0, minor = 0, patch = 0] = version.split('.').map((part) => Number.parseInt(part, 10))
  const refusals = [
    rest.isolation === 'READ-UNCOMMITTED' && 'the session reads uncommitted rows',
    rest.autoIsNull !== '0' && 'the session has sql_auto_is_null on',
    rest.asOf !== 'DEFAULT' && 'the session has set system_versioning_asof',
  ]
  return {
    ...{ server, account, charset, all, schema: schema || undefined, ignoresCase: rest.lowerCase !== '0' },
    ...{ isMariaDb: version.includes('MariaDB'), version: major * 10_000 + minor * 100 + patch },
    ...quotingOf(mode),
    preparation: JSON.stringify([schema, mode, charset, collation]),
    refusal: refusals.find((refusal) => refusal !== false),
  }
}

export function quotingOf(mode: string): Pick<Syntax, 'hasAnsiQuotes' | 'hasBackslashEscapes'> {
  return {
    hasAnsiQuotes: mode.includes('ANSI_QUOTES'),
    hasBackslashEscapes: !mode.includes('NO_BACKSLASH_ESCAPES'),
  }
}

/** `listed` is part of the catalogue's name, since its version covers the columns of those tables alone. */
export function sessionOf(
  settings: Settings,
  { grants, temporary }: Pick<MysqlSession, 'grants' | 'temporary'>,
  listed: readonly string[],
): MysqlSession {
  const database = digest([settings.server, settings.account, grants, listed])
  return { ...settings, grants, temporary, database, key: digest([database, settings.all, temporary]) }
}

export function digest(value: unknown): string {
  return hash('sha256', JSON.stringify(value), 'base64url')
}
