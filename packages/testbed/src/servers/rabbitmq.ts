import { writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { type Daemon, startDaemon } from '../process/daemon.js'
import { HOST, reservePort } from '../process/ports.js'
import { scratchFolder } from '../process/scratch.js'
import { install } from '../programs/install.js'
import type { Program } from '../programs/program.js'

export interface RabbitmqServer extends Daemon {
  url: string
  host: string
  port: number
}

const RABBITMQ: Program = {
  name: 'rabbitmq',
  binary: 'rabbitmq-server',
  image: 'rabbitmq:4',
  conda: 'rabbitmq-server',
  debian: ['rabbitmq-server'],
  brew: 'rabbitmq',
}

/** Erlang's name server would otherwise detach itself and outlive the broker. */
const LAUNCH = 'epmd >/dev/null 2>&1 & exec rabbitmq-server'

export async function startRabbitmq(): Promise<RabbitmqServer> {
  const installation = await install(RABBITMQ)
  const [port, epmdPort, nodePort] = [await reservePort(), await reservePort(), await reservePort()]
  const folder = scratchFolder('rabbitmq')
  await writeFile(
    join(folder, 'rabbitmq.conf'),
    `listeners.tcp.1 = ${HOST}:${port}\ndistribution.listener.interface = ${HOST}\n`,
  )
  await writeFile(join(folder, 'plugins'), '[].\n')
  const daemon = await startDaemon(installation, {
    argv: ['sh', '-c', LAUNCH],
    env: {
      HOME: folder,
      ERL_EPMD_ADDRESS: HOST,
      ERL_EPMD_PORT: `${epmdPort}`,
      RABBITMQ_DIST_PORT: `${nodePort}`,
      RABBITMQ_NODENAME: `tiercel${port}@localhost`,
      RABBITMQ_CONFIG_FILE: join(folder, 'rabbitmq.conf'),
      RABBITMQ_ENABLED_PLUGINS_FILE: join(folder, 'plugins'),
      RABBITMQ_MNESIA_BASE: join(folder, 'data'),
      RABBITMQ_LOG_BASE: folder,
      RABBITMQ_LOGS: '-',
      RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS: '+S 1:1 +sbwt none +sbwtdcpu none +sbwtdio none',
    },
    ready: /Server startup complete/,
  })
  return { ...daemon, url: `amqp://guest:guest@${HOST}:${port}`, host: HOST, port }
}
