import type { IncomingMessage, OutgoingHttpHeader, OutgoingHttpHeaders, ServerResponse } from 'node:http'

export type Body = string | Uint8Array

export interface Reply {
  readonly status: number
  readonly body: Body | undefined
  /** For a stored response of JSON: its text, even if none is sent. */
  readonly json?: string | undefined
}

/** What Express's and Fastify's requests have in common. `protocol` and `hostname` follow their trust in proxies. */
export interface FrameworkRequest {
  readonly protocol: string
  readonly hostname: string
  /** As the client sent it. */
  readonly originalUrl: string
  /** Where Passport, Nest's guards and `@fastify/jwt` put whoever is signed in. */
  readonly user?: unknown
}

/** The headers of a response that has not been sent. */
export interface ResponseHeaders {
  getHeader(name: string): OutgoingHttpHeader | undefined
  getHeaders(): OutgoingHttpHeaders
  setHeader(name: string, value: OutgoingHttpHeader): unknown
  removeHeader(name: string): unknown
}

/** Is told what a handler sends, before the middleware around the cache has changed it. */
export interface Recorder {
  /** The handler has set its status and headers. */
  head(status: number): void
  write(chunk: Uint8Array): void
  end(): void
  /** The whole body is known before the headers have gone, so they can have an ETag. */
  whole(status: number, body: Body): void
  /** The response cannot be recorded. */
  giveUp(): void
  /** If the client has this response already, makes its headers those of a 304 and says so. */
  revalidate(status: number): boolean
  /** For a failure that an older response may replace: hold it back until this says what to send in its place. */
  standIn(status: number): Promise<Reply | undefined> | undefined
}

/** One request and its response, in whichever framework. */
export interface Exchange {
  readonly request: FrameworkRequest
  readonly incoming: IncomingMessage
  readonly outgoing: ServerResponse
  readonly headers: ResponseHeaders
  /** The URL after any rewriting. */
  readonly routedUrl: string
  record(recorder: Recorder): void
}

/** The ways in which a request goes on from the cache. Exactly one is called. */
export interface Next {
  /** Runs the handler, in the present async context. */
  handle(): void
  /** Its headers have been set. */
  send(reply: Reply): void
  fail(error: unknown): void
}
