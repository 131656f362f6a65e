import { isUtf8 } from 'node:buffer'
import type { IncomingHttpHeaders, OutgoingHttpHeaders } from 'node:http'
import type { Body, Exchange, Recorder, Reply } from './exchange.js'
import { aroundHead, BODY_HEADERS, isNotModified, listOf } from './headers.js'
import { variantOf } from './key.js'
import { sharedLife, usesNonce } from './sharing.js'
import { etagOf, headerChanges, type StoredResponse } from './stored.js'

/*
 * A response goes to its client as it is written, and is copied on the way. Its headers are seen twice: as the handler
 * left them, which is what gets stored, and as they were sent, which decides whether it may be. Between the two, the
 * middleware around the cache adds what is this request's alone, such as a session's cookie.
 */

/** `failed` is a status of 500 or more, and `abandoned` means that the client left first. */
export type Outcome = StoredResponse | 'unshareable' | 'failed' | 'abandoned'

export interface RecordingOptions {
  readonly maxBytes: number
  /** Has the handler make the whole response, even for a client that has it already. */
  readonly isForCache: boolean
  /** Gives a way to answer in place of a handler that has failed, if there is one. */
  readonly standIn?: (() => Promise<(() => Reply) | undefined>) | undefined
}

/** A body that is still being written after so long is a stream, for which others should not wait. */
const LONGEST_STREAM = 500
const CONDITIONS = ['if-none-match', 'if-modified-since'] as const

export class Recording implements Recorder {
  readonly #exchange: Exchange
  readonly #options: RecordingOptions
  readonly #request: IncomingHttpHeaders
  readonly #before: OutgoingHttpHeaders
  #done: ((outcome: Outcome, status: number) => void) | undefined
  #status = 0
  #own: OutgoingHttpHeaders | undefined
  #sent: OutgoingHttpHeaders | undefined
  #chunks: Uint8Array[] = []
  #length = 0
  #body: Body | undefined
  #timer: NodeJS.Timeout | undefined

