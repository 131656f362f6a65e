import { clip, pad, printable, terminalWidth, widthOf } from './text.js'

export interface Column<Row> {
  readonly title: string
  /** Any text: it is made printable here. A column whose cells are all `undefined` is left out. */
  readonly cell: (row: Row) => string | undefined
  /** Default: right, as for numbers. A column on the left is cut when the table cannot otherwise fit. */
  readonly align?: 'left' | 'right'
  /** When the table is too wide, the highest goes first, and of equals the last. Default: 0, which always stays. */
  readonly drop?: number
}

const GAP = '  '
/** Text is cut to this width before any column is left out, so that one long name does not crowd out the figures. */
const AMPLE = 24

/** The line of titles, and a line for each row, none wider than `width`. */
export function table<Row>(
  columns: readonly Column<Row>[],
  rows: readonly Row[],
  width = terminalWidth(),
): string[] {
  const shown = columns.flatMap(({ title, cell, align = 'right', drop = 0 }) => {
    const given = rows.map(cell)
    if (rows.length > 0 && given.every((text) => text === undefined)) return []
    const cells = [title, ...given].map((text) => printable(text ?? '-'))
    return { cells, align, drop, width: cells.reduce((most, text) => Math.max(most, widthOf(text)), 0) }
  })
  const widths = (most: number): number[] =>
    shown.map((column) => (column.align === 'left' ? Math.min(column.width, most) : column.width))
  const fits = (most: number): boolean =>
    widths(most).reduce((sum, each) => sum + GAP.length + each, -GAP.length) <= width

  for (const column of shown
    .filter(({ drop }) => drop > 0)
    .sort((one, other) => one.drop - other.drop)
    .reverse()) {
    if (!fits(Math.min(AMPLE, width / 3))) shown.splice(shown.indexOf(column), 1)
  }
  let most = width
  while (most > 1 && !fits(most)) most--
  const fitted = widths(most)
  return Array.from({ length: rows.length + 1 }, (_, line) => {
    const cells = shown.map(({ cells, align }, index) => {
      const room = fitted[index] ?? 0
      return pad(clip(cells[line] ?? '', room), room, align)
    })
    return clip(cells.join(GAP).trimEnd(), width)
  })
}
