import { tracingChannel } from 'node:diagnostics_channel'
import type { LoadTrace, RedisTrace } from 'tiercel'

interface Traces {
  readonly load: LoadTrace
  readonly redis: RedisTrace
}

type Ended = (error: unknown) => void

/** Calls `begin` as each load or Redis request of a namespace starts, and what that returns as it ends. */
export function observe<Kind extends keyof Traces>(
  kind: Kind,
  namespace: string,
  begin: (trace: Traces[Kind]) => Ended | undefined,
): () => void {
  const channel = tracingChannel<unknown, Traces[Kind] & { error?: unknown }>(`tiercel:${kind}`)
  const running = new WeakMap<object, Ended | undefined>()
  const handlers = {
    start: (trace: Traces[Kind]) => void (trace.namespace === namespace && running.set(trace, begin(trace))),
    asyncEnd: (trace: Traces[Kind] & { error?: unknown }) => running.get(trace)?.(trace.error),
    end() {},
    asyncStart() {},
    error() {},
  }
  channel.subscribe(handlers)
  return () => channel.unsubscribe(handlers)
}
