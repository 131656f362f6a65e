/*
 * A payload's first byte says what it is.
 *
 * The default codec's payload is the MessagePack array [table, tree]. In the tree, ASCII strings, numbers,
 * booleans, null and undefined are themselves, and everything else is an array that starts with a tag:
 * a negative one from `Tag`, or the index in the table of a plain object's structure (its property names).
 * msgpackr so meets only values that it writes exactly, and needs none of its process-wide extensions.
 */

export const Payload = {
  /** A user's codec wrote what follows. */
  custom: 0x01,
  /** What follows is another payload, deflated. */
  compressed: 0x02,
  /** MessagePack's own header for an array of two. */
  packed: 0x92,
} as const

export const Tag = {
  /** items */
  array: -1,
  /** name, value, name, value…: a plain object that is used as a dictionary */
  dictionary: -2,
  /** the same, with no prototype */
  bareDictionary: -3,
  /** key, value, key, value… */
  map: -4,
  /** members */
  set: -5,
  /** milliseconds */
  date: -6,
  /** a number, or decimal digits */
  bigint: -7,
  negativeZero: -8,
  /** a string that is not ASCII */
  unicode: -9,
  /** UTF-16 bytes of a string with a lone surrogate */
  utf16: -10,
  /** source, flags, lastIndex */
  regExp: -11,
  /** the name of the type, bytes */
  binary: -12,
  /** the name of the class, whether it is its own `constructor` property, its fields as an object */
  instance: -13,
  /** the name of the class, what its `encode` returned */
  converted: -14,
  /** an array, then name, value, name, value…: its properties that are not enumerable */
  annotatedArray: -15,
} as const

export const MAX_BYTES = 64 * 1024 * 1024
export const MAX_DEPTH = 500
export const MAX_OBJECTS = 2_000_000
export const TOO_LARGE = `takes the value past ${MAX_BYTES / 1024 / 1024} MiB; cache it in smaller pieces`
