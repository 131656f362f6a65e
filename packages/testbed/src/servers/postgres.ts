import { join } from 'node:path'
import type { QueryResultRow } from 'pg'
import { type Daemon, startDaemon } from '../process/daemon.js'
import { HOST, reservePort } from '../process/ports.js'
import { scratchFolder } from '../process/scratch.js'
import { run } from '../process/supervised.js'
import { install } from '../programs/install.js'
import type { Installation, Program } from '../programs/program.js'

export interface PostgresServer extends Daemon {
  /** For the superuser `postgres`, who needs no password. */
  url: string
  host: string
  port: number
  /** Runs one statement on a connection of its own, and returns the rows. */
  query<Row extends QueryResultRow>(sql: string, values?: unknown[]): Promise<Row[]>
  /** Starts a streaming replica that applies each commit `delayMs` late. Stop it separately. */
  startReplica(options?: { delayMs?: number }): Promise<PostgresServer>
}

const POSTGRES: Program = {
  name: 'postgres',
  binary: 'postgres',
  image: 'postgres:17',
  conda: 'postgresql',
  debian: ['postgresql'],
  brew: 'postgresql',
  unprivileged: true,
}

const SETTINGS = [`listen_addresses=${HOST}`, 'unix_socket_directories=', 'wal_level=logical', 'fsync=off']
const ENV = { LC_ALL: 'C' }

async function serve(installation: Installation, data: string, args: string[]): Promise<PostgresServer> {
  const port = await reservePort()
  const url = `postgres://postgres@${HOST}:${port}/postgres`
  const daemon = await startDaemon(installation, {
    argv: [
      'postgres',
      '-D',
      data,
      '-p',
      `${port}`,
      ...SETTINGS.flatMap((setting) => ['-c', setting]),
      ...args,
    ],
    env: ENV,
    ready: /ready to accept (read.only )?connections/,
    stopSignal: 'INT',
    // Backends leave the server's process group, so only the server itself can end them all at once.
    killSignal: 'QUIT',
  })
  return {
    ...daemon,
    url,
    host: HOST,
    port,
    async query(sql, values) {
      const { Client } = await import('pg')
      const client = new Client(url)
      // The query rejects with the same error.
      client.on('error', () => {})
      await client.connect()
      try {
        return (await client.query(sql, values)).rows
      } finally {
        await client.end()
      }
    },
    async startReplica({ delayMs = 0 } = {}) {
      const copy = join(scratchFolder('postgres'), 'data')
      await run(installation, ['pg_basebackup', '-d', url, '-D', copy, '-R', '-c', 'fast', '--no-sync'], ENV)
      return serve(installation, copy, [...args, '-c', `recovery_min_apply_delay=${delayMs}`])
    },
  }
}

/** Starts PostgreSQL with logical replication on. `args` are the server's, such as `['-c', 'work_mem=8MB']`. */
export async function startPostgres({ args = [] }: { args?: string[] } = {}): Promise<PostgresServer> {
  const installation = await install(POSTGRES)
  const data = join(scratchFolder('postgres'), 'data')
  await run(
    installation,
    ['initdb', '-D', data, '-U', 'postgres', '-A', 'trust', '-E', 'UTF8', '--no-sync'],
    ENV,
  )
  return serve(installation, data, args)
}
