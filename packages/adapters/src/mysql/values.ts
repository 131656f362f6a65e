/** A statement's values, copied so that a later refresh sends what the key says. */
export interface Snapshot {
  readonly values: unknown
  key(): string
}

/** `undefined` if a value has behaviour of its own, as a stream or an instance of some class does. */
export function snapshot(values: unknown): Snapshot | undefined {
  const key: unknown[] = []
  const copy = (value: unknown): unknown => {
    if (typeof value !== 'object' || value === null) {
      if (typeof value === 'function' || typeof value === 'symbol') throw new TypeError()
      key.push(typeof value, Object.is(value, -0) ? '-0' : String(value))
      return value
    }
    if (Buffer.isBuffer(value)) {
      const bytes = Buffer.from(value)
      key.push('bytes', { toJSON: () => bytes.toString('base64') })
      return bytes
    }
    const prototype: unknown = Object.getPrototypeOf(value)
    if (prototype === Date.prototype) {
      // The drivers send the local time.
      key.push('date', Number(value), (value as Date).getTimezoneOffset())
      return new Date(Number(value))
    }
    if (Array.isArray(value)) {
      key.push('array', value.length)
      return Array.from(value, copy)
    }
    if (prototype !== Object.prototype) throw new TypeError()
    key.push('object', Object.keys(value))
    return Object.fromEntries(Object.entries(value).map(([name, each]) => [name, copy(each)]))
  }
  try {
    return { values: copy(values), key: () => JSON.stringify(key) }
  } catch {
    return undefined
  }
}
