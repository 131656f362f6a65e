import type { EventEmitter } from 'node:events'
import type { Bus } from '@tiercel/invalidation/internal'
import type { Router } from '../../client/router.js'
import type { Gate } from '../../runtime/gate.js'
import type { Reporter } from '../../runtime/reporter.js'
import type { Activity } from './activity.js'
import type { Keyspace } from './keyspace.js'
import type { Renewals } from './renewals.js'
import type { Rolls } from './roll/rolls.js'
import type { Stamps } from './stamps.js'
import type { Waits } from './waits.js'

/** What all of an instance's caches reach Redis through. */
export interface RedisAccess {
  /** What its claim tokens start with. */
  readonly secret: string
  readonly router: Router
  readonly keyspace: Keyspace
  readonly stamps: Stamps
  readonly rolls: Rolls
  readonly activity: Activity
  /** Emits the notices about pending writes, and `gap` when one may have gone unheard, or a server may have changed. */
  readonly notices: EventEmitter<{ pending: [name: string]; flush: [name: string]; gap: [] }>
  readonly bus: Bus
  readonly renewals: Renewals
  readonly waits: Waits
  readonly reporter: Reporter
  /** Holds the first requests until the bus is up, since what they brought before that would be dropped. */
  readonly starting: Gate
  /** Holds the first writes for as long as a far Redis may take to connect. They have nothing to fall back on. */
  readonly connecting: Gate
}
