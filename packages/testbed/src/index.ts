export type { Daemon } from './process/daemon.js'
export { reservePort } from './process/ports.js'
export { scratchFolder } from './process/scratch.js'
export { ServerUnavailableError } from './programs/install.js'
export type { Faults } from './relay/faults.js'
export type { Address, Direction } from './relay/link.js'
export {
  type Relay,
  type RelayControls,
  type RelayGroup,
  startRelay,
  startRelayGroup,
} from './relay/relay.js'
export {
  type RedisRelease,
  type RedisServer,
  type RedisServerOptions,
  redisReleases,
  startRedis,
} from './servers/redis.js'
