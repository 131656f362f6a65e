import { randomInt } from 'node:crypto'
import { createSocket } from 'node:dgram'
import { once } from 'node:events'
import { createServer } from 'node:net'

export const HOST = '127.0.0.1'

/** A Cluster node also listens this far above its port. */
const CLUSTER_BUS_OFFSET = 10_000

async function assertFree(port: number): Promise<void> {
  const server = createServer().listen(port, HOST)
  await once(server, 'listening')
  await once(server.close(), 'close')
}

/**
 * A free loopback port that stays this process's own, also while its server is down: it is below the range
 * that the system hands out, and other test processes see the UDP socket of the same number as a claim.
 */
export async function reservePort(): Promise<number> {
  for (;;) {
    const port = randomInt(10_000, 20_000)
    const claim = createSocket('udp4').unref()
    try {
      await once(claim.bind(port, HOST), 'listening')
      await assertFree(port)
      await assertFree(port + CLUSTER_BUS_OFFSET)
      return port
    } catch (error) {
      claim.close()
      if ((error as NodeJS.ErrnoException).code !== 'EADDRINUSE') throw error
    }
  }
}
