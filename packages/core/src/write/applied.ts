import type { Position } from '@tiercel/invalidation/internal'
import { type Fleet, UNHEARD } from '../store/store.js'

/** The invalidations that were sent while the bus was at one position. */
export interface Hold {
  readonly position: Position
  count: number
}

/**
 * How far every invalidation has reached this instance's local tiers. Another instance's does so when it is heard. Our
 * own does when it is confirmed, which may be after its echo, so the position is held back while one is on its way.
 */
export class Applied {
  readonly #holds: Hold[] = []

  constructor(private readonly fleet: Pick<Fleet, 'heard'>) {}

  get position(): Position {
    const { heard } = this.fleet
    const held = this.#holds[0]?.position ?? heard
    if (held.epoch !== heard.epoch) return UNHEARD
    return held.tick < heard.tick ? held : heard
  }

  hold(): Hold {
    const { heard } = this.fleet
    const last = this.#holds.at(-1)
    const hold = last?.position === heard ? last : { position: heard, count: 0 }
    if (hold !== last) this.#holds.push(hold)
    hold.count++
    return hold
  }

  release(hold: Hold): void {
    hold.count--
    while (this.#holds[0]?.count === 0) this.#holds.shift()
  }
}
