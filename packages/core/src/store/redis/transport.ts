import type { Transport } from '@tiercel/invalidation/internal'
import { subscribe } from '../../client/subscribe.js'
import { beatScript, tellScript } from './scripts/beat.js'
import { Errand } from './scripts/roll.js'
import type { Stamps } from './stamps.js'

/** Carries the bus through the home slot. */
export function redisTransport(stamps: Stamps, failed: (cause: Error) => void): Transport {
  const { home, instance } = stamps
  const { router, keyspace } = home
  const own = keyspace.channelOf(instance)
  return {
    subscribe: (listener, signal) =>
      subscribe(router, [keyspace.events, keyspace.notices, own], listener, signal),
    async beat(text) {
      try {
        const reply = await home.run<[string]>(
          beatScript,
          [],
          [instance, own, text, stamps.strongFor],
          Errand.beat,
        )
        stamps.observe(reply)
        stamps.modes.observe(reply.rest[0])
      } catch (cause) {
        failed(cause as Error)
        throw cause
      }
    },
    async tell(other, text) {
      // A notice may concern the very roll call that holds everything else up.
      if (other === undefined) await home.run(tellScript, [], [keyspace.notices, text], Errand.pass)
      else await home.run(tellScript, [], [keyspace.channelOf(other), text])
    },
  }
}
