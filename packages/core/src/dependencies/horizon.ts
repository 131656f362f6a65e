/** How far a running load may be joined, by all that it has read or is waiting for. It only ever shrinks. */
export class Horizon {
  /** Of the oldest value. */
  startedAt = Number.POSITIVE_INFINITY
  /** The first end of any. */
  endsAt = Number.POSITIVE_INFINITY
  /** Those of the loaders that wait for this load. */
  readonly #outers = new Set<Horizon>()

  /** Makes `outer` shrink with this one. */
  limits(outer: Horizon): void {
    this.#outers.add(outer)
    outer.shrink(this.startedAt, this.endsAt)
  }

  shrink(startedAt: number, endsAt: number): void {
    const left: Horizon[] = [this]
    for (let each = left.pop(); each !== undefined; each = left.pop()) {
      if (startedAt >= each.startedAt && endsAt >= each.endsAt) continue
      each.startedAt = Math.min(each.startedAt, startedAt)
      each.endsAt = Math.min(each.endsAt, endsAt)
      for (const outer of each.#outers) left.push(outer)
    }
  }

  /** Nobody may join from now on. */
  close(): void {
    this.shrink(Number.POSITIVE_INFINITY, Number.NEGATIVE_INFINITY)
  }

  /** Those who waited have had their answer. */
  release(): void {
    this.#outers.clear()
  }
}
