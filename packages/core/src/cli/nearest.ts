/** How many characters must be added, removed, changed or swapped to make one text of the other. */
function distance(one: string, other: string): number {
  let [before, above] = [[] as number[], Array.from({ length: other.length + 1 }, (_, index) => index)]
  const at = (row: number[], index: number): number => row[index] ?? Number.POSITIVE_INFINITY
  for (let i = 0; i < one.length; i++) {
    const row = [i + 1]
    for (let j = 0; j < other.length; j++) {
      const changed = at(above, j) + (one[i] === other[j] ? 0 : 1)
      const swapped = one[i] === other[j - 1] && one[i - 1] === other[j] ? at(before, j - 1) + 1 : changed
      row.push(Math.min(changed, swapped, at(above, j + 1) + 1, at(row, j) + 1))
    }
    ;[before, above] = [above, row]
  }
  return at(above, other.length)
}

/** The name that `given` is most like, unless it is like none. */
export function nearest(given: string, names: readonly string[]): string | undefined {
  const [best] = names
    .map((name) => ({ name, edits: distance(given.toLowerCase(), name.toLowerCase()) }))
    .filter(({ name, edits }) => edits <= Math.max(given.length, name.length) / 2)
    .sort((one, other) => one.edits - other.edits)
  return best?.name
}
