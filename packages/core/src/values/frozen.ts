type Primitive = string | number | bigint | boolean | symbol | null | undefined

/** Each read has its own copy of these, so they keep their ordinary types. */
type Copied = Date | RegExp | ArrayBuffer | ArrayBufferView

/**
 * `T`, read-only at every depth: what a cache hands out. A class with private members keeps its own type,
 * since a mapped copy could not be passed to anything that expects the class.
 */
export type Frozen<T> = unknown extends T
  ? T
  : T extends Primitive | Copied | ((...args: never[]) => unknown)
    ? T
    : T extends ReadonlyMap<infer K, infer V>
      ? ReadonlyMap<Frozen<K>, Frozen<V>>
      : T extends ReadonlySet<infer Member>
        ? ReadonlySet<Frozen<Member>>
        : T extends readonly (infer Item)[]
          ? Item[] extends T
            ? readonly Frozen<Item>[]
            : { readonly [I in keyof T]: Frozen<T[I]> }
          : { [P in keyof T]: T[P] } extends T
            ? { readonly [P in keyof T]: Frozen<T[P]> }
            : T

function refuseChange(): never {
  throw new TypeError(
    "a cached Map or Set is read-only; change a copy of it, or give the cache values: 'copied'",
  )
}

// Own and not enumerable, so that the collection stays deep-equal to an ordinary one.
const blocked: PropertyDescriptor = { value: refuseChange }

/** `Object.freeze` for a Map or Set, whose contents it would leave open. */
export function freezeCollection<C extends Map<unknown, unknown> | Set<unknown>>(collection: C): C {
  Object.defineProperty(collection, collection instanceof Map ? 'set' : 'add', blocked)
  Object.defineProperty(collection, 'delete', blocked)
  Object.defineProperty(collection, 'clear', blocked)
  return Object.freeze(collection)
}
