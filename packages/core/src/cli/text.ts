import { eastAsianWidth } from 'get-east-asian-width'

/** What moves the cursor, starts an escape sequence, turns the text around, or cannot be seen. */
const UNPRINTABLE = /[\p{Cc}\p{Cs}\p{Zl}\p{Zp}\p{Bidi_Control}\u00ad\u200b\u2060\ufeff]/gu
const ASCII = /^[ -~]*$/
const GRAPHEMES = new Intl.Segmenter()

/** Users' text, with whatever a terminal would obey written as in JSON. */
export function printable(text: string): string {
  return text.replace(UNPRINTABLE, (found) => `\\u${found.charCodeAt(0).toString(16).padStart(4, '0')}`)
}

function columnsOf(grapheme: string): number {
  if (/^[\p{Mn}\p{Me}\p{Cf}]+$/u.test(grapheme)) return 0
  return /\p{Emoji_Presentation}|\p{Emoji}\ufe0f/u.test(grapheme)
    ? 2
    : eastAsianWidth(grapheme.codePointAt(0) ?? 0)
}

/** How many of a terminal's columns printable text takes. */
export function widthOf(text: string): number {
  if (ASCII.test(text)) return text.length
  return Array.from(GRAPHEMES.segment(text)).reduce((sum, { segment }) => sum + columnsOf(segment), 0)
}

/** Printable text in at most `width` columns, ending in … if it was cut. */
export function clip(text: string, width: number): string {
  if (widthOf(text) <= width) return text
  let room = width - 1
  for (const { segment, index } of GRAPHEMES.segment(text)) {
    room -= columnsOf(segment)
    if (room < 0) return width < 1 ? '' : `${text.slice(0, index)}…`
  }
  return text
}

export function pad(text: string, width: number, align: 'left' | 'right' = 'left'): string {
  const space = ' '.repeat(Math.max(0, width - widthOf(text)))
  return align === 'left' ? text + space : space + text
}

/** No limit in a pipe, where nothing should be left out. */
export function terminalWidth(): number {
  return process.stdout.columns || Number.POSITIVE_INFINITY
}

/** Breaks printable text into lines of at most `width` columns, at a space where there is one. */
export function wrap(text: string, width: number): string[] {
  const lines: string[] = []
  let [line, used] = ['', 0]
  for (const word of text.split(/(?<= )/)) {
    const isWhole = widthOf(word.trimEnd()) <= width
    for (const piece of isWhole ? [word] : Array.from(GRAPHEMES.segment(word), ({ segment }) => segment)) {
      if (used > 0 && used + widthOf(piece.trimEnd()) > width) {
        lines.push(line.trimEnd())
        ;[line, used] = ['', 0]
      }
      line += piece
      used += widthOf(piece)
    }
  }
  return [...lines, line.trimEnd()]
}

/** As in `1 instance` or `2 instances`. */
export function counted(count: number, noun: string): string {
  return `${count.toLocaleString('en')} ${noun}${count === 1 ? '' : 's'}`
}

const COMPACT = new Intl.NumberFormat('en', { notation: 'compact', maximumSignificantDigits: 3 })

/** In at most five columns, as in `0.5`, `42` or `12.3K`. */
export function compact(value: number): string {
  return COMPACT.format(value < 10 ? Math.round(10 * value) / 10 : Math.round(value))
}

/** A measured time, as in `0.4ms` or `1.2s`. */
export function elapsed(ms: number): string {
  return ms < 999.5 ? `${compact(ms)}ms` : `${compact(ms / 1000)}s`
}

/** The local time, as in `14:03:07.250`. */
export function timeOfDay(iso: string): string {
  const time = new Date(iso)
  return `${time.toTimeString().slice(0, 8)}.${String(time.getMilliseconds()).padStart(3, '0')}`
}
