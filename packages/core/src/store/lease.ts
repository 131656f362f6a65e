import type { KeyId } from '../keys/key.js'

/** A lease that is not renewed ends after this long, so a dead holder is soon replaced. */
export const LEASE_MS = 2000

/** Where things stood before a load began. */
export interface Stamp {
  /** The name of the roll on the primary that gave the lease. */
  readonly server: number
  readonly epoch: number
  readonly tick: number
  /** How many times this instance had lost track of the fleet. It is not stored. */
  readonly gaps: number
}

/** The right to fill one key. */
export class Lease {
  /** On our clock, the end of the hold-off in which it was claimed. The fill may find that of a tag. */
  holdUntil = Number.POSITIVE_INFINITY
  recentlyWritten = false
  /** Set if the change that took it has stored its value too. */
  isFilled = false

  constructor(
    readonly id: KeyId,
    /** The record's key in Redis. */
    readonly key: string,
    readonly token: string,
    /** It is set back for a value that dates from an earlier moment. */
    public stamp: Stamp,
    /** The server's time less ours. */
    readonly offset: number,
    /** On our clock, when it was claimed for a load. No hold-off concerns a value that its writer brings. */
    readonly claimedAt?: number,
  ) {}

  /** Notes a hold-off that ends at this time on our clock, if the lease was claimed before that. */
  holdOff(end: number): void {
    if (this.claimedAt === undefined || end <= this.claimedAt) return
    this.holdUntil = Math.min(this.holdUntil, end)
    this.recentlyWritten = true
  }
}
