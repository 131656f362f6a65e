/**
 * A value, or a part of one, that each read gets a copy of. It holds what the copy is made from, which no
 * caller ever sees. Parts that can be shared sit in it ready-made, so a read copies only the way to the others.
 */
export class PerRead {
  readonly #make: (parts: never) => unknown
  readonly #parts: unknown

  private constructor(make: (parts: never) => unknown, parts: unknown) {
    this.#make = make
    this.#parts = parts
  }

  static of<Parts>(make: (parts: Parts) => unknown, parts: Parts): PerRead {
    return new PerRead(make, parts)
  }

  /** Makes a copy for one caller. */
  take(): unknown {
    return this.#make(this.#parts as never)
  }
}

/** What one caller is handed of a decoded value. */
export function taken(part: unknown): unknown {
  return typeof part === 'object' && part instanceof PerRead ? part.take() : part
}
