import { hash } from 'node:crypto'
import type { IncomingHttpHeaders, OutgoingHttpHeader, OutgoingHttpHeaders } from 'node:http'
import type { CacheEntry } from 'tiercel'
import type { Body, Exchange, Reply, ResponseHeaders } from './exchange.js'
import { BODY_HEADERS, isNotModified, listOf } from './headers.js'
import { variantOf } from './key.js'

/** What a handler did to one header: it set it, added to what was there, or removed it. */
export interface HeaderChange {
  readonly name: string
  readonly change: 'set' | 'add' | 'remove'
  readonly value: string | string[]
}

/** A response as the cache holds it. */
export interface StoredResponse {
  readonly status: number
  readonly headers: readonly HeaderChange[]
  /** Text where it can be, since each read gets a copy of bytes. */
  readonly body: Body
  readonly isJson: boolean
  readonly length: string
  readonly etag: string
  readonly lastModified: string | undefined
  /** In milliseconds, from its own Cache-Control or Expires. */
  readonly maxAge: number
  /** The request headers that it depends on, and `variantOf` those of the request that it was made for. */
  readonly vary: readonly string[]
  readonly variant: string
}

/** These belong to one connection or one request, whoever set them. */
const NOT_STORED =
  /^(connection|keep-alive|proxy-.*|te|transfer-encoding|upgrade|date|age|content-length|etag|cache-status|x-cache|(x-)?(request|correlation|trace)-id|traceparent|tracestate|server-timing|x-response-time|(x-)?ratelimit.*)$/

const HIT = {
  local: 'tiercel; hit; detail=local',
  redis: 'tiercel; hit; detail=redis',
  stale: 'tiercel; hit; detail=stale',
}

export function isStored(value: unknown): value is StoredResponse {
  return typeof value === 'object' && value !== null && 'variant' in value && 'etag' in value
}

export function suits(stored: StoredResponse, request: IncomingHttpHeaders): boolean {
  return stored.variant === variantOf(stored.vary, request)
}

/** Weak, since middleware may yet compress the body. */
export function etagOf(body: Body): string {
  return `W/"${hash('sha1', body, 'base64url')}"`
}

/** Leaves out what earlier middleware had set, which it sets anew for each request. */
export function headerChanges(before: OutgoingHttpHeaders, after: OutgoingHttpHeaders): HeaderChange[] {
  const ofConnection = listOf(after.connection)
  const changes: HeaderChange[] = []
  for (const name of Object.keys({ ...before, ...after })) {
    if (NOT_STORED.test(name) || ofConnection.includes(name)) continue
    const [was, is] = [linesOf(before[name]), linesOf(after[name])]
    const keeps = was.length > 0 && was.every((line, index) => line === is[index])
    if (is.length === 0) changes.push({ name, change: 'remove', value: '' })
    else if (!keeps) changes.push({ name, change: 'set', value: is.length === 1 ? String(is) : is })
    else if (is.length > was.length) changes.push({ name, change: 'add', value: is.slice(was.length) })
  }
  return changes
}

function linesOf(header: OutgoingHttpHeader | undefined): string[] {
  return header === undefined ? [] : [header].flat().map(String)
}

/** Says that the handler answers: for want of an entry, or because the request may not use the cache. */
export function markForwarded(headers: ResponseHeaders, reason: 'miss' | 'bypass'): void {
  headers.setHeader('cache-status', `tiercel; fwd=${reason}; detail=source`)
  headers.setHeader('x-cache', 'MISS')
}

/** Sets the headers of an answer from the cache, and gives the rest of it. */
export function replay(
  { headers, incoming }: Exchange,
  stored: StoredResponse,
  { tier, ageMs }: Pick<CacheEntry<unknown>, 'tier' | 'ageMs'>,
): Reply {
  const { status, etag, lastModified, body } = stored
  const isKnown = status < 300 && isNotModified(incoming.headers, etag, lastModified)
  for (const { name, change, value } of stored.headers) {
    if (change === 'remove') headers.removeHeader(name)
    else if (name === 'vary') headers.setHeader(name, mergedVary(headers.getHeader(name), value))
    else if (change === 'add') headers.setHeader(name, linesOf(headers.getHeader(name)).concat(value))
    // Middleware may push to a list, and the stored one is shared.
    else headers.setHeader(name, typeof value === 'string' ? value : [...value])
  }
  headers.setHeader('etag', etag)
  headers.setHeader('age', String(Math.floor(ageMs / 1000)))
  // A request that waited for another's handler has its answer from this process's memory too.
  headers.setHeader('cache-status', tier === 'redis' || tier === 'stale' ? HIT[tier] : HIT.local)
  headers.setHeader('x-cache', 'HIT')
  if (isKnown) for (const name of BODY_HEADERS) headers.removeHeader(name)
  const json = stored.isJson && typeof body === 'string' ? body : undefined
  if (isKnown || status === 204) return { status: isKnown ? 304 : status, body: undefined, json }
  headers.setHeader('content-length', stored.length)
  return { status, body: body.length === 0 ? undefined : body, json }
}

function mergedVary(present: OutgoingHttpHeader | undefined, stored: string | string[]): string {
  if (present === undefined) return String(stored)
  const own = listOf(String(stored))
  return [...listOf(present).filter((name) => !own.includes(name)), stored].flat().join(', ')
}
