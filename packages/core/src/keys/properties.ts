import { inspect } from 'node:util'

/* What keys and values agree on about an object's properties. */

/** Fastify makes `query` and `params` from an empty prototype, which is faster than from none. */
export function inheritsNothing(prototype: object | null): boolean {
  return prototype === null || (!Object.getPrototypeOf(prototype) && Reflect.ownKeys(prototype).length === 0)
}

/** Also true of a plain object from another realm, as in a test runner's sandbox. */
export function isPlain(object: object): boolean {
  const prototype = Object.getPrototypeOf(object)
  if (prototype === Object.prototype || inheritsNothing(prototype)) return true
  return Object.getPrototypeOf(prototype) === null && Object.hasOwn(prototype, 'isPrototypeOf')
}

/** Prisma gives a row with computed fields its own way to print, which holds no data. */
export function holdsData(name: string | symbol): boolean {
  return name !== inspect.custom
}

/** The first own property of `object` that is not among `fields`, its enumerable names. */
export function hiddenProperty(object: object, fields: readonly string[]): string | symbol | undefined {
  const names = Object.getOwnPropertyNames(object)
  if (names.length > fields.length) return names.find((name) => !fields.includes(name))
  const symbols = Object.getOwnPropertySymbols(object)
  return symbols.length === 0 ? undefined : symbols.find(holdsData)
}

/** One step of a path in an error. A name that does not look like a field's may be a token, and is not shown. */
export function formatStep(step: PropertyKey): string {
  if (typeof step !== 'string') return `[${String(step)}]`
  return /^[A-Za-z_$]{1,31}\d?$/.test(step) ? `.${step}` : '[…]'
}
