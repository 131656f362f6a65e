import { writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { type Daemon, startDaemon } from '../process/daemon.js'
import { HOST, reservePort } from '../process/ports.js'
import { scratchFolder } from '../process/scratch.js'
import { run } from '../process/supervised.js'
import { install, obtainable } from '../programs/install.js'
import type { Program } from '../programs/program.js'

export type MysqlFlavour = 'mysql' | 'mariadb'

export interface MysqlServer extends Daemon {
  flavour: MysqlFlavour
  url: string
  host: string
  port: number
  user: string
  password: string
  database: string
}

const PROGRAMS: Record<MysqlFlavour, Program> = {
  mysql: {
    name: 'mysql',
    binary: 'mysqld',
    version: /^(?!.*MariaDB)/,
    image: 'mysql:8.4',
    conda: 'mysql-server=8.4',
    brew: 'mysql',
    unprivileged: true,
  },
  mariadb: {
    name: 'mariadb',
    binary: 'mariadbd',
    image: 'mariadb:10.11',
    debian: ['mariadb-server', 'mariadb-server-core'],
    brew: 'mariadb',
    unprivileged: true,
  },
}

const ACCOUNT = { user: 'tiercel', password: 'tiercel', database: 'test' }
const GRANTEE = `'${ACCOUNT.user}'@'${HOST}'`
const SETUP = `SET sql_log_bin = 0;
CREATE DATABASE IF NOT EXISTS ${ACCOUNT.database};
CREATE USER IF NOT EXISTS ${GRANTEE} IDENTIFIED BY '${ACCOUNT.password}';
GRANT ALL ON *.* TO ${GRANTEE} WITH GRANT OPTION;
`

/** The flavours that this machine can obtain. With none it is MariaDB, so that a test fails and says why. */
export async function mysqlFlavours(): Promise<MysqlFlavour[]> {
  if (!(await obtainable(PROGRAMS.mysql))) return ['mariadb']
  return (await obtainable(PROGRAMS.mariadb)) ? ['mysql', 'mariadb'] : ['mysql']
}

/** Starts MySQL or MariaDB with a row-based binary log and GTIDs. Default: the first of `mysqlFlavours()`. */
export async function startMysql(
  options: { flavour?: MysqlFlavour; args?: string[] } = {},
): Promise<MysqlServer> {
  const flavour = options.flavour ?? ((await mysqlFlavours())[0] as MysqlFlavour)
  const program = PROGRAMS[flavour]
  const installation = await install(program)
  const port = await reservePort()
  const folder = scratchFolder(flavour)
  const setupFile = join(folder, 'setup.sql')
  await writeFile(setupFile, SETUP)

  const common = ['--no-defaults', `--datadir=${folder}/data`, `--tmpdir=${folder}`]
  if (flavour === 'mysql') await run(installation, ['mysqld', ...common, '--initialize-insecure'])
  else {
    if (installation.root) common.push(`--basedir=${installation.root}/usr`)
    await run(installation, ['mariadb-install-db', ...common, '--skip-test-db', '--force'])
  }

  const daemon = await startDaemon(installation, {
    argv: [
      ...[program.binary, ...common, `--init-file=${setupFile}`, `--socket=${folder}/socket`],
      ...[
        `--bind-address=${HOST}`,
        `--port=${port}`,
        '--skip-name-resolve',
        '--character-set-server=utf8mb4',
      ],
      ...['--server-id=1', '--log-bin=binlog', '--binlog-format=ROW', '--performance-schema=OFF'],
      ...['--sync-binlog=0', '--innodb-flush-log-at-trx-commit=2'],
      ...(flavour === 'mysql' ? ['--mysqlx=OFF', '--gtid-mode=ON', '--enforce-gtid-consistency=ON'] : []),
      ...(options.args ?? []),
    ],
    ready: /ready for connections/,
  })
  // On loopback and without TLS, the client must ask the server for the key that protects the password.
  const url = `mysql://${ACCOUNT.user}:${ACCOUNT.password}@${HOST}:${port}/${ACCOUNT.database}?allowPublicKeyRetrieval=true`
  return { ...daemon, ...ACCOUNT, flavour, url, host: HOST, port }
}
