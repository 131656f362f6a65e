import { execFile } from 'node:child_process'
import { existsSync, realpathSync } from 'node:fs'
import { delimiter, dirname, join } from 'node:path'
import { promisify } from 'node:util'
import type { Installation, Program, Route } from './program.js'

const NOBODY = { uid: 65534, gid: 65534 }

export const exec = promisify(execFile)

export function which(binary: string): string | undefined {
  return (process.env.PATH ?? '')
    .split(delimiter)
    .map((folder) => join(folder, binary))
    .find((path) => existsSync(path))
}

export function userFor(program: Program): Installation['user'] {
  return program.unprivileged && process.getuid?.() === 0 ? NOBODY : undefined
}

export function assignments(env: Record<string, string>): string[] {
  return Object.entries(env).map(([name, value]) => `${name}=${value}`)
}

/** An installation that runs on this machine, with its executables in `folders`. */
export function onHost(program: Program, folders: string[], base: Record<string, string> = {}): Installation {
  const PATH = [...folders, process.env.PATH].join(delimiter)
  return {
    user: userFor(program),
    command: (argv, env) => ['env', ...assignments({ PATH, ...base, ...env }), ...argv],
  }
}

export const pathRoute: Route = {
  async offers({ binary, version }) {
    if (!which(binary)) return false
    return !version || version.test((await exec(binary, ['--version'])).stdout)
  },
  async install(program) {
    // A program's other executables stand beside the real file, and may not all be linked into PATH.
    return onHost(program, [dirname(realpathSync(which(program.binary) ?? program.binary))])
  },
}
