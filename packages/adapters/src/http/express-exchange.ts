import { isUtf8 } from 'node:buffer'
import type { IncomingMessage, ServerResponse } from 'node:http'
import type { Body, Exchange, FrameworkRequest, Recorder, Reply } from './exchange.js'
import { aroundHead } from './headers.js'

export interface ExpressRequest extends IncomingMessage, FrameworkRequest {
  readonly baseUrl: string
}

/**
 * Middleware wraps a response's methods in the order of its mounting. So what reaches these wrappers has been through
 * all that was mounted after the cache, and through nothing that was mounted before it.
 */
export class ExpressExchange implements Exchange {
  readonly incoming: ExpressRequest
  readonly headers: ServerResponse

  constructor(
    readonly request: ExpressRequest,
    readonly outgoing: ServerResponse,
  ) {
    this.incoming = request
    this.headers = outgoing
  }

  get routedUrl(): string {
    return this.request.baseUrl + this.request.url
  }

  send({ status, body }: Reply): void {
    this.outgoing.statusCode = status
    this.outgoing.end(this.incoming.method === 'HEAD' ? undefined : body)
  }

  record(recorder: Recorder): void {
    const response = this.outgoing
    const { write, end } = response
    aroundHead(response, (status, writeHead) => {
      recorder.head(status)
      writeHead(status)
    })
    let hasWritten = false
    let isHeld = false
    response.write = (...args: unknown[]) => {
      hasWritten = true
      recorder.write(bytesOf(args))
      return Reflect.apply(write, response, args)
    }
    response.end = (...args: unknown[]) => {
      if (isHeld) return response
      const isWhole = !hasWritten && !response.headersSent
      const standIn = isWhole ? recorder.standIn(response.statusCode) : undefined
      if (standIn !== undefined) {
        isHeld = true
        void standIn.then((reply) => {
          isHeld = false
          response.statusCode = reply?.status ?? response.statusCode
          // Express's error page sets the message too.
          if (reply !== undefined) response.statusMessage = ''
          Reflect.apply(end, response, reply === undefined ? args : [reply.body])
        })
        return response
      }
      if (isWhole) recorder.whole(response.statusCode, bodyOf(args))
      else {
        recorder.write(bytesOf(args))
        recorder.end()
      }
      return Reflect.apply(end, response, args)
    }
  }
}

/** From the arguments of `write` or `end`. */
function bytesOf([chunk, encoding]: unknown[]): Uint8Array {
  if (typeof chunk === 'string')
    return Buffer.from(chunk, typeof encoding === 'string' && Buffer.isEncoding(encoding) ? encoding : 'utf8')
  return ArrayBuffer.isView(chunk)
    ? Buffer.from(chunk.buffer, chunk.byteOffset, chunk.byteLength)
    : Buffer.alloc(0)
}

function bodyOf(args: unknown[]): Body {
  const bytes = bytesOf(args)
  return isUtf8(bytes) ? bytes.toString() : bytes
}
