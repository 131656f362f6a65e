import { userInfo } from 'node:os'
import { scratchRoot } from '../process/scratch.js'
import { assignments, exec, userFor } from './host.js'
import type { Route } from './program.js'

/**
 * One idle container per program, in which servers run through `docker exec`. It shares the host's network
 * and scratch folder, so a server has the same command line, ports and files as on any other route.
 * Testcontainers removes it when this process ends.
 */
export const containerRoute: Route = {
  offers: () =>
    exec('docker', ['version'], { timeout: 10_000 }).then(
      () => true,
      () => false,
    ),
  async install(program) {
    const { GenericContainer, Wait } = await import('testcontainers')
    const container = await new GenericContainer(program.image)
      .withNetworkMode('host')
      .withBindMounts([
        { source: scratchRoot(), target: scratchRoot() },
        // initdb looks up the name of the user that runs it.
        { source: '/etc/passwd', target: '/etc/passwd', mode: 'ro' },
      ])
      .withUser('0')
      .withEntrypoint(['sh', '-c'])
      .withCommand(['echo idle; exec sleep 86400'])
      .withWaitStrategy(Wait.forLogMessage('idle'))
      .start()
    const { uid, gid } = userFor(program) ?? userInfo()
    const enter = ['docker', 'exec', '-i', '-u', `${uid}:${gid}`, container.getId()]
    return { command: (argv, env) => [...enter, 'env', ...assignments(env), ...argv] }
  },
}
