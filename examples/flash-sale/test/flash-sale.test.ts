import { execFile } from 'node:child_process'
import { join } from 'node:path'
import { promisify } from 'node:util'
import { expect, test } from 'vitest'

test('the flash sale sells exactly its stock', { timeout: 120_000 }, async () => {
  const { stdout } = await promisify(execFile)(process.execPath, [
    '--import',
    'tsx',
    join(import.meta.dirname, '../src/main.ts'),
  ])
  expect(stdout).toContain('Sold: 100. Left in PostgreSQL: 0.')
})
