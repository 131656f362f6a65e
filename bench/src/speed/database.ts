import { execFileSync } from 'node:child_process'
import { fileURLToPath } from 'node:url'
import type { PostgresServer } from '@tiercel/testbed'

export const PRISMA_CLIENT = new URL('generated/client.ts', import.meta.url).href

/** Makes the table and the Prisma client that the query cache is timed on. */
export async function prepareDatabase(postgres: PostgresServer): Promise<PostgresServer> {
  await postgres.query(`create table "Item" (id int primary key, name text);
    insert into "Item" select n, repeat('x', 380) from generate_series(0, 200000) n`)
  // Generating needs no schema engine, so the variable keeps Prisma from downloading one.
  const env = { ...process.env, CHECKPOINT_DISABLE: '1', PRISMA_SCHEMA_ENGINE_BINARY: process.execPath }
  execFileSync(
    'npx',
    ['prisma', 'generate', '--schema', fileURLToPath(new URL('schema.prisma', import.meta.url))],
    { env },
  )
  return postgres
}
