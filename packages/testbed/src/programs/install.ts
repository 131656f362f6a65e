import { condaRoute } from './conda.js'
import { containerRoute } from './container.js'
import { debianRoute } from './debian.js'
import { pathRoute } from './host.js'
import type { Installation, Program, Route } from './program.js'

const ROUTES: Record<string, Route> = {
  path: pathRoute,
  container: containerRoute,
  conda: condaRoute,
  debian: debianRoute,
}

const installations = new Map<string, Promise<Installation>>()

/** No route could provide a server. The message gives the command that installs it. */
export class ServerUnavailableError extends Error {
  override name = 'ServerUnavailableError'
}

function allowedRoutes(): [string, Route][] {
  const forced = process.env.TIERCEL_SERVERS
  // Containers reach the host's loopback by default on Linux only.
  const allowed = Object.entries(ROUTES).filter(([name]) =>
    forced ? name === forced : name !== 'container' || process.platform === 'linux',
  )
  if (allowed.length === 0) {
    throw new Error(`TIERCEL_SERVERS must be one of ${Object.keys(ROUTES).join(', ')}; got "${forced}"`)
  }
  return allowed
}

function remedy({ brew, debian, conda }: Program): string {
  if (process.platform === 'darwin') return `brew install ${brew}`
  if (debian) return `sudo apt-get install ${debian.join(' ')}`
  return `conda install -c conda-forge '${conda}'`
}

async function tryRoutes(program: Program): Promise<Installation> {
  const tried: string[] = []
  for (const [name, route] of allowedRoutes()) {
    try {
      if (await route.offers(program)) return await route.install(program)
      tried.push(`  ${name}: not available`)
    } catch (error) {
      tried.push(`  ${name}: ${error}`)
    }
  }
  throw new ServerUnavailableError(
    `Could not obtain ${program.name}. Put ${program.binary} on PATH with: ${remedy(program)}\n${tried.join('\n')}`,
  )
}

/** Obtains a program by the first route that works, once per process. */
export function install(program: Program): Promise<Installation> {
  const key = `${process.env.TIERCEL_SERVERS}:${program.name}`
  const installation = installations.get(key) ?? tryRoutes(program)
  installations.set(key, installation)
  return installation
}

/** Whether some route offers the program on this machine. Fetches nothing. */
export async function obtainable(program: Program): Promise<boolean> {
  for (const [, route] of allowedRoutes()) if (await route.offers(program)) return true
  return false
}
