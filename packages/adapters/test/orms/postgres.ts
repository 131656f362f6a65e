import { randomUUID } from 'node:crypto'
import { withCache } from '@tiercel/adapters/pg'
import pg from 'pg'
import { expect, onTestFinished } from 'vitest'

export const uniqueName = () => `n${randomUUID().slice(0, 8)}`

/** A new database on `server`, and its URL. */
export async function createDatabase(server, sql) {
  const name = uniqueName()
  await server.query(`create database ${name}`)
  const url = changed(server.url, { pathname: name })
  const client = new pg.Client(url)
  await client.connect()
  await client.query(sql).finally(() => client.end())
  return url
}

export const changed = (url, parts) => Object.assign(new URL(url), parts).href

export function cachingDriver(tiercel, tables, policy = { doubleDelete: 0 }) {
  return withCache(pg, tiercel, { tables: Object.fromEntries(tables.map((table) => [table, policy])) })
}

/** It ends with the test. */
export function poolOf(driver, connectionString) {
  const pool = new driver.Pool({ connectionString, max: 4 })
  onTestFinished(() => pool.end())
  return pool
}

/** It ends with the test. */
export async function clientOf(driver, url) {
  const client = new driver.Client(url)
  await client.connect()
  onTestFinished(() => client.end())
  return client
}

const hitsOf = (driver) => driver.explain().reduce((sum, { hits }) => sum + hits, 0)

/** Reads until the result is known to come from the cache, and gives it. */
export async function cached(driver, read) {
  await read()
  const before = hitsOf(driver)
  const result = await read()
  expect(hitsOf(driver), JSON.stringify(driver.explain())).toBeGreaterThan(before)
  return result
}
