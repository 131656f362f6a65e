import { STRONG_SHARE } from '../store/settings.js'

/** The rule that bounds staleness: what is held in memory may be used only while the bus is known to work. */
export class Trust {
  /** Until when everything is trusted, on the strength of the latest heartbeat. */
  until = Number.NEGATIVE_INFINITY
  /** When that was sent. */
  heardAt = Number.NEGATIVE_INFINITY

  constructor(
    private readonly maxStaleness: number,
    private readonly isStrong: boolean,
  ) {}

  heard(sentAt: number): void {
    this.heardAt = sentAt
    this.until = sentAt + this.maxStaleness * (this.isStrong ? STRONG_SHARE : 1)
  }

  /** Whether what was read from Redis or the source at `startedAt` may be used. */
  covers(startedAt: number, now: number): boolean {
    return now < this.until || (!this.isStrong && now - startedAt < this.maxStaleness)
  }
}
