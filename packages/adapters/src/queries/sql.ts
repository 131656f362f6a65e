const PART = '(?:"(?:[^"]|"")+"|`[^`]+`|[\\w$]+)'
const NAME = `(?:${PART}\\.)?(${PART})`
const READ = new RegExp(`\\b(?:from|join)\\s+(?:only\\s+)?${NAME}`, 'gi')
/** Quoted names and text, and locking clauses, may hold these words without writing. */
const NOT_STATEMENTS = /"(?:[^"]|"")*"|`[^`]*`|'(?:[^']|'')*'|\bfor\s+(?:no\s+key\s+)?update\b/gi
const WRITES =
  /\b(?:insert|update|delete|merge|truncate|alter|drop|call|copy|refresh|replace(?!\s*\())\b|^\s*do\b/i

/** A table's name without its schema, quotes or case. To confuse two tables only invalidates more. */
export function bareName(name: string): string {
  return name
    .replace(/^["`]|["`]$/g, '')
    .replaceAll('""', '"')
    .toLowerCase()
    .split('.')
    .at(-1) as string
}

/** Every table after a FROM or a JOIN, in subqueries too. */
export function tablesRead(sql: string): string[] {
  return Array.from(sql.matchAll(READ), (match) => bareName(match[1] as string))
}

export function mayWrite(sql: string): boolean {
  return WRITES.test(sql.replace(NOT_STATEMENTS, ''))
}
