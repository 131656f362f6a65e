import { spawn } from 'node:child_process'
import { chmodSync, mkdtempSync } from 'node:fs'
import type { Socket } from 'node:net'
import { tmpdir } from 'node:os'
import { join } from 'node:path'

let root: string | undefined

/** This process's temporary folder. A shell removes it when the process ends, however it ends. */
export function scratchRoot(): string {
  if (root) return root
  root = mkdtempSync(join(tmpdir(), 'tiercel-'))
  chmodSync(root, 0o711)
  const janitor = spawn('sh', ['-c', 'read _; sleep 1; rm -rf "$0"', root], {
    detached: true,
    stdio: ['pipe', 'ignore', 'ignore'],
  })
  janitor.unref()
  ;(janitor.stdin as Socket).unref()
  return root
}

/** A new empty folder that a server may write to, whichever user it runs as. */
export function scratchFolder(name: string): string {
  const folder = mkdtempSync(join(scratchRoot(), `${name}-`))
  chmodSync(folder, 0o777)
  return folder
}
