import pg from 'pg'

const pool = new pg.Pool({ allowExitOnIdle: true })

const find = async (id: number): Promise<{ id: number; price: number }> =>
  (await pool.query('select id, price from products where id = $1', [id])).rows[0]
const setPrice = (id: number, price: number): Promise<unknown> =>
  pool.query('update products set price = $2 where id = $1', [id, price])

/** What snippets call `db`, for the pages that run theirs. */
export const db = {
  query: (sql: string, values?: unknown[]): Promise<pg.QueryResult> => pool.query(sql, values),
  products: { find, setPrice },
  prices: { find: async (id: number): Promise<number> => (await find(id)).price, set: setPrice },
  drafts: {
    find: async (id: number): Promise<string | undefined> =>
      (await pool.query('select body from drafts where id = $1', [id])).rows[0]?.body,
  },
}
