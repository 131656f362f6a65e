import { existsSync, statSync } from 'node:fs'
import { mkdir, rm, writeFile } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { dirname, join, resolve } from 'node:path'
import { fileURLToPath } from 'node:url'
import { lock } from 'proper-lockfile'
import { userFor } from './host.js'
import type { Program } from './program.js'

const DEFAULT_FOLDER = fileURLToPath(new URL('../../../../.servers', import.meta.url))

function openToAll(path: string): boolean {
  if (existsSync(path) && (statSync(path).mode & 0o001) === 0) return false
  return dirname(path) === path || openToAll(dirname(path))
}

function fetchFolder(program: Program): string {
  const folder = resolve(process.env.TIERCEL_SERVERS_DIR || DEFAULT_FOLDER)
  // A program that drops root could not reach its own files in a checkout under /root.
  return userFor(program) && !openToAll(folder) ? join(tmpdir(), 'tiercel-servers') : folder
}

/** Returns the program's folder, having run `fetch` into it unless some process already has. */
export async function fetchOnce(
  route: string,
  program: Program,
  fetch: (folder: string) => Promise<unknown>,
): Promise<string> {
  const folder = join(fetchFolder(program), `${route}-${program.name}`)
  const complete = join(folder, '.complete')
  if (existsSync(complete)) return folder

  await mkdir(dirname(folder), { recursive: true })
  const unlock = await lock(folder, {
    realpath: false,
    stale: 30_000,
    retries: { retries: 3000, factor: 1, minTimeout: 200 },
  })
  try {
    if (!existsSync(complete)) {
      await rm(folder, { recursive: true, force: true })
      await fetch(folder)
      await writeFile(complete, '')
    }
    return folder
  } finally {
    await unlock()
  }
}
