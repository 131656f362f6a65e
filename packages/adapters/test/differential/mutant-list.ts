import type { DriverName } from './databases.js'

/** A rule, the edit of the built code that removes it, and the scene that must notice. */
export interface Mutant {
  readonly driver: DriverName
  readonly file: string
  readonly scene: string
  readonly find: string
  readonly put: string
}

type Edit = [scene: string, find: string, put: string]

export function anySpacing(code: string): RegExp {
  return new RegExp(code.replace(/[$(-+.?[-^{-}]/g, '\\$&').replaceAll(' ', '\\s*'), 'g')
}

function within(file: string, edits: Record<string, Edit>): Record<string, Mutant> {
  const driver = file.startsWith('mysql') ? 'mysql2' : 'pg'
  return Object.fromEntries(
    Object.entries(edits).map(([rule, [scene, find, put]]) => [rule, { driver, file, scene, find, put }]),
  )
}

const [ONE, KEYS, MOVED] = ['one table', 'foreign keys', 'triggers that move']

export const MUTANTS: Record<string, Mutant> = {
  ...within('pg/analysis/read.js', {
    "the database's tag on every entry": ['migrations', '[databaseTag(database), ', '['],
    "each table's tag on every entry": [ONE, '...tagsOf(roots).map(({ whole }) => whole)', ''],
    'the pinned keys that were not found': [
      ONE,
      '[...named, tags.unknownKey]',
      '[...(returned ?? named), tags.unknownKey]',
    ],
    'the unknown key on a pinned read': [ONE, '[...named, tags.unknownKey]', 'named'],
    'identifying only a table that appears once': [
      ONE,
      'other === mention || other.relation !== table',
      'true',
    ],
    'identifying only in the outer FROM': [ONE, 'level === outer && level.isRowByRow', 'level.isRowByRow'],
    'identifying no nullable side': [ONE, '&& !isNullable', ''],
    'the returned keys': [ONE, '[...returned, ...eventTags', '[...eventTags'],
    'insert on an identified read': [ONE, "['insert', ...source.deciding]", '[...source.deciding]'],
    'the deciding columns': [ONE, "['insert', ...source.deciding]", "['insert']"],
    'ORDER BY aliases': [ONE, 'aliases.has(name)', 'false'],
    'ORDER BY ordinals': [ONE, 'ordinals.has(index + 1)', 'false'],
    'ORDER BY ordinals after a star': [ONE, 'ordinals.size > 0', 'false'],
    'delete under OFFSET': [ONE, 'if (skipsRows)', 'if (false)'],
    'insert on other reads': [
      ONE,
      "['insert', 'delete', ...source.mentioned]",
      "['delete', ...source.mentioned]",
    ],
    'delete on other reads': [
      ONE,
      "['insert', 'delete', ...source.mentioned]",
      "['insert', ...source.mentioned]",
    ],
    'the mentioned columns': [ONE, '...source.mentioned', ''],
    'all columns for a star': [ONE, 'hasStar ?', 'false ?'],
    'columns above 200 rows': [
      'many rows',
      'if (!showsKeys || rows.length > MOST_ROWS)',
      'rows = rows.slice(0, MOST_ROWS); if (!showsKeys)',
    ],
    'any write beneath a view': ['views', 'indirect = [ ...findings.underViews,', 'indirect = ['],
    'the narrowed value on a read': [KEYS, '[...values, undefined]', '[undefined]'],
    'the unknown narrowed value on a read': [KEYS, '[...values, undefined]', '[...values]'],
    'refusing a parameter such as "now"': ['clocks', 'refuse: refuseClock,', ''],
  }),
  ...within('pg/analysis/pins.js', {
    'pinning only under AND': [ONE, "node.BoolExpr.boolop === 'AND_EXPR'", 'true'],
    'pinning only by equality': [ONE, "partsOf(name).join('.') !== '='", 'false'],
    "pinning only by the table's own column": [KEYS, 'table !== (alias ?? relation.name)', 'false'],
  }),
  ...within('pg/analysis/references.js', {
    'all columns for a whole row': [ONE, '|| bare?.has(alias)', ''],
    'all columns for a qualified star': [ONE, "|| qualified?.has('')", ''],
  }),
  ...within('pg/analysis/query.js', {
    'the columns of USING': [KEYS, 'this.references.add([column])', ''],
    'all columns for NATURAL': [KEYS, 'if (isNatural) for', 'if (false) for'],

    'identifying nothing under a window': [ONE, 'level.isRowByRow = false', 'level.isRowByRow ||= false'],
    'refusing a literal such as "now"': ['clocks', "mayMeanNow(node.A_Const.sval?.sval ?? '')", 'false'],
  }),
  ...within('pg/analysis/canonical.js', {
    'canonical integers': [ONE, '/^(?:0|-?[1-9]\\d{0,18})$/', '/^/'],
    'canonical UUIDs': ['UUID', 'uuid: /^', 'uuid: /^|'],
    'canonical text': ['keys with many', '/(?<! )$/', '/^/'],
  }),
  ...within('pg/catalogue.js', {
    'deterministic collations': ['text keys', 'isExact ? FORMS[type]', 'true ? FORMS[type]'],
    'taking other types of key as unknown': ['keys with many', 'FORMS[type]', "FORMS[type] ?? 'text'"],
  }),
  ...within('pg/analysis/write.js', {
    "a write's keys": [ONE, '[tags.any, ...rows,', '[tags.any,'],
    "a write's plain events": [KEYS, '...events.map((event) => tags.event(event))', ''],
    "a write's tag for views": ['views', '[tags.any, ', '['],
    "a write's narrowed events": [KEYS, 'all.push(tags.narrowed(event, column, value))', ''],
    'the unknown value of a column that is being set': [
      KEYS,
      'sets.has(column) ? undefined : valuesOf(column)',
      'valuesOf(column)',
    ],
    'the unknown key of an insert': [ONE, '?? [tags.unknownKey]', '?? []'],
    'the whole table for a change of key': [
      ONE,
      "operations.includes('update') && table.key.some((column) => sets.has(column))",
      'false',
    ],
    'the whole table for unidentified rows': ['composite', 'keys === undefined && !onlyInserts', 'false'],
    'the root of a partition': ['partitions', 'if (!standsAlone(table))', 'if (false)'],
    'hiding the added RETURNING': [ONE, 'added: rewrite.columns.length', 'added: 0'],
  }),
  ...within('pg/analysis/modifications.js', {
    'the update in an upsert': [ONE, "conflict?.action !== 'ONCONFLICT_UPDATE'", 'true'],
    'identifying an upsert only by RETURNING': [
      ONE,
      'rows: [new Map()]',
      'rows: valuesOf(query, insert, table)',
    ],
    'the whole table for MERGE': [
      ONE,
      "wholeChange(mention.relation, ['insert', 'update', 'delete'])",
      "({ ...wholeChange(mention.relation, ['insert']), rows: [new Map()] })",
    ],
  }),
  ...within('pg/analysis/returning.js', {
    'the SELECT grant for RETURNING': ['roles', '|| !maySelect(table, names)', ''],
  }),
  ...within('pg/analysis/effects.js', {
    'generated columns': ['computed', 'if (column.isGenerated)', 'if (false)'],
    'the columns that a trigger sets': ['computed', "if (fired.includes('update'))", 'if (false)'],
    'the values that a trigger replaces': [MOVED, 'overrides.add(column)', ''],
    'cascades of a delete': ['cascades', "this.#cascade(foreignKey, foreignKey.onDelete, 'delete')", ''],
    'cascades of an update': ['cascades', "this.#cascade(foreignKey, foreignKey.onUpdate, 'update')", ''],
    'cascades of cascades': [
      'cascades',
      'this.#follow({ change: wholeChange(table, [operation], sets) })',
      'this.findings.changes.push(wholeChange(table, [operation], sets))',
    ],
    "a trigger's writes": ['triggers and rules', 'this.#call(trigger.routine);', ''],
    rules: ['triggers and rules', 'if (member.hasRules)', 'if (false)'],
    'writes to views': ['views', "if (member.kind === 'v')", 'if (false)'],
    "a function's writes": ['functions', 'of body.statements', 'of []'],
    'everything for a body that is not understood': ['functions', "if (volatility !== 'v') return", 'return'],
    "a default's writes": ['functions', 'if (change.usesDefaults)', 'if (false)'],
    'the list of repeatable functions': [
      'clocks',
      "behaviour === 'repeatable'",
      "own === null && volatility !== 'v'",
    ],
    'row-level security': ['row-level', 'if (table.hasRowSecurity)', 'if (false)'],
  }),
  ...within('pg/analysis/statements.js', {
    DDL: ['migrations', "findings.giveUp('it may change the schema')", ''],
    'COPY FROM': [ONE, "change(relation, 'insert')", ''],
    'TRUNCATE CASCADE': ['cascades', "behavior === 'DROP_CASCADE'", 'false'],
    'COMMIT PREPARED': [ONE, "step === 'TRANS_STMT_COMMIT_PREPARED'", 'false'],
  }),
  ...within('pg/analysis/plan.js', {
    'everything for unparsed SQL': [
      ONE,
      'opaquePlan(unparsedShape(sql), reason)',
      '({ ...opaquePlan(unparsedShape(sql), reason), write: undefined })',
    ],
  }),
  ...within('pg/session.js', {
    'the role in the key': ['roles', 'JSON.stringify(session)', 'JSON.stringify({ ...session, role: 0 })'],
    'the search path in the key': [
      'sessions',
      'JSON.stringify(session)',
      'JSON.stringify({ ...session, schemas: 0, settings: { ...session.settings, search_path: 0 } })',
    ],
    'the settings in the key': [
      'sessions',
      'JSON.stringify(session)',
      'JSON.stringify({ ...session, settings: 0 })',
    ],
    'temporary tables in the key': [
      'temporary',
      'JSON.stringify(session)',
      'JSON.stringify({ ...session, temporary: 0 })',
    ],
  }),
  ...within('sql/connection.js', {
    "sending a transaction's reads to the database": [
      ONE,
      "plan.read !== undefined && link.status === 'idle'",
      'plan.read !== undefined',
    ],
    'invalidating at the commit': [ONE, 'work.changes.commit(', '((send) => send())('],
    'keeping a refresh out of a transaction': ['refreshes', 'hasTurn ?', 'true ?'],
  }),
  ...within('sql/catalogues.js', {
    "noticing another process's migration": ['foreign migrations', 'VERSION_MS = 2000', 'VERSION_MS = 2e6'],
  }),
  ...within('mysql/dialect.js', {
    "MySQL: a read's tables": ['plain', 'tags: () => tags, refuse', 'tags: () => [], refuse'],
    'MySQL: the tables beneath a view': [
      'readable views',
      '...Array.from(sources.relations, ({ name }) => name)',
      '',
    ],
    'MySQL: temporary tables': ['temporary', 'if (hidden !== undefined)', 'if (false)'],
    'MySQL: everything for what is not understood': [
      'routines',
      'parts.find((part) => part.unknown)?.unknown ??',
      '',
    ],
  }),
  ...within('mysql/tokens.js', {
    'MySQL: executable comments': ['plain', 'since <= version && !isForMysql', 'false'],
  }),
  ...within('mysql/writes.js', {
    'MySQL: every table that a write names': [
      'cascades',
      'this.#writeNamed(names, events)',
      'this.#writeNamed(tables.slice(0, 1).map(({ name }) => name), events)',
    ],
    'MySQL: cascades': ['cascades', 'cascade.event === event', 'false'],
    'MySQL: triggers': ['readable triggers', 'trigger.event.includes(event)', 'false'],
    'MySQL: writes to views': ['readable views', 'this.#writeView(relation, event)', 'undefined'],
    "MySQL: a function's writes": [
      'routines',
      'for (const routine of routines)',
      'for (const routine of [])',
    ],
    'MySQL: the grant to see triggers': [
      'hidden triggers',
      '!showsTriggers(this.session.grants, schema) || !showsTriggers(this.catalogue.grants, schema)',
      'false',
    ],
    'MySQL: tables without transactions': ['MyISAM', 'this.isLasting ||= !isTransactional(relation)', ''],
  }),
  ...within('mysql/reads.js', {
    'MySQL: the grant to see views': [
      'hidden views',
      "if (view?.text === '') return hiddenView(relation)",
      "if (view?.text === '') return",
    ],
    'MySQL: the list of repeatable functions': ['clocks', '|| !isPure(key)', ''],
    'MySQL: variables': ['variables', 'if (hasVariable)', 'if (false)'],
  }),
  ...within('mysql/statements.js', {
    'MySQL: DDL': ['partitions', "unknown: 'it changes the catalogue',", ''],
  }),
  ...within('mysql/session.js', {
    'MySQL: the settings in the key': [
      'variables',
      '[database, settings.all, temporary]',
      '[database, temporary]',
    ],
  }),
}
