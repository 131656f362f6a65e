import { once } from 'node:events'
import { type AddressInfo, createServer, type Server } from 'node:net'
import { HOST } from '../process/ports.js'
import { type Faults, faultsOf, Network } from './faults.js'
import { type Address, Link } from './link.js'

/** Faults for all of a client's connections, or for those of one role. */
export interface RelayControls extends Faults, AsyncDisposable {
  /** Only the connections that have sent `SUBSCRIBE` or `SSUBSCRIBE`. */
  subscriber: Faults
  /** Only the others, which include a subscriber that has yet to subscribe. */
  commands: Faults
  /** How many connections are open. */
  connections(): number
  stop(): Promise<void>
}

export interface Relay extends RelayControls, Address {
  /** The target's URL with the relay's address in it. */
  url: string
}

export interface RelayGroup extends RelayControls {
  /** For ioredis: from each server's `host:port` to its relay. */
  natMap: Record<string, Address>
  /** The relays' addresses, in the order of their targets. */
  addresses: Address[]
}

async function listen(target: Address, network: Network): Promise<Server> {
  const server = createServer({ noDelay: true, allowHalfOpen: true }, (client) => {
    if (network.conditions.commands.state === 'cut') return void client.destroy()
    const link: Link = new Link(client, target, network.conditions, {
      traffic: () => network.emit('traffic'),
      closed: () => network.links.delete(link),
    })
    network.links.add(link)
  })
  await once(server.listen(0, HOST), 'listening')
  return server
}

/** Starts a TCP relay to each target, all under the same controls. */
export async function startRelayGroup(targets: Address[]): Promise<RelayGroup> {
  const network = new Network()
  const servers = await Promise.all(targets.map((target) => listen(target, network)))
  const addresses = servers.map((server) => ({ host: HOST, port: (server.address() as AddressInfo).port }))
  const all = faultsOf(network, ['commands', 'subscriber'])

  async function stop(): Promise<void> {
    all.cut()
    await Promise.all(servers.map((server) => new Promise((resolve) => server.close(resolve))))
  }

  return {
    ...all,
    subscriber: faultsOf(network, ['subscriber']),
    commands: faultsOf(network, ['commands']),
    addresses,
    natMap: Object.fromEntries(
      targets.map(({ host, port }, i) => [`${host}:${port}`, addresses[i] as Address]),
    ),
    connections: () => network.links.size,
    stop,
    [Symbol.asyncDispose]: stop,
  }
}

/** Starts a TCP relay to a server, given as what a `start…` function returned or as a URL with a port. */
export async function startRelay(target: (Address & { url?: string }) | string): Promise<Relay> {
  const url = new URL(
    typeof target === 'string' ? target : (target.url ?? `redis://${target.host}:${target.port}`),
  )
  const {
    addresses,
    natMap: _,
    ...controls
  } = await startRelayGroup([{ host: url.hostname, port: Number(url.port) }])
  const address = addresses[0] as Address
  url.host = `${address.host}:${address.port}`
  return { ...controls, ...address, url: url.href }
}
