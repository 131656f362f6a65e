import type { Ask } from './result.js'

/** A line of SHOW GRANTS on whole databases. */
export interface Grant {
  readonly isRevoked: boolean
  /** As for LIKE. `null` stands for all databases. */
  readonly pattern: string | null
  readonly grantee: string
  readonly privileges: string
  readonly hasTrigger: boolean
}

const LINE = /^(GRANT|REVOKE) ([A-Z_, ]+) ON (\*|`(?:[^`]|``)+`|"(?:[^"]|"")+"|[^.]+)\.\* (?:TO|FROM) (\S+)/

/** The same whichever way the session quotes names. */
export async function readGrants(ask: Ask): Promise<Grant[]> {
  return (await ask('show grants')).flatMap(([line]) => {
    const [, verb, privileges = '', on = '', grantee = ''] = LINE.exec(line ?? '') ?? []
    if (verb === undefined) return []
    const quote = /^[`"]/.exec(on)?.[0]
    const name = quote === undefined ? on : on.slice(1, -1).replaceAll(quote + quote, quote)
    return {
      ...{ isRevoked: verb === 'REVOKE', pattern: on === '*' ? null : name },
      grantee: grantee.replace(/[`"']/g, ''),
      privileges,
      hasTrigger: /\b(?:TRIGGER|ALL PRIVILEGES)\b/.test(privileges),
    }
  })
}

/** All of the user's grants, without what depends on the session's quoting and character set. */
export async function readAllGrants(ask: Ask): Promise<string> {
  return (await ask('show grants')).join().replace(/[^ -~]|[?`"']/g, '')
}

/** Without this, the server leaves a database's triggers out of its catalogue, and gives no error. */
export function showsTriggers(grants: readonly Grant[], schema: string): boolean {
  const own = grants.filter(({ pattern }) => pattern !== null && isLike(schema, pattern))
  if (own.some(({ isRevoked, hasTrigger }) => isRevoked && hasTrigger)) return false
  if (grants.some(({ pattern, hasTrigger }) => pattern === null && hasTrigger)) return true
  // Of a grantee's patterns that match, the server applies only one.
  return own.some(({ grantee }) => own.every((other) => other.grantee !== grantee || other.hasTrigger))
}

function isLike(name: string, pattern: string): boolean {
  const source = pattern.replace(/\\?[\s\S]/g, (part) => {
    if (part === '%' || part === '_') return part === '%' ? '.*' : '.'
    return part.slice(-1).replace(/[^\w\u0080-\uffff]/, '\\$&')
  })
  return new RegExp(`^${source}$`, 's').test(name)
}
