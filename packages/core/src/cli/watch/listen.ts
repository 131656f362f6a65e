import { Bus, type Invalidation as Message } from '@tiercel/invalidation/internal'
import { subscribe } from '../../client/subscribe.js'
import { realClock } from '../../runtime/clock.js'
import { ignore } from '../../runtime/reporter.js'
import type { RedisAccess } from '../../store/redis/access.js'
import { tellScript } from '../../store/redis/scripts/beat.js'
import { newToken } from '../../store/token.js'

export interface Listener {
  receive(message: Message): void
  /** The subscription is proved to work, for the first time or after it was lost. */
  listening(): void
  lost(cause: Error): void
  missed(): void
}

const PATIENCE = 2000

/**
 * Hears the fleet's invalidations until `close`. It is a bus like an instance's, so heartbeats show a dead subscription
 * and serials a missed message. No writer waits for it, and it hears no questions.
 */
export function listen(
  { router, keyspace, stamps, activity }: RedisAccess,
  listener: Listener,
): Pick<Bus, 'close'> {
  const instance = newToken()
  const own = keyspace.channelOf(instance)
  let state: 'starting' | 'listening' | 'lost' = 'starting'
  let serials = 0
  const lose = (cause: Error): void => {
    if (state !== 'lost') listener.lost(cause)
    state = 'lost'
  }
  const bus = new Bus({
    instance,
    transport: {
      subscribe: (subscriber, signal) => subscribe(router, [keyspace.events, own], subscriber, signal),
      async beat(text) {
        // An instance looks for failovers only while it is in use.
        activity.note()
        await stamps.home.run(tellScript, [], [own, text])
      },
      tell: async () => {},
    },
    clock: realClock,
    patience: () => PATIENCE + 2 * router.roundTrip,
    isNeeded: () => true,
    receive(message) {
      listener.receive(message)
      return false
    },
    numbered(serial) {
      if (serial !== undefined) serials++
    },
    gap(cause) {
      // The first serial follows nothing, which the bus takes for a gap.
      if (serials > 1 || cause !== undefined) listener.missed()
    },
    heard() {
      if (state !== 'listening') listener.listening()
      state = 'listening'
    },
    failed: lose,
    ...{ noticed: ignore, asked: ignore, waited: ignore, wentBack: ignore, resumed: ignore },
  })
  bus.start()
  return bus
}
