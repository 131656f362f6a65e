/** A load that must hear at once when a tag is invalidated. */
export interface Watcher {
  tagInvalidated(cell: Cell): void
}

/** One tag, from its first use until it is invalidated. Whatever holds a dead cell is invalid. */
export class Cell {
  readonly tag: string
  isDead = false
  cause: 'explicit' | 'remote' = 'remote'
  holders = 0
  watchers: Set<Watcher> | undefined

  constructor(tag: string) {
    this.tag = tag
  }
}

/** Watched by loads whose tags are not yet known. No stored tag is empty. */
export const ANY_TAG = ''

/** The tags of an instance's local entries and running loads. Invalidating one touches no entry. */
export class TagCells {
  readonly #cells = new Map<string, Cell>()

  hold(tags: readonly string[], watcher?: Watcher): Cell[] {
    return tags.map((tag) => {
      let cell = this.#cells.get(tag)
      if (cell === undefined) {
        cell = new Cell(tag)
        this.#cells.set(tag, cell)
      }
      cell.holders++
      if (watcher !== undefined) {
        cell.watchers ??= new Set()
        cell.watchers.add(watcher)
      }
      return cell
    })
  }

  release(cells: readonly Cell[], watcher?: Watcher): void {
    for (const cell of cells) {
      if (watcher !== undefined) cell.watchers?.delete(watcher)
      if (--cell.holders === 0 && !cell.isDead) this.#cells.delete(cell.tag)
    }
  }

  invalidate(tag: string, cause: Cell['cause']): void {
    this.#kill(tag, cause)
    this.#kill(ANY_TAG, cause)
  }

  #kill(tag: string, cause: Cell['cause']): void {
    const cell = this.#cells.get(tag)
    if (cell === undefined) return
    cell.isDead = true
    cell.cause = cause
    this.#cells.delete(tag)
    for (const watcher of cell.watchers ?? []) watcher.tagInvalidated(cell)
  }
}
