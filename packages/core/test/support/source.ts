/** A promise with its `resolve` and `reject`. */
export function gate() {
  let open
  let fail
  const opened = new Promise((resolve, reject) => {
    open = resolve
    fail = reject
  })
  return { opened, open, fail }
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
