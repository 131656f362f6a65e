// A process that delays each chunk between its clients and Redis by the same time, from the chunk's own arrival.
// Timers would round that to the millisecond and release chunks together, which hides a contender's own time.
import { type AddressInfo, connect, createServer, type Socket } from 'node:net'
import { performance } from 'node:perf_hooks'

/** Nothing is read during a nap, so this is how late an arrival can be noticed. */
const NAP_MS = 0.05
const neverSet = new Int32Array(new SharedArrayBuffer(4))
const redis: { host: string; port: number } = JSON.parse(process.argv[2] as string)
const queue: { to: Socket; chunk: Buffer; dueAt: number }[] = []
let oneWayMs = 0

function deliver(): void {
  for (let next = queue[0]; next; next = queue[0]) {
    const wait = next.dueAt - performance.now()
    if (wait > 0) {
      Atomics.wait(neverSet, 0, 0, Math.min(wait, NAP_MS))
      return void setImmediate(deliver)
    }
    next.to.write(next.chunk)
    queue.shift()
  }
}

function carry(from: Socket, to: Socket): void {
  from.on('data', (chunk: Buffer) => {
    if (queue.push({ to, chunk, dueAt: performance.now() + oneWayMs }) === 1) deliver()
  })
  from.on('error', () => {}).on('close', () => to.destroy())
}

const server = createServer({ noDelay: true }, (client) => {
  const upstream = connect({ ...redis, noDelay: true })
  carry(client, upstream)
  carry(upstream, client)
})
server.listen(0, redis.host, () => process.send?.((server.address() as AddressInfo).port))
process.on('message', (roundTripMs: number) => {
  oneWayMs = roundTripMs / 2
  process.send?.('set')
})
process.on('disconnect', () => process.exit())
