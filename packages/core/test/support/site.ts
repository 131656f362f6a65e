import { table } from './source.js'

/**
 * Rows, cards that each read a row, and pages that read the cards which their key lists, as in '1,2'. `builds` counts
 * the loads of pages, and `holdPage()` holds the next one open after it has read its cards.
 */
export function site(rows = { 1: 'old', 2: 'other' }) {
  const source = table(rows)
  const builds = table()
  function on(tiercel, policies = {}) {
    const caches = {
      tiercel,
      rows: tiercel.cache('rows', { loader: source.loader, ...policies.rows }),
      cards: tiercel.cache('cards', {
        loader: async (id) => `<${await caches.rows.get(id)}>`,
        ...policies.cards,
      }),
      pages: tiercel.cache('pages', {
        async loader(ids) {
          const cards = await caches.cards.getMany(String(ids).split(',').map(Number))
          await builds.loader(ids)
          return cards.join('')
        },
        expireAfterWrite: '1h',
        ...policies.pages,
      }),
    }
    return caches
  }
  return { source, builds, holdPage: builds.hold, on }
}
