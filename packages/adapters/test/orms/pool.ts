import { promisify } from 'node:util'

/** A pool of `pg` or `mysql2`, for an ORM that takes one. */
export function openPool({ isPostgres, driver, address, max }) {
  const pool = isPostgres
    ? new driver.Pool({ ...address, max })
    : driver.createPool({ ...address, connectionLimit: max })
  return { pool, close: promisify(pool.end).bind(pool) }
}
