import fc from 'fast-check'
import { expect, test } from 'vitest'
import { Counts } from '../../api/stats.js'
import { NO_SHADOW, summarise } from '../../runtime/stats.js'
import { widthOf } from '../text.js'
import { Frames } from './frames.js'
import { render } from './render.js'

function answer(id, countedMs, counts, name = 'rows') {
  const levels = { size: 5, activeLoads: 1, queuedLoads: 0, loadLimit: 10 }
  const stats = summarise({ ...new Counts(), ...counts }, levels, NO_SHADOW)
  const health = { status: 'ok', redis: 'up', bus: 'up', outbox: { size: 0, oldestMs: 0 } }
  return {
    id,
    instance: id,
    health,
    tags: new Counts(),
    caches: [{ name, mode: 'normal', countedMs, stats }],
  }
}

test('rates are of the last interval, whoever comes, goes or resets its stats', () => {
  const frames = new Frames('shop', [])
  const old = ['steady', 'reset', 'leaving'].map((id) => answer(id, 60_000, { localHits: 100, misses: 10 }))
  frames.next({ answers: old, silent: 0 }, 0)
  const answers = [
    answer('steady', 62_000, { localHits: 240, misses: 30, loadedKeys: 20 }),
    // It has passed its old counts again.
    answer('reset', 1000, { localHits: 200, misses: 10, loadedKeys: 10 }),
    answer('new', 500, { localHits: 55 }),
  ]
  const { caches, instances } = frames.next({ answers, silent: 0 }, 2000)
  expect(caches[0].perSecond).toMatchObject({
    requests: 400,
    hitRate: 0.95,
    sourceOffload: 0.95,
    size: 15,
    loadLimit: 30,
  })
  expect(instances.map(({ status, perSecond }) => perSecond?.requests ?? status)).toEqual([
    'gone',
    80,
    210,
    110,
  ])
  expect(frames.next({ answers, silent: 0 }, 20_000).instances).toHaveLength(3)
})

test('no arrival time is given for tags that nobody has received', () => {
  const frames = new Frames('shop', [])
  const before = answer('web', 1000, {})
  frames.next({ answers: [before], silent: 0 }, 0)
  const after = { ...before, tags: { ...new Counts(), invalidationsSent: 2 } }
  const [heading] = render(frames.next({ answers: [after], silent: 0 }, 1000), 100, 20)
  expect(heading.text).toMatch(/2 tags invalidated\/s$/)
})

test('a frame fits any screen, and says how many rows it leaves out', () => {
  const size = (min) => fc.integer({ min, max: 120 })
  fc.assert(
    fc.property(size(12), size(8), size(1), (width, height, count) => {
      const answers = Array.from({ length: count }, (_, n) =>
        answer(`web-${n}`, 1000, { misses: n }, `商品${n}`),
      )
      const lines = render(new Frames('shop', []).next({ answers, silent: 0 }, 0), width, height + 4).map(
        ({ text }) => text,
      )
      expect(lines.length).toBeLessThanOrEqual(height + 4)
      expect(Math.max(...lines.map(widthOf))).toBeLessThanOrEqual(width)
      const rows = lines.slice(lines.indexOf('')).filter(Boolean)
      expect(rows.reduce((sum, line) => sum + Number(/^… (\d+) more/.exec(line)?.[1] ?? 1), 0)).toBe(
        2 * count + 2,
      )
    }),
    { seed: 1, numRuns: 30 },
  )
})
