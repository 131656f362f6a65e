/*
 * The cache's own queries of the catalogue. They need no privilege, and lock none of the application's tables: so they
 * search the stored trees of views and defaults, and do not have the server print them.
 */

/** Objects below this identifier came with the server. */
export const FIRST_USER_OID = 16384

const BUILT_IN =
  /(?<![.\w'])(?:pg_\w+\b(?!\.)|(?:\w*json\w*|concat\w*|current_(?:setting|database|schemas)|acl\w+|regexp_matches|hashtextextended|encode|timestamptz_send|count|sum|string_agg|starts_with)(?=\())/g

/** Puts `pg_catalog` before the tables and functions of a query, so that no search path can hide them. */
export function qualified(sql: string): string {
  return sql.replace(BUILT_IN, 'pg_catalog.$&')
}

const TREE = [
  ':(?:funcid|opfuncid|aggfnoid|winfnoid|relid) [1-9][0-9]*',
  ':commandType [2-9]',
  '[{](?:SQLVALUEFUNCTION|TABLESAMPLECLAUSE|ROWMARKCLAUSE|COERCETODOMAIN |JSONEXPR|TABLEFUNC)',
  // A cast of text to a date or time, or to a range of them, for which the text may be 'now'.
  ':resulttype (?:1082|1083|1114|1184|1266|3908|3910|3912) :resultcollid 0 :coerceformat',
].join('|')

/** An array of what `tree` uses, in the rows of `table` that meet `condition`. */
export function usesOf(tree: string, table = '(select) one', condition = 'true'): string {
  return `array(select distinct m[1] from ${table}, regexp_matches(${tree}::text, '${TREE}', 'g') m where ${condition})`
}

const TEMPORARY_SCHEMAS = `(select oid from pg_namespace where nspname ~ '^pg_(toast_)?temp_')`
const RELATIONS = `pg_class where relpersistence <> 't' and relkind in ('r', 'p', 'v', 'm', 'f', 'S', 'c')`
const OWN = `>= ${FIRST_USER_OID}`
const IS_LASTING = `not in (select oid from pg_class where relpersistence = 't')`

const byWriter = (rows: string): string =>
  `(select concat(count(*), ':', sum(xmin::text::bigint)) from ${rows})`
const byContents = (columns: string, rows: string): string =>
  `(select sum(hashtextextended(concat_ws(' ', ${columns}), 0)) from ${rows})`

const VERSIONS = [
  // VACUUM FULL, TRUNCATE and ANALYZE rewrite a table's row here, and a new password that of a role.
  byContents(
    'oid, relname, relnamespace, relkind, relpersistence, relrowsecurity, relowner, relacl, reloptions',
    RELATIONS,
  ),
  byContents('oid, rolname, rolsuper, rolinherit', 'pg_roles'),
  byContents('datdba', 'pg_database where datname = current_database()'),
  ...[
    `pg_attribute where attnum > 0 and attrelid ${OWN} and attrelid in (select oid from ${RELATIONS})`,
    `pg_attrdef where adrelid ${IS_LASTING}`,
    `pg_constraint where connamespace not in ${TEMPORARY_SCHEMAS}`,
    `pg_inherits where inhrelid ${IS_LASTING}`,
    `pg_trigger where tgrelid ${IS_LASTING}`,
    `pg_rewrite where ev_class ${IS_LASTING}`,
    `pg_policy where polrelid ${IS_LASTING}`,
    `pg_namespace where oid not in ${TEMPORARY_SCHEMAS}`,
    `pg_proc where pronamespace not in ${TEMPORARY_SCHEMAS}`,
    `pg_type where typrelid = 0 and typelem = 0 and typnamespace not in ${TEMPORARY_SCHEMAS}`,
    ...['pg_enum', 'pg_operator', 'pg_cast', 'pg_opclass', 'pg_collation', 'pg_event_trigger'],
    ...['pg_ts_config', 'pg_ts_config_map', 'pg_ts_dict', 'pg_auth_members'],
  ].map(byWriter),
  // A crash empties the unlogged tables, and resets the statistics.
  `case when exists (select from pg_class where relpersistence = 'u')
    then encode(timestamptz_send(pg_stat_get_bgwriter_stat_reset_time()), 'hex') end`,
]

export const VERSION = qualified(`select concat_ws(' ', ${VERSIONS.join(', ')}) as version`)

const extensionOf = (catalogue: string, oid: string): string => `(
  select extname from pg_depend d join pg_extension e on e.oid = d.refobjid
  where d.classid = 'pg_catalog.${catalogue}'::regclass and d.objid = ${oid} and d.deptype = 'e' limit 1)`

/** For each kind of object: the fields of its JSON, and where they come from. */
const OBJECTS = {
  relation: `
    'oid', c.oid::bigint, 'schema', nspname, 'name', relname, 'kind', relkind, 'rowType', reltype::bigint,
    'isSystem', c.oid < ${FIRST_USER_OID} or nspname = 'information_schema', 'isUnlogged', relpersistence = 'u',
    'hasRowSecurity', relrowsecurity, 'rows', reltuples::bigint,
    'hasRules', relhasrules and exists (select from pg_rewrite where ev_class = c.oid and ev_type <> '1'),
    'readers', array(
      select grantee::bigint from aclexplode(coalesce(relacl, acldefault('r', relowner))) where privilege_type = 'SELECT'),
    'attributes', array(
      select json_build_array(attnum, attname, atttypid::bigint, attgenerated <> '',
        attcollation in (0, 100) or (select collisdeterministic from pg_collation l where l.oid = attcollation))
      from pg_attribute where attrelid = c.oid and c.oid ${OWN} and attnum > 0 and not attisdropped order by attnum),
    'primaryKey', (select conkey from pg_constraint where conrelid = c.oid and contype = 'p'),
    'parentOids', array(select inhparent::bigint from pg_inherits where inhrelid = c.oid),
    'query', case when relkind in ('v', 'm') and c.oid ${OWN} then
      ${usesOf('ev_action', 'pg_rewrite', "ev_class = c.oid and ev_type = '1'")} else '{}' end,
    'policies', case when relrowsecurity then
      ${usesOf('concat(polqual, polwithcheck)', 'pg_policy', 'polrelid = c.oid')} else '{}' end,
    'defaults', ${usesOf('adbin', 'pg_attrdef', 'adrelid = c.oid')},
    'checks', ${usesOf('conbin', 'pg_constraint', 'conrelid = c.oid')}
    ) as object from (select * from ${RELATIONS}) c join pg_namespace n on n.oid = relnamespace`,
  foreignKey: `
    'child', conrelid::bigint, 'parent', confrelid::bigint, 'columns', conkey, 'referenced', confkey,
    'onUpdate', confupdtype, 'onDelete', confdeltype
    ) as object from pg_constraint where contype = 'f'`,
  // Before version 15, a partition's copy of a trigger counts as internal.
  trigger: `
    'table', tgrelid::bigint, 'name', tgname, 'routine', tgfoid::bigint, 'type', tgtype,
    'arguments', encode(tgargs, 'hex'), 'condition', ${usesOf('tgqual')}
    ) as object from pg_trigger where tgenabled <> 'D' and (not tgisinternal or tgconstraint = 0 or tgfoid ${OWN})`,
  routine: `
    'oid', p.oid::bigint, 'schema', nspname, 'name', proname, 'volatility', provolatile, 'kind', prokind,
    'returnsSet', proretset, 'language', lanname,
    'takesRow', exists (select from pg_type t where t.oid = proargtypes[0] and typtype in ('c', 'd', 'p')),
    'own', case when p.oid ${OWN} then json_build_object(
      'extension', ${extensionOf('pg_proc', 'p.oid')},
      'hasOwnPath', prosecdef or coalesce(proconfig::text ~* 'search_path|role|session_auth', false),
      'source', case when lanname in ('sql', 'plpgsql') then prosrc end,
      'parameters', coalesce(proargnames, '{}'),
      'types', coalesce(proallargtypes, proargtypes::oid[])::bigint[] || prorettype::bigint,
      'returns', case when proretset then 'set' when prorettype = 2279 then 'trigger'
        when prorettype = 3838 then 'event_trigger' end,
      'uses', ${usesOf(`concat(proargdefaults, case when prosrc = '' then to_json(p) ->> 'prosqlbody' end)`)},
      'support', (
        select array[aggtransfn, aggfinalfn, aggcombinefn, aggmtransfn, aggminvtransfn, aggmfinalfn]::oid[]::bigint[]
        from pg_aggregate where aggfnoid::oid = p.oid)
    ) end
    ) as object from pg_proc p join pg_namespace n on n.oid = pronamespace join pg_language l on l.oid = prolang
    where pronamespace not in ${TEMPORARY_SCHEMAS}`,
  operator: `
    'schema', nspname, 'name', oprname, 'routine', oprcode::oid::bigint,
    'takesBuiltIns', oprleft < ${FIRST_USER_OID} and oprright < ${FIRST_USER_OID}
    ) as object from pg_operator o join pg_namespace n on n.oid = oprnamespace where o.oid ${OWN} and oprcode::oid <> 0`,
  // Without the row types of tables, and arrays of those, which are as many as the tables.
  type: `
    'oid', t.oid::bigint, 'schema', nspname, 'name', typname,
    'parts', array[typbasetype, typelem]::bigint[]
      || array(select rngsubtype::bigint from pg_range where rngtypid = t.oid)
      || array(select atttypid::bigint from pg_attribute where attrelid = typrelid and attnum > 0),
    'checks', ${usesOf('conbin', 'pg_constraint', 'contypid = t.oid')} || ${usesOf('typdefaultbin')}
    ) as object from pg_type t join pg_namespace n on n.oid = typnamespace
    where typnamespace not in ${TEMPORARY_SCHEMAS} and not exists (
      select from pg_class c where c.oid = typrelid and relkind <> 'c'
    ) and not exists (select from pg_class c where reltype = typelem and typelem <> 0 and relkind <> 'c')`,
  cast: `
    'source', castsource::bigint, 'target', casttarget::bigint, 'routine', castfunc::bigint
    ) as object from pg_cast where castfunc ${OWN}`,
  role: `
    'oid', r.oid::bigint, 'name', rolname, 'isSuperuser', rolsuper,
    'inherits', array(select roleid::bigint from pg_auth_members where member = r.oid and pg_has_role(r.oid, roleid, 'USAGE'))
    ) as object from pg_roles r`,
  // Those that a temporary object can fire. A feed's changes no rows.
  eventTrigger: `
    'routine', evtfoid::bigint
    ) as object from pg_event_trigger where evtenabled <> 'D' and evtevent <> 'login' and not starts_with(evtname, 'tiercel_')
    and coalesce(evttags::text ~ 'TABLE|FUNCTION|VIEW|INDEX|SEQUENCE|SELECT', true)`,
}

/** One statement, so that it sees one state of the catalogue. */
export const CONTENTS = qualified(
  Object.entries(OBJECTS)
    .map(([kind, rest]) => `select '${kind}' as kind, json_build_object(${rest}`)
    .join('\nunion all '),
)
