/** A promise with its `resolve` and `reject`. */
export function gate() {
  const ends = {}
  const opened = new Promise((open, fail) => Object.assign(ends, { open, fail }))
  return { opened, ...ends }
}

export const range = (length) => Array.from({ length }, (_, index) => index)

/** A monotonic clock that a test moves by hand. */
export function manualClock() {
  let now = 0
  return { now: () => now, advance: (ms) => (now += ms) }
}

/** Blocks the event loop. */
export function block(ms) {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms)
}

/** A table of rows, with a loader that counts its calls and can be held open after it has read. */
export function table(initial = {}) {
  const holds = []
  const source = {
    rows: new Map(Object.entries(initial)),
    loads: 0,
    set(key, value) {
      source.rows.set(String(key), value)
    },
    async loader(key) {
      source.loads++
      const row = source.rows.get(String(key))
      const hold = holds.shift()
      hold?.read.open()
      await hold?.released.opened
      return row
    },
    /** Holds the next load: `read` resolves once it has its row. */
    hold() {
      const hold = { read: gate(), released: gate() }
      holds.push(hold)
      return { read: hold.read.opened, release: hold.released.open, fail: hold.released.fail }
    },
  }
  return source
}
