import type { IncomingMessage, OutgoingHttpHeader, OutgoingHttpHeaders, ServerResponse } from 'node:http'
import type { Body, Exchange, FrameworkRequest, Recorder, Reply, ResponseHeaders } from './exchange.js'
import { type OnSend, routeOf, setRoute } from './fastify-route.js'

export interface FastifyRequest extends FrameworkRequest {
  readonly raw: IncomingMessage
  readonly url: string
}

export interface FastifyReply {
  readonly raw: ServerResponse
  readonly statusCode: number
  code(status: number): unknown
  getHeader(name: string): OutgoingHttpHeader | undefined
  getHeaders(): OutgoingHttpHeaders
  header(name: string, value: OutgoingHttpHeader): unknown
  removeHeader(name: string): unknown
  serializer(serialize: null): unknown
  send(payload?: unknown): unknown
}

/** A response is recorded once it is serialised, and before the `onSend` hooks, which run again for each hit. */
export class FastifyExchange implements Exchange, ResponseHeaders {
  readonly incoming: IncomingMessage
  readonly outgoing: ServerResponse
  readonly headers: ResponseHeaders = this

  constructor(
    readonly request: FastifyRequest,
    private readonly reply: FastifyReply,
  ) {
    this.incoming = request.raw
    this.outgoing = reply.raw
  }

  get routedUrl(): string {
    return this.request.url
  }

  getHeader(name: string): OutgoingHttpHeader | undefined {
    return this.reply.getHeader(name)
  }

  getHeaders(): OutgoingHttpHeaders {
    return this.reply.getHeaders()
  }

  setHeader(name: string, value: OutgoingHttpHeader): void {
    this.reply.header(name, value)
  }

  removeHeader(name: string): void {
    this.reply.removeHeader(name)
  }

  /** Sets the status, and gives the payload. */
  prepare({ status, body }: Reply): Body | undefined {
    this.reply.code(status)
    // One that a hook has set would serialise the body a second time.
    this.reply.serializer(null)
    return body
  }

  send(answer: Reply): void {
    this.reply.send(this.prepare(answer))
  }

  record(recorder: Recorder): void {
    const { request, reply } = this
    let isHeld = false
    const first: OnSend = (_request, _reply, payload, done) => {
      // An async handler that sends and does not return the reply is taken to have sent nothing yet.
      if (isHeld) return
      const status = reply.statusCode
      const body = payload ?? ''
      if (typeof body !== 'string' && !Buffer.isBuffer(body)) {
        // A stream, which the later hooks may replace.
        recorder.giveUp()
        return done(null, payload)
      }
      const standIn = recorder.standIn(status)
      if (standIn !== undefined) {
        isHeld = true
        return void standIn.then((older) => {
          isHeld = false
          if (reply.raw.headersSent) return
          reply.code(older?.status ?? status)
          done(null, older === undefined ? payload : (older.body ?? null))
        })
      }
      recorder.whole(status, body)
      recorder.head(status)
      if (!recorder.revalidate(status)) return done(null, payload)
      reply.code(304)
      done(null, null)
    }
    const route = routeOf(request)
    setRoute(request, Object.assign(Object.create(route), { onSend: [first, ...(route.onSend ?? [])] }))
  }
}
