/** Counts the work that is under way on each of some things. */
export class InProgress<T> {
  readonly #counts = new Map<T, number>()

  get isEmpty(): boolean {
    return this.#counts.size === 0
  }

  has(item: T): boolean {
    return this.#counts.size > 0 && this.#counts.has(item)
  }

  /** Counts it until the returned function is called. */
  begin(item: T): () => void {
    this.#counts.set(item, (this.#counts.get(item) ?? 0) + 1)
    return () => {
      const left = (this.#counts.get(item) ?? 0) - 1
      if (left === 0) this.#counts.delete(item)
      else this.#counts.set(item, left)
    }
  }
}
