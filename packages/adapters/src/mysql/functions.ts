function words(list: string): ReadonlySet<string> {
  return new Set(list.trim().split(/\s+/))
}

/** Keywords and types that a parenthesis may follow. */
const KEYWORDS = words(`
  against all and any as between binary bit by case char character columns datetime dec decimal default distinct
  distinctrow div double else elseif enum escape except exists float for from group having high_priority in index int
  integer intersect interval is join key lateral like limit match mediumint nchar not numeric nvarchar of offset on or
  over partition real regexp return returning rlike rollup row select set smallint some sql_big_result sql_buffer_result
  sql_cache sql_calc_found_rows sql_no_cache sql_small_result straight_join then tinyint bigint union unique until using
  value values varbinary varchar when where while xor do both leading trailing primary check`)

/** Functions whose result depends only on their arguments and on the settings in a session's key. */
const PURE = words(`
  abs acos adddate addtime any_value ascii asin atan atan2 avg bin bin_to_uuid bit_and bit_count bit_length bit_or
  bit_xor cast ceil ceiling char_length character_length charset chr coalesce coercibility collation compress concat
  concat_ws conv convert convert_tz cos cot count crc32 cume_dist database date date_add date_format date_sub datediff
  day dayname dayofmonth dayofweek dayofyear degrees dense_rank elt exp export_set extract extractvalue field
  find_in_set first_value floor format from_base64 from_days from_unixtime get_format greatest group_concat grouping hex
  hour if ifnull inet6_aton inet6_ntoa inet_aton inet_ntoa insert instr is_ipv4 is_ipv4_compat is_ipv4_mapped is_ipv6
  is_uuid isnull lag last_day last_value lcase lead least left length ln locate log log10 log2 lower lpad ltrim make_set
  makedate maketime max md5 median microsecond mid min minute mod month monthname natural_sort_key nth_value ntile nullif
  nvl nvl2 oct octet_length ord percent_rank percentile_cont percentile_disc period_add period_diff pi position pow
  power quarter quote radians rank regexp_instr regexp_like regexp_replace regexp_substr repeat replace reverse right
  round row_number rpad rtrim schema sec_to_time second sha sha1 sha2 sign sin soundex space sqrt std stddev stddev_pop
  stddev_samp str_to_date strcmp subdate substr substring substring_index subtime sum tan time time_format time_to_sec
  timediff timestamp timestampadd timestampdiff to_base64 to_char to_days to_seconds trim truncate ucase uncompress
  uncompressed_length unhex unix_timestamp updatexml upper uuid_to_bin var_pop var_samp variance week weekday weekofyear
  weight_string year yearweek
  json_array json_array_append json_array_insert json_arrayagg json_compact json_contains json_contains_path json_depth
  json_detailed json_equals json_exists json_extract json_insert json_keys json_length json_merge json_merge_patch
  json_merge_preserve json_object json_objectagg json_overlaps json_pretty json_query json_quote json_remove json_replace
  json_schema_valid json_search json_set json_table json_type json_unquote json_valid json_value
  point linestring polygon multipoint multilinestring multipolygon geometrycollection astext aswkt geomfromtext
  mbrcontains mbrintersects mbrwithin multipointfromtext st_area st_asbinary st_asgeojson st_astext st_aswkb st_aswkt
  st_buffer st_centroid st_contains st_crosses st_disjoint st_distance st_distance_sphere st_envelope st_equals
  st_geomcollfromtext st_geometrytype st_geomfromgeojson st_geomfromtext st_geomfromwkb st_intersection st_intersects
  st_isvalid st_latitude st_length st_linefromtext st_longitude st_mlinefromtext st_mpolyfromtext st_multipointfromtext
  st_overlaps st_pointfromtext st_polygonfromtext st_srid st_touches st_transform st_union st_within st_x st_y`)

/** These need no parentheses. */
const BARE = words(`
  current_date current_role current_time current_timestamp current_user localtime localtimestamp sysdate utc_date
  utc_time utc_timestamp`)

/** The server's other functions. None changes a table, but their results are not cached. */
const VOLATILE = words(`
  aes_decrypt aes_encrypt benchmark connection_id curdate curtime encrypt found_rows get_lock gtid_subset gtid_subtract
  is_free_lock is_used_lock last_insert_id lastval load_file master_gtid_wait master_pos_wait name_const nextval now
  password rand random_bytes release_all_locks release_lock row_count session_user setval sleep source_pos_wait sys_guid
  system_user user uuid uuid_short uuid_v4 uuid_v7 version wait_for_executed_gtid_set
  add_months crc32c decode des_decrypt des_encrypt distance encode format_bytes format_pico_time icu_version kdf lengthb
  mysql_query_attribute_string ps_current_thread_id ps_thread_id rownum sformat statement_digest statement_digest_text
  string_to_vector validate_password_strength vector_dim vector_to_string`)
const FAMILIES = /^(?:st_|mbr|json_|column_|vec_)/

export function isPure(name: string): boolean {
  return PURE.has(name) || KEYWORDS.has(name)
}

export function isBuiltIn(name: string): boolean {
  return isPure(name) || VOLATILE.has(name) || BARE.has(name) || FAMILIES.test(name)
}

export function isBareFunction(word: string): boolean {
  return BARE.has(word)
}
