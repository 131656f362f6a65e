import { EventEmitter, once } from 'node:events'
import { Bandwidth } from './bandwidth.js'
import type { Conditions, Direction, Link, Role } from './link.js'
import { matches, type Pattern } from './pipe.js'

/** What can be done to a set of connections, present and future. A direction left out means both. */
export interface Faults {
  /** Keeps traffic back until `release()`. With `from`, on each connection from the first chunk that matches. */
  hold(direction?: Direction, options?: { from?: Pattern }): void
  /** Resolves once something is being held; with a pattern, something that matches it. */
  held(pattern?: Pattern): Promise<void>
  /** Stops holding and delivers what was held, even if its sender has gone meanwhile. */
  release(direction?: Direction): void
  delay(ms: number, direction?: Direction): void
  /** Limits the speed that the connections share. What waits is buffered without limit, as by a proxy. */
  throttle(megabitsPerSecond: number, direction?: Direction): void
  /** Closes the connections, losing what was held. New ones are accepted. */
  reset(): void
  /** Closes the clients' side alone, so that what is held can still reach the server. */
  closeClients(): void
  /** Like `reset()`, but new connections are closed too until `restore()`. */
  cut(): void
  /** Swallows traffic and closes nothing. A connection that lost bytes stays silent for ever. */
  silence(): void
  /** Ends every fault. */
  restore(): void
}

function openConditions(): Conditions {
  return { state: 'open', requests: { delayMs: 0 }, replies: { delayMs: 0 } }
}

/** The connections of one client, to one server or several, and the faults that they are under. */
export class Network extends EventEmitter<{ traffic: [] }> {
  readonly links = new Set<Link>()
  readonly conditions: Record<Role, Conditions> = { commands: openConditions(), subscriber: openConditions() }
}

export function faultsOf(network: Network, roles: Role[]): Faults {
  const conditions = roles.map((role) => network.conditions[role])
  const links = (): Link[] => [...network.links].filter((link) => roles.includes(link.role))
  const ways = (direction?: Direction): Direction[] => (direction ? [direction] : ['requests', 'replies'])

  const faults: Faults = {
    hold(direction, options = {}) {
      for (const way of ways(direction)) for (const each of conditions) each[way].hold = options
    },
    async held(pattern) {
      const texts = (): string[] => links().flatMap((link) => ways().map((way) => link.pipes[way].heldText()))
      while (!texts().some((text) => text !== '' && matches(pattern, text))) await once(network, 'traffic')
    },
    release(direction) {
      for (const way of ways(direction)) {
        for (const each of conditions) each[way].hold = undefined
        for (const link of links()) link.pipes[way].release()
      }
    },
    delay(ms, direction) {
      for (const way of ways(direction)) for (const each of conditions) each[way].delayMs = ms
    },
    throttle(megabitsPerSecond, direction) {
      for (const way of ways(direction)) {
        const bandwidth = new Bandwidth(megabitsPerSecond)
        for (const each of conditions) each[way].bandwidth = bandwidth
      }
    },
    reset() {
      for (const link of links()) link.destroy()
    },
    closeClients() {
      for (const link of links()) link.client.destroy()
    },
    cut() {
      for (const each of conditions) each.state = 'cut'
      faults.reset()
    },
    silence() {
      for (const each of conditions) each.state = 'silent'
    },
    restore() {
      for (const each of conditions) Object.assign(each, openConditions())
      faults.release()
    },
  }
  return faults
}
