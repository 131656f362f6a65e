import { byScenario, type Result, rowsOf } from './result.js'

const COLOURS: Record<string, string> = {
  Tiercel: '#d55e00',
  'Tiercel, doubleDelete 0': '#7a3500',
  'layered-loader': '#0072b2',
  'node-redis': '#56b4e9',
  bentocache: '#009e73',
  cacheable: '#cc79a7',
  'Redis cache-aside': '#e6b800',
  'no cache': '#888888',
  'Drizzle, no cache': '#888888',
  'Drizzle, own cache': '#009e73',
  'Drizzle, Tiercel': '#d55e00',
  'Drizzle, Tiercel, doubleDelete 0': '#7a3500',
  'TypeORM, own cache': '#0072b2',
  'TypeORM, own, removed by hand': '#cc79a7',
  'TypeORM, Tiercel': '#e6b800',
}
const [WIDTH, HEIGHT] = [900, 300]
const PLOT = { left: 60, right: 620, top: 44, bottom: 260 }

const escapeHtml = (text: unknown): string =>
  String(text).replace(/[&<>"]/g, (character) => `&#${character.charCodeAt(0)};`)

/** Database queries a second over time. The scale is a square root, so that small loads show beside large ones. */
export function chart(title: string, results: readonly Result[]): string {
  const points = results.flatMap(({ timeline }) => timeline)
  const [seconds, highest] = [0, 1].map((axis) =>
    Math.max(1, ...points.map((point) => point[axis] as number)),
  ) as [number, number]
  const x = (second: number): string => (PLOT.left + ((PLOT.right - PLOT.left) * second) / seconds).toFixed(1)
  const y = (rate: number): string =>
    (PLOT.bottom - (PLOT.bottom - PLOT.top) * Math.sqrt(rate / highest)).toFixed(1)
  const rates = [0, 100, 500, 1000, 2000, 3000, 5000, 10_000, 20_000].filter((rate) => rate <= highest)
  const grid = rates.map(
    (rate) =>
      `<path d="M${PLOT.left} ${y(rate)}H${PLOT.right}" stroke="#e4e4e4"/><text x="${PLOT.left - 8}" y="${y(rate)}" dy="4" text-anchor="end">${rate}</text>`,
  )
  const step = Math.ceil(seconds / 10)
  const times = Array.from(
    { length: Math.floor(seconds / step) + 1 },
    (_, n) => `<text x="${x(n * step)}" y="${PLOT.bottom + 20}" text-anchor="middle">${n * step} s</text>`,
  )
  const lines = results.map(({ contender, timeline, queries }, index) => {
    const stroke = `stroke="${COLOURS[contender] ?? '#000000'}" stroke-width="${contender === 'Tiercel' ? 3 : 1.5}"`
    const row = PLOT.top + 8 + 22 * index
    return `<polyline fill="none" ${stroke} points="${timeline.map(([second, rate]) => `${x(second)},${y(rate)}`).join(' ')}"/>
<path d="M${PLOT.right + 16} ${row}h18" ${stroke}/><text x="${PLOT.right + 40}" y="${row}" dy="4">${escapeHtml(contender)}: ${queries}</text>`
  })
  return `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${WIDTH} ${HEIGHT}" role="img" font-family="sans-serif" font-size="12" fill="#222222">
<title>${escapeHtml(title)}</title><rect width="${WIDTH}" height="${HEIGHT}" fill="#ffffff"/>
<text x="${PLOT.left}" y="22" font-size="14" font-weight="bold">${escapeHtml(title)}: database queries a second, and their totals</text>
${[...grid, ...times, ...lines].join('\n')}
</svg>
`
}

export function toHtml(results: readonly Result[], method: string): string {
  const cells = (tag: string, row: unknown[]): string =>
    `<tr>${row.map((cell) => `<${tag}>${escapeHtml(cell)}</${tag}>`).join('')}</tr>`
  const sections = byScenario(results).map(([name, group]) => {
    const [head = [], ...rows] = rowsOf(group)
    return `<h2>${escapeHtml(name)}</h2>${chart(name, group)}<table>${cells('th', head)}${rows.map((row) => cells('td', row)).join('')}</table>`
  })
  return `<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>Database load</title>
<style>body{font:15px system-ui,sans-serif;max-width:60rem;margin:2rem auto;padding:0 1rem;color:#222;background:#fff}
table{border-collapse:collapse;width:100%;font-size:13px;font-variant-numeric:tabular-nums}
td,th{padding:.3em .5em;text-align:right;border-bottom:1px solid #e4e4e4}tr>:first-child{text-align:left}</style>
<h1>Database load</h1><p>${escapeHtml(method)}</p>
<p>“Least” is one query for each version of a row that was read and not cached beforehand. A stale read returned a version
that had been replaced that long before the read began. Redis commands include those inside scripts. After an avalanche,
reads have recovered once none fails or takes over a second. The charts have a square-root scale.</p>
${sections.join('\n')}</html>
`
}