  /** `done` is called once, as soon as the outcome is known. */
  constructor(
    exchange: Exchange,
    options: RecordingOptions,
    done: (outcome: Outcome, status: number) => void,
  ) {
    const { incoming, outgoing, headers } = exchange
    this.#exchange = exchange
    this.#options = options
    this.#done = done
    this.#request = { ...incoming.headers }
    this.#before = snapshot(headers.getHeaders())
    if (options.isForCache) for (const name of CONDITIONS) delete incoming.headers[name]
    // A handler that notices that its client has gone may cut its work short, and still answer 200.
    outgoing.once('close', () => this.#finish('abandoned'))
    aroundHead(outgoing, (status, write) => {
      write(this.revalidate(status) ? 304 : status)
      this.#headWritten()
    })
    exchange.record(this)
  }

  head(status: number): void {
    if (this.#done === undefined || this.#own !== undefined) return
    this.#status = status
    this.#own = snapshot(this.#exchange.headers.getHeaders())
    if (status >= 500) this.#finish('failed')
    else if (
      sharedLife(status, this.#own) === 0 ||
      Number(this.#own['content-length']) > this.#options.maxBytes
    )
      this.giveUp()
  }

  write(chunk: Uint8Array): void {
    if (this.#done === undefined || this.#body !== undefined) return
    this.#length += chunk.length
    if (this.#length > this.#options.maxBytes) this.giveUp()
    // The writer may use its buffer again.
    else this.#chunks.push(Buffer.from(chunk))
    // A client that has every byte may leave before the writer has found its end.
    if (chunk.length > 0 && this.#length === Number(this.#exchange.headers.getHeader('content-length')))
      this.end()
  }

  end(): void {
    if (this.#done === undefined || this.#body !== undefined) return
    const bytes = Buffer.concat(this.#chunks)
    this.#body = isUtf8(bytes) ? bytes.toString() : bytes
    this.#complete()
  }

  whole(status: number, body: Body): void {
    if (this.#done === undefined || this.#body !== undefined) return
    const { headers } = this.#exchange
    this.#status = status
    this.#length = Buffer.byteLength(body)
    if (this.#length > this.#options.maxBytes && status < 500) this.giveUp()
    else if (headers.getHeader('etag') === undefined && sharedLife(status, headers.getHeaders()) > 0)
      headers.setHeader('etag', etagOf(body))
    this.#body = typeof body === 'string' ? body : Buffer.from(body)
  }

  giveUp(): void {
    this.#finish('unshareable')
  }

  revalidate(status: number): boolean {
    const { headers } = this.#exchange
    const isKnown =
      this.#options.isForCache &&
      status === 200 &&
      isNotModified(this.#request, headers.getHeader('etag'), headers.getHeader('last-modified'))
    if (isKnown) for (const name of BODY_HEADERS) headers.removeHeader(name)
    return isKnown
  }

  standIn(status: number): Promise<Reply | undefined> | undefined {
    const { standIn } = this.#options
    if (status < 500 || standIn === undefined || this.#done === undefined) return undefined
    this.#status = status
    this.#finish('failed')
    return standIn().then((answer) => {
      const { headers, outgoing } = this.#exchange
      if (answer === undefined || outgoing.headersSent) return undefined
      for (const name of Object.keys(headers.getHeaders())) headers.removeHeader(name)
      for (const [name, value = ''] of Object.entries(this.#before)) headers.setHeader(name, value)
      return answer()
    })
  }

  #headWritten(): void {
    if (this.#done === undefined) return
    const { outgoing } = this.#exchange
    const status = outgoing.statusCode === 304 ? this.#status : outgoing.statusCode
    this.#sent = outgoing.getHeaders()
    if (this.#own === undefined || status !== this.#status || sharedLife(status, this.#sent) === 0)
      this.giveUp()
    else if (this.#body === undefined) this.#timer = setTimeout(() => this.giveUp(), LONGEST_STREAM).unref()
    else this.#complete()
  }

  #complete(): void {
    const [own, sent, body, status] = [this.#own, this.#sent, this.#body, this.#status]
    if (own === undefined || sent === undefined || body === undefined) return
    const isEncoded = own['content-encoding'] !== undefined
    const isCutShort = Number(own['content-length'] ?? 0) > this.#length
    const maxAge = Math.min(sharedLife(status, own), sharedLife(status, sent))
    if (isCutShort || maxAge === 0 || usesNonce(sent, body, isEncoded)) {
      this.giveUp()
      return
    }
    // Middleware that compresses around the cache does so again for each hit.
    const late = listOf(sent.vary).filter((name) => name !== 'accept-encoding')
    const vary = [
      ...new Set([...listOf(own.vary), ...late, ...(isEncoded ? ['accept-encoding'] : [])]),
    ].sort()
    this.#finish({
      status,
      headers: headerChanges(this.#before, own),
      body,
      isJson: /\bjson\b/.test(String(own['content-type'])),
      length: String(this.#length),
      etag: String(own.etag ?? etagOf(body)),
      lastModified: own['last-modified']?.toString(),
      maxAge,
      vary,
      variant: variantOf(vary, this.#request),
    })
  }

  #finish(outcome: Outcome): void {
    const done = this.#done
    if (done === undefined) return
    const { incoming } = this.#exchange
    this.#done = this.#body = undefined
    this.#chunks = []
    clearTimeout(this.#timer)
    for (const name of CONDITIONS) if (name in this.#request) incoming.headers[name] = this.#request[name]
    done(typeof outcome !== 'string' && isGone(this.#exchange) ? 'abandoned' : outcome, this.#status)
  }
}

export function isGone({ incoming, outgoing }: Exchange): boolean {
  return outgoing.destroyed === true || incoming.socket?.destroyed === true
}

/** Node adds to a header's list in place. */
function snapshot(headers: OutgoingHttpHeaders): OutgoingHttpHeaders {
  const copy = { ...headers }
  for (const [name, value] of Object.entries(copy)) if (Array.isArray(value)) copy[name] = [...value]
  return copy
}
