export type Log = (fields: object, message: string) => void

/** The part of pino's interface that Tiercel uses. `console` fits too. */
export interface Logger {
  info: Log
  warn: Log
  error: Log
}

/** An entry that differed from the source. It carries no value, so it is safe to log. */
export interface StaleEvent {
  readonly cache: string
  /** As the loader takes it; its hash under `hashKeys`. */
  readonly key: unknown
  readonly scope?: string | undefined
  readonly tier: 'local' | 'redis'
  readonly foundBy: 'audit' | 'verify' | 'shadow'
  readonly repaired: boolean
}

export interface Events {
  /** Something failed that no caller is waiting for, or that Tiercel worked round. */
  error: (error: Error) => void
  /** The instance has lost Redis, or part of it. Reads go on. */
  degraded: (event: { readonly cause: Error }) => void
  recovered: (event: { readonly downMs: number }) => void
  stale: (event: StaleEvent) => void
}

/** The context of the `tiercel:load` tracing channel: one call of a loader. It never holds a key. */
export interface LoadTrace {
  readonly namespace: string
  readonly cache: string
  readonly keys: number
}

/** The context of the `tiercel:redis` tracing channel: one request, which may serve many callers. */
export interface RedisTrace {
  readonly namespace: string
  /** A Redis command, or the name of one of Tiercel's scripts. */
  readonly operation: string
  readonly address: string
}
