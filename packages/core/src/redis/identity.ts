import { type Connection, Refusal } from './connection.js'

/**
 * Reads the server's replication id, which is new after a restart or a promotion: the two ways in which
 * a Redis forgets invalidations yet keeps entries. Gives 0 where `INFO` is denied.
 */
export async function readIdentity(connection: Connection): Promise<number> {
  const info = await connection.call<string>('info', ['replication']).catch((error: unknown) => {
    if (error instanceof Refusal && (error.code === 'NOPERM' || error.code === 'ERR')) return ''
    throw error
  })
  if (/^role:slave/m.test(info)) {
    throw new Refusal(connection.address, 'READONLY it is a replica, and Tiercel reads only primaries')
  }
  const id = /^master_replid:([0-9a-f]{7})/m.exec(info)?.[1]
  return id === undefined ? 0 : Number.parseInt(id, 16) + 1
}
