import { tracingChannel } from 'node:diagnostics_channel'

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

export const loadChannel = tracingChannel<unknown, LoadTrace>('tiercel:load')
export const redisChannel = tracingChannel<unknown, RedisTrace>('tiercel:redis')
