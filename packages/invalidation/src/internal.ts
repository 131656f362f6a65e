/** What the `tiercel` package is built on. It is no public API, and changes without notice. */
export type { Acknowledgements } from './bus/acknowledgements.js'
export { Bus, type Subscription, type SubscriptionListener, type Transport } from './bus/bus.js'
export {
  type Dispatch,
  decodeMessage,
  encodeMessage,
  type Invalidation,
  type Notice,
  type Position,
  type Question,
  readSerial,
  type Serial,
  type Wait,
} from './bus/message.js'
export { type FeedRedis, REDIS } from './feed/host.js'
export { brand } from './runtime/brand.js'
export {
  callback,
  check,
  checkOptions,
  describe as describeValue,
  objectWith,
  oneOf,
  type Rule,
  rule,
  show,
} from './runtime/options.js'
export { nextTick, withRealTicks } from './runtime/real.js'
export { Redial } from './runtime/redial.js'
export { after, backoff, type Cancel, every, LONGEST_DELAY, outside, pause, soon } from './runtime/timers.js'
