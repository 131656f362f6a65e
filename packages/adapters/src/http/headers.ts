import type { IncomingHttpHeaders, OutgoingHttpHeader, ServerResponse } from 'node:http'

/** The items of a header that is a list, in lower case. */
export function listOf(header: OutgoingHttpHeader | undefined): string[] {
  if (header === undefined) return []
  const items = String(header).toLowerCase().split(',')
  return items.map((item) => item.trim()).filter((item) => item !== '')
}

/** Whether a conditional request already has the response with these validators (RFC 9110, section 13.2.2). */
export function isNotModified(
  request: IncomingHttpHeaders,
  etag: OutgoingHttpHeader | undefined,
  lastModified: OutgoingHttpHeader | undefined,
): boolean {
  const known = request['if-none-match']
  if (known === undefined) {
    const since = request['if-modified-since']
    return since !== undefined && Date.parse(String(lastModified)) <= Date.parse(since)
  }
  if (known === etag || known === '*') return true
  if (etag === undefined) return false
  const own = String(etag).replace(/^W\//, '')
  return known.match(/"[^"]*"|(?!W\/)[^\s,"/]+/g)?.includes(own) === true
}

/** They describe a body, which a 304 does not have. */
export const BODY_HEADERS: readonly string[] = [
  'content-type',
  'content-length',
  'content-encoding',
  'content-language',
  'transfer-encoding',
]

/** Has `around` decide when, and with which status, the head is written. Any headers given with it are set first. */
export function aroundHead(
  response: ServerResponse,
  around: (status: number, write: (status: number) => void) => void,
): void {
  const { writeHead } = response
  response.writeHead = (status: number, ...rest: unknown[]) => {
    const message = typeof rest[0] === 'string' ? [rest[0]] : []
    const given = rest[1] ?? rest[0]
    if (Array.isArray(given)) setList(response, Array.isArray(given[0]) ? given.flat() : given)
    else if (typeof given === 'object' && given !== null)
      for (const [name, value] of Object.entries(given)) response.setHeader(name, value)
    around(status, (chosen) =>
      Reflect.apply(writeHead, response, chosen === status ? [status, ...message] : [chosen]),
    )
    return response
  }
}

/** Names and values alternate, and a name may come several times. */
function setList(response: ServerResponse, list: string[]): void {
  for (let i = 0; i < list.length; i += 2) response.removeHeader(String(list[i]))
  for (let i = 0; i < list.length; i += 2) response.appendHeader(String(list[i]), list[i + 1] ?? '')
}
