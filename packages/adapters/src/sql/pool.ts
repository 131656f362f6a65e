import type { Connection } from './connection.js'
import type { Session } from './dialect.js'

type Member<S extends Session> = Pick<
  Connection<S, never, never, never>,
  'session' | 'isPredictable' | 'isQuiet'
>

/** A pool's connections. A read may be answered without one while it makes no difference which it would get. */
export class PoolConnections<S extends Session, K> {
  readonly #members = new Map<K, { connection: Member<S>; isLent: boolean }>()

  set(key: K, connection: Member<S>, isLent: boolean): void {
    this.#members.set(key, { connection, isLent })
  }

  delete(key: K): void {
    this.#members.delete(key)
  }

  /** The session of them all, with one that has it. What a borrower is in the middle of is its own affair. */
  get agreed(): { readonly session: S; readonly key: K } | undefined {
    let agreed: { session: S; key: K } | undefined
    for (const [key, { connection, isLent }] of this.#members) {
      const { session, isPredictable, isQuiet } = connection
      if (!isLent && !(isPredictable && isQuiet)) return undefined
      if (session === undefined || !isPredictable) continue
      if (agreed !== undefined && agreed.session.key !== session.key) return undefined
      agreed ??= { session, key }
    }
    return agreed
  }
}

const READ_OPENING = /^(?:[\s(]|--[^\n]*\n|\/\*(?:[^*]|\*(?!\/))*\*\/)*(?:select|with|table)\b/i
const LONGEST_OPENING = 1000

/** Whether a pool should look for the result itself. Other statements go straight to a connection, which may still cache them. */
export function mayBeRead(sql: string): boolean {
  return READ_OPENING.test(sql.slice(0, LONGEST_OPENING))
}
