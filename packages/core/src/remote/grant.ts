import type { Position } from '@tiercel/invalidation'
import type { KeyId } from '../keys/key.js'
import type { Connection } from '../redis/connection.js'
import type { Hold } from './renewals.js'
import type { Footing, Lease } from './tier.js'

/** A lease that Redis has granted. */
export class Grant implements Lease, Hold {
  readonly id: KeyId
  readonly key: string
  readonly token: string
  readonly server: number
  epoch: number
  tick: number
  gaps: number
  readonly offset: number
  holdUntil = Number.POSITIVE_INFINITY
  recentlyWritten = false

  constructor(id: KeyId, key: string, token: string, footing: Footing, connection: Connection) {
    this.id = id
    this.key = key
    this.token = token
    this.server = footing.server
    this.epoch = footing.epoch
    this.tick = footing.tick
    this.gaps = footing.gaps
    this.offset = connection.offset
  }

  /** Notes that it was taken in a hold-off, which ends at this time of the server's. */
  holdOff(end: number): void {
    this.holdUntil = end - this.offset
    this.recentlyWritten = true
  }

  predate({ epoch, tick, gaps = this.gaps }: Position & { gaps?: number }): void {
    this.epoch = epoch
    this.tick = tick
    this.gaps = gaps
  }
}
