import { connect, type Socket } from 'node:net'
import { Pipe, type Treatment } from './pipe.js'

export type Direction = 'requests' | 'replies'
export type Role = 'commands' | 'subscriber'

export interface Address {
  host: string
  port: number
}

/** The faults in force for the connections of one role. */
export interface Conditions extends Record<Direction, Treatment> {
  state: 'open' | 'cut' | 'silent'
}

const SUBSCRIBE = /\r\n[sp]?subscribe\r\n/i

/** One client connection and its counterpart to the server. */
export class Link {
  role: Role = 'commands'
  readonly pipes: Record<Direction, Pipe>
  readonly #server: Socket
  /** A stream that has lost bytes can never be resumed. */
  #dead = false

  constructor(
    readonly client: Socket,
    target: Address,
    private readonly conditions: Record<Role, Conditions>,
    private readonly events: { traffic(): void; closed(): void },
  ) {
    this.#server = connect({ host: target.host, port: target.port, noDelay: true, allowHalfOpen: true })
    this.pipes = { requests: new Pipe(this.#server), replies: new Pipe(client) }
    this.#listen(client, 'requests')
    this.#listen(this.#server, 'replies')
  }

  destroy(): void {
    this.pipes.requests.discard()
    this.pipes.replies.discard()
    this.client.destroy()
    this.#server.destroy()
  }

  #listen(from: Socket, direction: Direction): void {
    from.on('data', (data: Buffer) => this.#carry(direction, data))
    from.on('end', () => this.#carry(direction, null))
    from.on('error', () => this.#carry(direction, null))
    from.on('close', () => {
      if (this.client.destroyed && this.#server.destroyed) this.events.closed()
    })
  }

  #carry(direction: Direction, data: Buffer | null): void {
    if (direction === 'requests' && data && SUBSCRIBE.test(data.toString('latin1'))) this.role = 'subscriber'
    const conditions = this.conditions[this.role]
    this.#dead ||= conditions.state === 'silent'
    const abandoned = this.#dead && direction === 'requests' && !data
    if (conditions.state === 'cut' || abandoned) this.destroy()
    else if (!this.#dead) this.pipes[direction].send(data, conditions[direction])
    this.events.traffic()
  }
}
