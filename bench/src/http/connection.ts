import { connect, type Socket } from 'node:net'

/**
 * One keep-alive connection, with one request at a time. Node's own client costs more for each request than the server
 * under test does, and shares its machine. This one reads only responses with a Content-Length.
 */
export class Connection {
  readonly #socket: Socket
  #received = ''
  #waiting: { resolve(body: string): void; reject(error: Error): void } | undefined

  constructor(port: number) {
    this.#socket = connect({ host: '127.0.0.1', port, noDelay: true })
      .setEncoding('latin1')
      .on('data', (text: string) => this.#receive(text))
      .on('error', (error) => this.#waiting?.reject(error))
      .on('end', () => this.#waiting?.reject(new Error('the server closed a connection')))
  }

  /** Gives the body, and rejects unless the status is 200. */
  request(method: 'GET' | 'PUT', path: string): Promise<string> {
    return new Promise((resolve, reject) => {
      this.#waiting = { resolve, reject }
      this.#socket.write(`${method} ${path} HTTP/1.1\r\nHost: shop.example\r\n\r\n`)
    })
  }

  close(): void {
    this.#socket.destroy()
  }

  #receive(text: string): void {
    const received = this.#received + text
    const start = received.indexOf('\r\n\r\n') + 4
    const isWhole =
      start > 3 && received.length >= start + Number(/content-length: (\d+)/i.exec(received)?.[1])
    this.#received = isWhole ? '' : received
    if (!isWhole) return
    if (received.startsWith('HTTP/1.1 200')) this.#waiting?.resolve(received.slice(start))
    else this.#waiting?.reject(new Error(received))
  }
}
