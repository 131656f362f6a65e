import { hash } from 'node:crypto'
import type { IncomingHttpHeaders } from 'node:http'
import type { Exchange } from './exchange.js'

/** A longer key is hashed. */
const LONGEST = 512

/**
 * Names a response by all that a handler builds its answer and its links from: scheme, host, path and query, and
 * what a proxy says of them, trusted or not. `resource` takes the place of the path and query, and `apart` is whatever
 * else keeps responses apart. Neither a URL nor a header holds a line break, and a URL holds no space.
 */
export function responseKey(
  exchange: Exchange,
  resource: string | undefined,
  apart: string | undefined,
): string {
  const { request, routedUrl, incoming } = exchange
  const { headers } = incoming
  const url = request.originalUrl
  const others = [
    resource,
    apart,
    resource === undefined && routedUrl !== url ? routedUrl : undefined,
    headers['x-forwarded-host'],
    headers['x-forwarded-proto'],
    headers['x-forwarded-port'],
    headers['x-forwarded-prefix'],
    // Fastify chooses a route by it.
    headers['accept-version'],
  ]
  const plain = `${request.protocol}://${hostOf(exchange)} ${resource === undefined ? url : ''}`
  const key = others.some((other) => other !== undefined) ? `${plain}\n${digest(others)}` : plain
  return key.length > LONGEST ? `sha256:${digest([key])}` : key
}

function hostOf({ request, incoming: { headers, socket } }: Exchange): string {
  const host = headers.host ?? String(headers[':authority'] ?? '')
  // A trusted proxy has named the host, and `Host` is only its name for this instance.
  if (headers['x-forwarded-host'] !== undefined && !host.startsWith(request.hostname)) return request.hostname
  // Instances on one machine differ only in the ports that they listen on.
  if (!host.includes(':')) return host
  const ownPort = `:${socket.localPort}`
  return host.endsWith(ownPort) ? `${host.slice(0, -ownPort.length)}:*` : host.replaceAll('*', '**')
}

/** Stands for a request's values of the headers that a response varies by. They may be secret, so it is a hash. */
export function variantOf(vary: readonly string[], headers: IncomingHttpHeaders): string {
  return vary.length === 0 ? '' : digest(vary.map((name) => [name, headers[name]]))
}

function digest(parts: readonly unknown[]): string {
  return hash('sha256', JSON.stringify(parts), 'base64url')
}
