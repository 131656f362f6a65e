type Primitive = string | number | bigint | boolean | symbol | null | undefined

/** Each read has its own copy of these, so they keep their ordinary types. */
type Copied = Date | RegExp | ArrayBuffer | ArrayBufferView

type Method = (...args: never[]) => unknown

/** The names of the methods of `T`. Plain data has none, since functions cannot be cached. */
type MethodOf<T> = {
  [P in keyof T]-?: unknown extends T[P] ? never : [Extract<T[P], Method>] extends [never] ? never : P
}[keyof T]

/**
 * `T`, read-only at every depth: what a cache hands out. An instance of a class with methods or private members
 * stays assignable to its class, so that a row with a `Decimal` can be used wherever the row's type is expected.
 */
export type Frozen<T> = unknown extends T
  ? T
  : T extends Primitive | Copied | Method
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
            ? [MethodOf<T>] extends [never]
              ? { readonly [P in keyof T]: Frozen<T[P]> }
              : Readonly<T>
            : T
