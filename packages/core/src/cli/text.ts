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
