import { writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { Redis } from 'ioredis'
import { type Daemon, startDaemon } from '../process/daemon.js'
import { HOST, reservePort } from '../process/ports.js'
import { scratchFolder } from '../process/scratch.js'
import { install, obtainable } from '../programs/install.js'
import type { Program } from '../programs/program.js'
import { createCertificate } from './certificate.js'

export interface RedisRelease {
  flavour?: 'redis' | 'valkey'
  /** A version or its beginning, such as `'6.2'` or `'8'`. Default: any from 7 on. */
  version?: string
}

export interface RedisServerOptions extends RedisRelease {
  /** More command-line arguments, such as `['--maxmemory', '2mb']`. */
  args?: string[]
  /** Accept TLS only, with the certificate in `ca`. */
  tls?: boolean
  /** The lines of a configuration file. */
  config?: string[]
}

export interface RedisServer extends Daemon {
  url: string
  host: string
  port: number
  /** The data folder. Nothing is saved there unless a test sends `SAVE`. */
  folder: string
  /** The certificate to trust, with `tls`. */
  ca?: string
  /** A connection for the test's own commands. It closes and reopens with the server. */
  client: Redis
}

const SUPPORTED: RedisRelease[] = [
  { version: '6.2' },
  { version: '7' },
  { version: '8' },
  { flavour: 'valkey' },
]

function programFor({ flavour = 'redis', version }: RedisRelease): Program {
  const binary = `${flavour}-server`
  const inDebian = flavour === 'redis' && !version
  return {
    name: version ? `${flavour}-${version}` : flavour,
    binary,
    version: version ? new RegExp(`v=${version.replaceAll('.', '\\.')}\\b`) : /v=([7-9]|\d\d)/,
    image: `${flavour === 'redis' ? 'redis' : 'valkey/valkey'}:${version ?? '8'}`,
    conda: version ? `${binary}=${version}` : binary,
    debian: inDebian ? ['redis-server', 'redis-tools'] : undefined,
    brew: version ? `${flavour}@${version}` : flavour,
  }
}

/** The supported releases that this machine can obtain, or else just its default one. */
export async function redisReleases(): Promise<RedisRelease[]> {
  const offered = await Promise.all(SUPPORTED.map((release) => obtainable(programFor(release))))
  const releases = SUPPORTED.filter((_, index) => offered[index])
  return releases.length > 0 ? releases : [{}]
}

export async function startRedis(options: RedisServerOptions = {}): Promise<RedisServer> {
  const { args = [], config = [] } = options
  const program = programFor(options)
  const installation = await install(program)
  const port = await reservePort()
  const folder = scratchFolder('redis')
  const configFile = join(folder, 'redis.conf')
  const certificate = options.tls ? await createCertificate(folder) : undefined
  const listen = certificate
    ? [
        ...['port 0', `tls-port ${port}`, 'tls-auth-clients no'],
        ...[`tls-cert-file "${certificate.certFile}"`, `tls-key-file "${certificate.keyFile}"`],
      ]
    : [`port ${port}`]
  const sentinel = args.includes('--sentinel')
  const storage = sentinel ? [] : ['save ""', 'repl-diskless-sync-delay 0']
  await writeFile(
    configFile,
    [`bind ${HOST}`, `dir "${folder}"`, ...listen, ...storage, ...config, ''].join('\n'),
  )

  const client = new Redis({
    host: HOST,
    port,
    password: args.includes('--requirepass') ? args[args.indexOf('--requirepass') + 1] : undefined,
    tls: certificate && { ca: certificate.pem },
    lazyConnect: true,
    retryStrategy: () => 50,
  })
  // Tests break servers on purpose; a command that suffers from it rejects by itself.
  client.on('error', () => {})

  const daemon = await startDaemon(installation, {
    argv: [program.binary, configFile, ...args],
    ready: sentinel ? /\+monitor/ : /Ready to accept connections/,
    onUp: () => client.connect(),
    onDown: () => client.disconnect(),
  })
  const url = `${certificate ? 'rediss' : 'redis'}://${HOST}:${port}`
  return { ...daemon, url, host: HOST, port, folder, ca: certificate?.pem, client }
}
