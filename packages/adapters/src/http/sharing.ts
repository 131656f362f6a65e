import type { IncomingMessage, OutgoingHttpHeaders } from 'node:http'
import type { Body, Exchange } from './exchange.js'
import { listOf } from './headers.js'

/* What may be shared between clients. Whatever is in doubt is not. */

const STATUSES = new Set([200, 203, 204, 301, 308])
const FORBIDS = /^(private|no-store|no-cache)\b/
const ENDLESS = /^\s*(text\/event-stream|multipart\/x-mixed-replace)/i

/** Whether the answer may depend on a body, or be something other than the whole resource. */
export function isUnusual({ headers }: IncomingMessage): boolean {
  const asksMore = headers.range ?? headers.upgrade ?? headers['if-match'] ?? headers['if-unmodified-since']
  return (
    (asksMore ?? headers['transfer-encoding']) !== undefined || Number(headers['content-length'] ?? 0) > 0
  )
}

export function hasCredentials({ incoming: { headers }, request }: Exchange): boolean {
  return Boolean(
    headers.authorization ||
      headers.cookie ||
      headers['proxy-authorization'] ||
      headers['x-api-key'] ||
      headers['api-key'] ||
      headers['x-auth-token'] ||
      headers['x-access-token'] ||
      request.user,
  )
}

/** For how many milliseconds a response may be shared: 0 if not at all, and `Infinity` if it sets no limit. */
export function sharedLife(status: number, headers: OutgoingHttpHeaders): number {
  const directives = listOf(headers['cache-control'])
  const isRefused =
    !STATUSES.has(status) ||
    (headers['set-cookie'] ?? headers.trailer) !== undefined ||
    directives.some((directive) => FORBIDS.test(directive)) ||
    listOf(headers.vary).includes('*') ||
    ENDLESS.test(String(headers['content-type']))
  if (isRefused) return 0
  const seconds = secondsOf(directives, 's-maxage=') ?? secondsOf(directives, 'max-age=')
  if (seconds === undefined && headers.expires === undefined) return Number.POSITIVE_INFINITY
  const life = seconds === undefined ? Date.parse(String(headers.expires)) - Date.now() : 1000 * seconds
  // A limit that cannot be read is NaN, and counts as passed.
  return Math.max(life, 0) || 0
}

function secondsOf(directives: string[], prefix: string): number | undefined {
  const given = directives.filter((directive) => directive.startsWith(prefix))
  if (given.length === 0) return undefined
  return Math.min(...given.map((directive) => Number(directive.slice(prefix.length).replaceAll('"', ''))))
}

/** A page with a nonce of its Content-Security-Policy works only with that request's header. */
export function usesNonce(headers: OutgoingHttpHeaders, body: Body, isEncoded: boolean): boolean {
  const policies = `${headers['content-security-policy']} ${headers['content-security-policy-report-only']}`
  // A template may have escaped the punctuation of base64.
  const nonces = Array.from(policies.matchAll(/'nonce-([^']+)'/g), ([, nonce = '']) => nonce.split(/[+/=]/))
  if (nonces.length === 0) return false
  const text = typeof body === 'string' ? body : Buffer.from(body).toString('latin1')
  return isEncoded || nonces.some((parts) => parts.every((part) => text.includes(part)))
}
